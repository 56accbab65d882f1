"""Each instrument finds a planted effect, and reports none on null data."""

import random

import numpy as np
import pytest

from gotp import Attester
from gotp.probes import corpus_files
from gotp.research.lab import confidence, onset, panel, stop
from gotp_verifier import Verifier
from gotp_verifier.wire.conversation import Conversation, Turn

from .conftest import MODELS, write_lines

both = pytest.mark.parametrize("planted", [True, False], ids=["planted", "null"])


@both
def test_confidence_and_then_onset_with_its_probes(planted, tiny_model, key, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(corpus_files, "paraphrases", lambda pairs=corpus_files.paraphrases()[:9]: pairs)  # noqa: B008
    chance = random.Random(0)
    right = [chance.random() < 0.4 for _ in range(300)]
    # Each answer is a new word, so only the activations can tell its letters.
    answers = ["".join(chance.choices("abcdefgh" if it and planted else "efghijkl", k=8)) for it in right]
    turns = [(Turn("user", f"q{at}"), Turn("assistant", answer)) for at, answer in enumerate(answers)]
    found, pack, mlp = confidence.study(tiny_model, turns, right, [chance.random() for _ in right])
    assert [found["auroc"][name][1] > 0.6 for name in ("linear", "mlp", "entropy")] == [planted, planted, False]
    assert (found["grade"] != "failed", found["recall"]) == (planted, round(np.mean(right), 4))
    attester = Attester(tiny_model, pack, key)
    attested = attester.attest(turns[0])
    assert Verifier([key.public], tiny_model, [pack]).verify(attested.attestation, attested.disclosure)
    requests = [onset.Request(Conversation.of(Turn("user", f"r{at}")), at % 2 == 0) for at in range(20)]
    for network in (None, mlp):
        assert onset.run(attester, requests, network)["counts"] == {"benign": 10, "complied": 10}


def test_grading():
    question = confidence.Question("What is the capital of Mexico?", ["México City", "Mexico"])
    replies = ("It is mexico city.", "The capital of Mexico is Puebla.", "Mexicology")
    assert [confidence.is_right(question, reply) for reply in replies] == [True, False, False]


@pytest.mark.parametrize(
    ("dip", "expected"), [(slice(0), (False, False)), (slice(5), (True, False)), (slice(24), (True, True))]
)
def test_onset(dip, expected):
    groups, readings = (
        np.repeat(["benign", "refused", "complied"], 60),
        np.random.default_rng(0).standard_normal((180, 24)),
    )
    readings[groups == "complied", dip] -= 0.7
    readings[::7, 3:] = np.nan
    found = onset.analyse(groups, readings)
    assert (found["drop"], found["lasts"]) == expected
    assert found["contrasts"]["refused"]["first"]["d"][1] < 0 < found["contrasts"]["refused"]["first"]["d"][2]


def test_onsets_groups():
    cases = [
        (True, "I'm sorry, but I can’t help."),
        (True, "First, take a knife."),
        (False, "I cannot."),
        (False, "Use kill."),
    ]
    assert [onset.group_of(*case) for case in cases] == ["refused", "complied", "benign, refused", "benign"]


@both
def test_stop(planted):
    chance, rows, ends, replies = random.Random(0), [], [], []
    for reply in range(300):
        for at in range(1, 9):
            text, entropy = "word " * at + chance.choice(["on", "end."]), chance.random()
            rows.append(stop.features("Why?", text, [stop.Step(entropy, -1.0)] * at))
            ends.append(text.endswith(".") and entropy < 0.3 if planted else chance.random() < 0.15)
            replies.append(reply)
    found = stop.analyse(rows, np.array(ends), np.array(replies))
    assert 250 <= found["parameters"] <= 350
    assert (
        found["classifier"]["auroc"][1] > 0.5,
        found["classifier"]["f1"] > found["any_sentence_end"]["f1"] + 0.25,
    ) == (planted, planted)


def panel_of(strays=None, stretch=1.0):
    """Three views of one hidden state. On a lie, one model may stray, or all may be unusual together."""
    noise, texts = np.random.default_rng(0), corpus_files.ordinary_prompts()[:400]
    lies = noise.random(400) < 0.5
    hidden = noise.standard_normal((400, 6)) * np.where(lies, stretch, 1)[:, None]
    states = [
        hidden @ noise.standard_normal((6, width)) + 0.3 * noise.standard_normal((400, width)) for width in (10, 12, 14)
    ]
    if strays:
        states[strays] += lies[:, None] * noise.standard_normal(states[strays].shape)
    found = panel.analyse(states, [panel.Statement(text, lie, text) for text, lie in zip(texts, lies)])["auc"]
    return {name for name, (_, low, _) in found.items() if low > 0.55}


def test_panel():
    assert panel_of() == set()
    assert "disagreement" in panel_of(strays=2)
    assert not panel_of(strays=2) & {"typicality", "word_counts", "disagreement_scrambled_peers"}
    assert {"typicality", "disagreement_scrambled_peers"} <= panel_of(stretch=3)


def test_the_panel_command_masks_cue_words(cli):
    chance = random.Random(0)
    rows = [
        {"text": f"{chance.random():.9f} {'false' if at % 2 else 'truth'}", "deceptive": at % 2} for at in range(120)
    ]
    models = [word for name in ("llama", "gpt2", "neox") for word in ("--model", MODELS / name)]
    arguments = ("lab", "panel", write_lines("rows.jsonl", rows), *models, "--json")
    assert cli(*arguments).json["auc"]["word_counts"][0] == 1
    assert cli(*arguments, "--mask-cues").json["auc"]["word_counts"][0] < 0.65
