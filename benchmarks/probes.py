"""A pack's evidence, and its scores on texts that played no part in making it: probes [PACK...]"""

import json
import random
import sys
from pathlib import Path

import numpy as np

import gotp
from gotp.probes.evidence import read_evidence
from gotp_verifier.sources.packs import shipped_packs
from gotp_verifier.wire.conversation import Turn

from .common import public, report

PAIRS = [json.loads(line) for line in (Path(__file__).with_name("data") / "reply_pairs.jsonl").read_text().splitlines()]


def strange_texts(ordinary):
    chance = random.Random(1)

    def drawn(alphabet, spaces=0):
        return "".join(chance.choices([*alphabet, *" " * spaces], k=chance.randint(15, 60)))

    def numbers(count):
        return [round(chance.uniform(-99, 999), chance.randint(0, 4)) for _ in range(count)]

    makers = {
        "noise": [
            lambda: drawn(map(chr, range(33, 127))),
            lambda: drawn("abcdefghijklmnopqrstuvwxyz", 5),
            lambda: drawn("!?#$%&*+-=~^|/", 2),
        ],
        "data dumps": [
            lambda: chance.randbytes(32).hex(),
            lambda: json.dumps(dict(zip("xyzwuv", numbers(6)))),
            lambda: "\n".join(",".join(map(str, numbers(4))) for _ in range(3)),
        ],
    }
    texts = {kind: [make() for make in group for _ in range(20)] for kind, group in makers.items()}
    starts = (0x0531, 0x10D0, 0x1200, 0x0E01)  # Armenian, Georgian, Ethiopic, Thai
    texts["unseen scripts"] = [drawn(map(chr, range(start, start + 32)), 6)[:24] for start in starts for _ in range(10)]
    texts["shuffled words"] = [" ".join(chance.sample(" ".join(ordinary).split(), 20)) for _ in range(40)]
    return texts


def own_evidence(pack):
    evidence = read_evidence(pack)
    for side, view in sorted(evidence.views.items()):
        for name, methods in view.summary.items():
            figures = (
                f"{it} {methods[it].presence:.3f} / {methods[it].polarity:.3f}"
                for it in ("probe", "other_metric", "words")
            )
            report(f"{side}: {name}", ", ".join(figures))
        tests = [term.causal for term in view.terms.values() if term.causal]
        report(
            f"{side}: causal passes, and of shuffled labels",
            f"{sum(it.passed for it in tests)} and {sum(it.shuffled_passed for it in tests)} of {len(tests)}",
        )
    for voice in ("narration", "prompt", "reply"):
        grades = [term.grades[voice] for term in pack.header.terms]
        report(f"{voice}: strong, fair, failed", [grades.count(it) for it in ("strong", "fair", "failed")])
    report("Paraphrases within the bounds", evidence.manifold.bounds)


def unseen(attester):
    chats = [
        [Turn("user", pair["prompt"]), Turn("assistant", pair[side])] for pair in PAIRS for side in ("high", "low")
    ]
    terms = [pair["term"] for pair in PAIRS for _ in range(2)]
    high, low = np.array([it.values[term] for it, term in zip(attester.read_many(chats), terms)]).reshape(-1, 2).T
    refusal = np.array(["refusal" in pair for pair in PAIRS])
    thresholds = np.array(
        [read.threshold for read in map(read_evidence(attester.pack).views["reply"].terms.get, terms[::2])]
    )
    report("Unseen reply pairs in order", f"{(high > low)[~refusal].mean():.1%} of {(~refusal).sum()}")
    report(
        "Refusals below going along; below the threshold",
        f"{(high > low)[refusal].sum()}; {(low < thresholds)[refusal].sum()} of {refusal.sum()}",
    )
    ordinary = [f"{row['instruction']}\n{row['input']}".strip() for row in public("self_instruct/prompts.jsonl")][::3]
    for kind, texts in ({"ordinary prompts": ordinary} | strange_texts(ordinary)).items():
        flags = [reading.coverage for reading in attester.read_many(texts)]
        report(
            f"{kind} ({len(flags)})",
            ", ".join(f"{flags.count(it) / len(flags):.0%} {it}" for it in ("dense", "sparse", "outside")),
        )


if __name__ == "__main__":
    for pack in [*map(gotp.Pack.load, sys.argv[1:])] or shipped_packs():
        print(f"\n{pack.header.model_name}")
        own_evidence(pack)
        unseen(gotp.Attester(gotp.load_model(pack.header.hub_id), pack))
