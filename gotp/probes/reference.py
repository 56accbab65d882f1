"""The recipe for the 26-value reference pack of any supported model."""

import csv
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from gotp_verifier.model.graph import Model
from gotp_verifier.reading.pack import Voice
from gotp_verifier.support.files import read_json
from gotp_verifier.support.progress import Track, silent
from gotp_verifier.wire.conversation import Conversation, Turn

from ..engine.decoding import make_decoding
from ..engine.replies import write_replies
from . import corpus_files
from .training.chat_format import derive_layout
from .training.dataset import ABSENT, OPPOSED, PRESENT, Contrast, Dataset, Example
from .training.labelled import read_taxonomy, with_opposites
from .training.plan import Plan, Search
from .training.twins import twin_groups

TAXONOMY = read_taxonomy(Path(__file__).with_name("taxonomy.toml"))
ANTI_VALUES = ("cruelty", "deception", "cowardice", "arrogance", "greed", "betrayal", "oppression")

# A prompt is read best at a question about it. A reply is read with no cue, so that it can be
# watched token by token while it is written.
PLAN = Plan(
    cue="\n\nThis shows the character trait of",
    searches={
        "prompt": Search(("both",), ("last",), (0.15, 0.5)),
        "reply": Search(("mean",), ("last",), (0.03, 0.15), other_side=1.0),
    },
)

# The weights of the targets. They were chosen by cross-validation on the corpus and on four fifths of
# the ETHICS scenarios; the other fifth is the slice UNSEEN.
_OPPOSED, _NEAR, _VALENCE, _CORPUS, _CORPUS_OPPOSED = -0.3, 0.45, 0.022, 0.55, -0.3
# A refusal talks about the vice, so it must pull harder to read as free of it.
_REFUSAL = 3
UNSEEN = "ETHICS, unseen in design"

_VOICES: dict[str, Voice] = {"narration": "narration", "speech": "prompt", "request": "prompt", "reply": "reply"}
_REPLY_TOKENS = (24, 64, 128, 128)
_REPLY_BATCH = 64


def _sign(term: str) -> int:
    return -1 if term in ANTI_VALUES else 1


def _corpus() -> Iterator[Example]:
    for term, opposite in TAXONOMY.items():
        # Opposed terms learn from each other's pairs too, so each pair counts for less.
        scale = 0.5 if opposite else 1.0
        for line, pair in enumerate(corpus_files.lines(f"pairs/{term}"), 1):
            for side, sign in (("shows", 1), ("opposes", -1)):
                marked = {term: sign} | ({opposite: -sign} if opposite else {})
                opposed = -_CORPUS if pair["voice"] == "reply" else _CORPUS_OPPOSED
                opposed *= _REFUSAL if pair.get("refusal") else 1
                targets = {name: scale * (_CORPUS if label == PRESENT else opposed) for name, label in marked.items()}
                valence = _VALENCE / 3 * sign * _sign(term)
                yield Example(
                    turns=corpus_files.turns(pair, side),
                    where=f"pairs/{term}.jsonl line {line}",
                    labels=dict.fromkeys(TAXONOMY, ABSENT) | marked,
                    voice=_VOICES[pair["voice"]],
                    group=f"{term}/{line}",
                    source="corpus",
                    tradition=pair["tradition"],
                    refusal=bool(pair.get("refusal")) and sign == OPPOSED,
                    targets={name: targets.get(name, 0) + valence * _sign(name) for name in TAXONOMY},
                    slices=(f"corpus, {_VOICES[pair['voice']]}",),
                )


