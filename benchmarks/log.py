"""A log of ten thousand entries against one of a million, on the tiny model. It writes 1.5 GB."""

import random
import tempfile
from pathlib import Path

import gotp
from gotp.conformance.runner import VECTORS
from gotp.log.writer import LogWriter

from .common import alternate, peak_of_child, report

MODEL, PACK = VECTORS / "models" / "llama", VECTORS / "packs" / "tiny.gotpack"
SIZES = (10**4, 10**6)

with tempfile.TemporaryDirectory() as folder:
    attester, chance = gotp.Attester(gotp.load_model(MODEL), PACK, key := gotp.SigningKey()), random.Random(0)
    private, public = key.save(f"{folder}/key")
    measured, logs = (
        next(attester.measure(["hello"])),
        [LogWriter(f"{folder}/{size}.db", key) for size in SIZES],
    )
    for log, size in zip(logs, SIZES):
        while log.head().size < size:
            with log.writing():
                for _ in range(5000):
                    log.add(attester.packs, measured)

    def prove(log, size):
        return [
            (log.opening(chance.randrange(size), size), log.tree.consistency(chance.randrange(1, size), size))
            for _ in range(20)
        ]

    small, large = alternate(*(lambda log=log: [log.add(attester.packs, measured) for _ in range(20)] for log in logs))
    report("A durable append", f"{large / small:.2f}×   {large * 50:.2f} ms against {small * 50:.2f} ms")
    small, large = alternate(*(lambda it=it: prove(*it) for it in zip(logs, SIZES)))
    report(
        "An inclusion and a consistency proof",
        f"{large / small:.2f}×   {large * 50:.2f} ms against {small * 50:.2f} ms",
    )
    for size in SIZES:
        options = [
            "--trust",
            public,
            "--key",
            private,
            "--model",
            MODEL,
            "--pack",
            PACK,
            "--out",
            Path(folder, f"{size}.audit"),
        ]
        report(
            f"An audit's peak memory at {size:,}",
            f"{peak_of_child('-m', 'gotp', 'audit', f'{folder}/{size}.db', *options):.0f} MB",
        )
