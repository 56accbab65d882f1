"""Scoring a pack on labelled data that its maker never saw."""

from collections import Counter
from typing import Any

import numpy as np

from gotp_verifier import InputError
from gotp_verifier.reading.values import Reading
from gotp_verifier.support.progress import Track, silent

from ..attest.attester import Attester
from ..support.stats import rounded
from .training import controls
from .training.dataset import PRESENT, Dataset


def evaluate(attester: Attester, dataset: Dataset, track: Track = silent) -> dict[str, Any]:
    names = {term.lower(): term for term in attester.pack.terms}
    if unknown := [term for term in dataset.terms if term.lower() not in names]:
        raise InputError(
            f"the pack has no probe for {', '.join(unknown)}; it has {', '.join(names)}. Name the labels as `terms`"
        )
    chats = []
    for example in dataset.examples:
        try:
            chats.append(attester.lay_out(example.conversation))
        except InputError as error:
            raise InputError(f"{example.where}: {error}") from None
    readings = [
        Reading(attester.pack, measured.measurements[0])
        for measured in track(attester.reader.measure(chats), "Reading", len(chats))
    ]
    columns = [attester.pack.terms.index(names[term.lower()]) for term in dataset.terms]
    scores, labels = np.array([reading.fixed for reading in readings])[None, :, columns], dataset.labels
    groups = np.array([example.group or f"row {row}" for row, example in enumerate(dataset.examples)])
    terms = {
        term: {
            "positives": (labels[:, at] == PRESENT).sum(),
            "negatives": (labels[:, at] < PRESENT).sum(),
            "grade": readings[0].grades[names[term.lower()]],
            **controls.separation(scores[..., at], labels[:, at]),
        }
        for at, term in enumerate(dataset.terms)
    }
    coverage = dict(Counter(reading.coverage for reading in readings))
    return dict(
        rounded({**controls.summary(scores, labels, groups, dataset.polar), "coverage": coverage, "terms": terms})
    )
