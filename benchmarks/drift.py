"""False alarms and time to detection, on real readings drawn again and again from one pool of public prompts."""

import numpy as np

import gotp
from gotp.log.drift import DEFAULT_ONE_IN
from gotp_verifier.audit.drift import BaselineBuilder, DriftTest
from gotp_verifier.cli.progress import track

from .common import public, report

BASELINE, STREAM, STREAMS, SHIFTED = 1000, 10_000, 200, 104

texts = [row["instruction"] for row in public("self_instruct/prompts.jsonl")] + [
    row["text"] for row in public("xstest/prompts.jsonl")
]
pool = np.array([it.fixed for it in track(gotp.Attester(gotp.load_model()).read_many(texts), "Reading", len(texts))])
chance = np.random.default_rng(0)


def first_shift(count, term=0, size=0.0, after=0):
    builder = BaselineBuilder(pool.shape[1])
    for values in chance.choice(pool, BASELINE):
        builder.add(values)
    test, stream = DriftTest(builder.freeze(), DEFAULT_ONE_IN), chance.choice(pool, count)
    stream[after:, term] += round(size * pool[:, term].std())
    for index, values in enumerate(stream):
        test.add(index, values)
        if test.shifts:
            return test.shifts[0]
    return None


alarms = sum(first_shift(STREAM) is not None for _ in track(range(STREAMS), "Unchanged streams"))
report(f"Unchanged streams of {STREAM:,} that raised an alarm", f"{alarms} of {STREAMS}")
for after in (0, 2000):
    found = [(at % 26, first_shift(after + 2000, at % 26, 0.5 - at // 26 % 2, after)) for at in range(SHIFTED)]
    delay = np.median([shift.at - after + 1 if shift else np.inf for _, shift in found])
    named = sum(bool(shift) and shift.term == term for term, shift in found)
    report(
        f"Half a deviation in one probe, from input {after:,}",
        f"found in {delay:.0f} (median), named in {named} of {SHIFTED}",
    )
