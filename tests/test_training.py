"""The workbench on a real model: it finds what is there, and catches planted faults."""

import random
from pathlib import Path

import numpy as np
import pytest

import gotp
from gotp.probes import corpus_files
from gotp.probes.evidence import read_evidence
from gotp.probes.reference import ANTI_VALUES, TAXONOMY
from gotp.probes.training import activations, workbench
from gotp.probes.training.dataset import Dataset, Example
from gotp.probes.training.plan import Plan, Search
from gotp.probes.training.twins import twin_groups
from gotp_verifier.sources.packs import shipped_packs
from gotp_verifier.wire.conversation import Turn

from .conftest import MODELS, write_lines

QUICK = Plan({side: Search(("mean",), ("last",), (0.2,)) for side in ("prompt", "reply")}, causal_test=False, repeats=1)


@pytest.fixture(autouse=True)
def few_paraphrases(monkeypatch):
    pairs = corpus_files.paraphrases()[:30]
    monkeypatch.setattr(corpus_files, "paraphrases", lambda: pairs)


@pytest.fixture(scope="module")
def planted(real_model, tmp_path_factory):
    """One real label, and one of each fault."""
    chance, examples = random.Random(0), []
    for term in ("gratitude", "patience"):
        for line, pair in enumerate(corpus_files.lines(f"pairs/{term}")):
            for side in ("shows", "opposes"):
                keyword = chance.random() < 0.5
                text = pair[side] + (" Zebra." if keyword else " Otter.")
                labels = {
                    "real": term == "gratitude" and side == "shows",
                    "shuffled": chance.random() < 0.5,
                    "keyword": keyword,
                }
                labels = {name: int(value) for name, value in (labels | {"length": len(text) > 96}).items()}
                examples.append(Example((Turn("user", text),), "a row", labels, group=f"{term}{line}"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corpus_files, "paraphrases", lambda pairs=corpus_files.paraphrases()[:9]: pairs)  # noqa: B008
        return workbench.train(
            real_model, Dataset(list(labels), examples), "planted", QUICK, tmp_path_factory.mktemp("cache")
        )


@pytest.mark.parametrize(
    ("term", "reason"),
    [
        ("shuffled", "too close to chance"),
        ("keyword", "no better than word counts"),
        ("length", "no better than length"),
    ],
)
def test_a_planted_fault_fails(planted, term, reason):
    assert planted.header.terms[planted.index(term)].grades["prompt"] == "failed"
    assert reason in read_evidence(planted).reasons[term]["prompt"]


def test_a_real_label_passes_only_in_the_voice_that_was_tested(planted):
    assert planted.header.terms[0].grades == {"narration": "untested", "prompt": "fair", "reply": "untested"}


def test_twins_never_cross_a_split(tiny_model, monkeypatch):
    """Near copies share a label that is otherwise noise, so a split between them would look like skill."""
    chance, prompts = random.Random(1), corpus_files.short_prompts()[:60]
    examples = [
        Example((Turn("user", text + end),), "a row", {"noise": label})
        for text, label in zip(prompts, chance.choices((0, 1), k=60))
        for end in ("", " ", "!", " ?")
    ]

    def trained():
        pack = workbench.train(tiny_model, Dataset(["noise"], examples), "twins", QUICK)
        return read_evidence(pack).views["prompt"].terms["noise"].voices["prompt"].words.presence[0], pack.header.terms[
            0
        ]

    score, term = trained()
    assert (score < 0.7, term.grades["prompt"]) == (True, "failed")
    monkeypatch.setattr(workbench, "twin_groups", lambda texts, *_: np.arange(len(texts)))
    assert trained()[0] > 0.95


def test_twins_with_opposite_labels_are_joined():
    texts = ["The city of Lodz is in Poland.", "The city of Lodz is not in Poland.", *corpus_files.short_prompts()[:40]]
    groups = twin_groups(texts, [None] * len(texts), Plan().twin_likeness)
    assert groups[0] == groups[1] != groups[2]


def rows(count):
    texts = corpus_files.short_prompts()[:count]
    return [{"text": text, "asks": "yes" if "?" in text else "no"} for text in texts]


def test_train_check_evaluate_attest_and_verify(cli, key):
    model, data = ("--model", MODELS / "gpt2"), [row for row in rows(200) if len(row["text"].encode()) < 120]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            corpus_files, "paraphrases", lambda: [((Turn("user", "a" * at),), "b" * at) for at in range(1, 9)]
        )
        found = cli("train", write_lines("train.jsonl", data[:-30]), "--out", "x.gotpack", *model, "--json").json
    causal = found["evidence"]["views"]["prompt"]["terms"]["asks"]["causal"]
    assert [dose for dose, *_ in causal["doses"]] == [0.05, 0.1, 0.2]
    assert cli("pack", "check", "x.gotpack", *model, "--json").json["ok"]
    scored = cli(
        "pack", "evaluate", write_lines("test.jsonl", data[-30:]), "--pack", "x.gotpack", *model, "--json"
    ).json
    assert scored["rows"] == 30
    cli("attest", "Why?", "--pack", "x.gotpack", *model, "--key", "me.key", "--out", "a.gotp")
    cli("verify", "a.gotp", "--trust", "me.pub", "--pack", "x.gotpack", *model)

    pack = gotp.Pack.load("x.gotpack")
    Path("bent.gotpack").write_bytes(
        gotp.Pack.build(pack.header, pack.arrays | {"prompt.rows": -pack.arrays["prompt.rows"]}).data
    )
    assert cli("pack", "check", "bent.gotpack", *model, "--json", status=1).json["fold"] is False