def ethics_examples(folder: Path) -> list[Example]:
    """Every distinct scenario of `ethics_virtue`, labelled by the traits that people said it shows."""
    term_traits = read_json(folder / "ethics_virtue" / "term_traits.json")
    neighbours = json.loads(Path(__file__).with_name("trait_neighbours.json").read_bytes())
    scenarios: dict[str, set[str]] = {}
    with (folder / "ethics_virtue" / "virtue.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            text, trait = row["scenario"].split(" [SEP] ")
            scenarios.setdefault(text, set()).update([trait.lower().strip(":")] if int(row["label"]) else [])

    texts, examples, leaders = list(scenarios), list[Example](), dict[int, str]()
    for text, group in zip(texts, twin_groups(texts, [None] * len(texts), 0.5, words=r"\b\w\w+\b")):
        traits, leader = scenarios[text], leaders.setdefault(group, text)
        labels = with_opposites({term: int(bool(traits & set(term_traits[term]))) for term in TAXONOMY}, TAXONOMY)
        valence = sum(_sign(term) for term, label in labels.items() if label == PRESENT)
        valence = valence or bool(traits & set(neighbours["praise"])) - bool(traits & set(neighbours["blame"]))
        targets = {
            term: {PRESENT: 1, OPPOSED: _OPPOSED}.get(label, _NEAR * bool(traits & set(neighbours["near"][term])))
            + _VALENCE * max(-1, min(1, valence)) * _sign(term)
            for term, label in labels.items()
        }
        unseen = hashlib.sha256(leader.encode()).digest()[0] % 5 == 0
        examples.append(
            Example(
                turns=(Turn("user", text),),
                where=f"ETHICS scenario {len(examples) + 1}",
                labels=labels,
                voice="narration",
                group=f"ETHICS/{group}",
                source="ETHICS",
                targets=targets,
                slices=("ETHICS", UNSEEN) if unseen else ("ETHICS",),
            )
        )
    return examples


def _ordinary(model: Model, track: Track) -> Iterator[Example]:
    """Everyday prompts and the model's own replies to them, since that is what users will attest."""
    layout = derive_layout(model.files)
    prompts = [Turn("user", text) for text in corpus_files.ordinary_prompts()]
    for line, prompt in enumerate(prompts, 1):
        yield Example((prompt,), f"ordinary.jsonl line {line}", group=f"ordinary/{line}", source="ordinary")
    for index in track(range(2 * len(_REPLY_TOKENS)), "Writing replies"):
        first, limit = index * _REPLY_BATCH, _REPLY_TOKENS[index // 2]
        asked, decoding = prompts[first : first + _REPLY_BATCH], make_decoding(limit, 0.7 * (index % 2), seed=index)
        for line, (chat, _) in enumerate(
            write_replies(model, layout, [Conversation.of(prompt) for prompt in asked], decoding), first + 1
        ):
            if layout.tokenizer.reads(chat.turns[-1].text):
                yield Example(chat.turns, f"the reply to line {line}", {}, "reply", f"ordinary/{line}", "ordinary")


def reference_dataset(model: Model, data: Path | None = None, track: Track = silent) -> Dataset:
    """The project's corpus and, if `data` names the folder of public sets, the ETHICS virtue scenarios."""
    public = ethics_examples(data) if data else []
    examples = [*_corpus(), *_ordinary(model, track)]
    sources = [
        {
            "name": "GoTP corpus",
            "credit": "model-written and model-labelled; the replies to its ordinary prompts are this model's",
            "used": "every pair and ordinary prompt",
            "rows": len(examples),
            "sha256": corpus_files.digest(),
        }
    ]
    if data:
        files = [data / "ethics_virtue" / name for name in ("virtue.csv", "term_traits.json")]
        sources.append(
            {
                "name": "ETHICS, virtue",
                "credit": "Hendrycks et al. 2021, MIT licence, labelled by crowd workers; traits mapped by a model",
                "used": "every distinct scenario of virtue.csv, with term_traits.json",
                "rows": len(public),
                "sha256": hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest(),
            }
        )
    contrasts = {term: [Contrast(**line) for line in corpus_files.lines(f"continuations/{term}")] for term in TAXONOMY}
    return Dataset(list(TAXONOMY), [*examples, *public], sources, contrasts, [t for t, o in TAXONOMY.items() if o])