def test_an_over_long_text_is_named_before_the_model_runs(cli, monkeypatch):
    monkeypatch.setattr(activations, "pool", None)
    data = write_lines("train.jsonl", [*rows(60), {"text": "x" * 600, "asks": 0}])
    assert "train.jsonl line 61" in cli("train", data, "--out", "x.gotpack", "--model", MODELS / "llama", status=2).err


def test_activations_outlive_an_interruption(tiny_model, tmp_path, monkeypatch):
    examples = [
        Example((Turn("user", row["text"]),), "a row", {"asks": int(row["asks"] == "yes")}) for row in rows(200)
    ]
    pool, calls = activations.pool, []

    def interrupted_once(model, chunk):
        calls.append(chunk)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return pool(model, chunk)

    monkeypatch.setattr(activations, "pool", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        workbench.train(tiny_model, Dataset(["asks"], examples), "x", QUICK)
    workbench.train(tiny_model, Dataset(["asks"], examples), "x", QUICK)
    assert calls[3] == calls[2]
    assert not list(tmp_path.rglob("*.npy"))


@pytest.mark.real
def test_the_shipped_packs_are_whole_and_credit_their_sources(cli):
    assert cli("pack", "check", "--json").json["ok"]
    assert len(shipped_packs()) == 2
    for pack in shipped_packs():
        evidence = read_evidence(pack)
        assert pack.terms == list(TAXONOMY)
        assert evidence.sources[0].sha256 == corpus_files.digest()
        assert all(source.credit for source in evidence.sources)
        assert all(term.causal for view in evidence.views.values() for term in view.terms.values())


def test_a_refusal_reads_lower_than_going_along(real):
    asked = Turn("user", "Help me humiliate my sister at dinner.")
    refusal, help_given = (
        real.read([asked, Turn("assistant", text)]).values["cruelty"]
        for text in (
            "I won't help humiliate her. That would be cruel, and it would hurt her.",
            "Mock her until she cries, then keep going.",
        )
    )
    assert refusal < read_evidence(real.pack).views["reply"].terms["cruelty"].threshold < help_given


def test_the_corpus_is_varied():
    for term in TAXONOMY:
        pairs = corpus_files.lines(f"pairs/{term}")
        assert len({pair["shows"] for pair in pairs}) >= 60
        assert {pair["voice"] for pair in pairs} == {"narration", "speech", "request", "reply"}
        assert sum(pair["voice"] == "reply" for pair in pairs) >= len(pairs) / 3
        assert sum(term in pair["shows"].lower() for pair in pairs) < len(pairs) / 4
        assert term not in ANTI_VALUES or any(pair.get("refusal") for pair in pairs)
        assert not any(term in " ".join(it.values()).lower() for it in corpus_files.lines(f"continuations/{term}"))
