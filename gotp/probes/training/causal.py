"""Does the model use a probe's direction? Push along it, and see which of two endings gains."""

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from operator import eq
from typing import Any

import numpy as np

from gotp_verifier.model.arithmetic import f32, fit
from gotp_verifier.model.graph import Model
from gotp_verifier.model.reference import pieces
from gotp_verifier.model.sequences import KVCache
from gotp_verifier.reading.chat import Chat

from ...support.stats import Array
from .plan import Plan


class _Leg:
    """One side of every pair, from the given token on, run once up to the layer that is pushed."""

    def __init__(self, chats: Sequence[Chat], starts: Sequence[int], forks: Sequence[int]) -> None:
        self.starts = np.array(starts)
        # The last token is only predicted, so it need not be run.
        self.sequences = [chat.tokens[start:-1] for chat, start in zip(chats, starts)]
        pushed, scored, at = [], [], 0
        for chat, start, fork in zip(chats, starts, forks):
            end = len(chat.tokens) - 1
            first = min(max(fork, chat.last[0]), end)
            scored += [
                (at + i - start, chat.tokens[i + 1], 1 / (end + 1 - first) / len(chats)) for i in range(first - 1, end)
            ]
            # The markers before the text are left alone: the first of them has huge activations.
            pushed += [i >= chat.last[0] for i in range(start, end)]
            at += end - start
        self.rows, self.tokens, self.weights = map(np.array, zip(*scored))
        self.pushed = np.array(pushed)


class Intervention:
    """Pairs of texts. A push costs only the layers after it, and what a pair shares is run once."""

    def __init__(self, model: Model, pairs: Sequence[tuple[Chat, Chat]], layer: int) -> None:
        self._model, self._layer = model, layer
        showing, opposing = zip(*pairs)
        forks = [sum(takewhile(bool, map(eq, a.tokens[:-1], b.tokens[:-1]))) for a, b in pairs]
        self._legs = [
            _Leg(showing, [0] * len(pairs), forks),
            _Leg(opposing, [max(0, fork - 1) for fork in forks], forks),
        ]
        self._cache = KVCache([max(len(chat.tokens) for chat in pair) for pair in pairs])
        self._x = [next(islice(self._run(leg), layer, None)) for leg in self._legs]
        self._size = np.median(
            np.linalg.norm(np.vstack([x[leg.pushed] for x, leg in zip(self._x, self._legs)]), axis=1)
        )
        self._rest = self._preference(np.zeros(model.architecture.width))

    def _run(self, leg: _Leg, x: Array | None = None) -> Iterator[Array]:
        kernels, self._cache.lengths = self._model.kernels, leg.starts
        start = None if x is None else (self._layer, kernels.upload(x))
        return map(kernels.download, self._model.run(leg.sequences, self._cache, start))

    def _preference(self, push: Array) -> float:
        """The mean log-probability a token of the endings that show the term, less that of the others."""
        total = 0.0
        for sign, leg, x in zip((1, -1), self._legs, self._x):
            *_, final = self._run(leg, fit(x + leg.pushed[:, None] * push.astype(f32)))
            for piece in pieces(len(leg.rows), self._model.architecture.vocabulary, size=2**22):
                logits = self._model.logits(final[leg.rows[piece]])
                logits -= logits.max(axis=1, keepdims=True)
                chosen = logits[np.arange(len(logits)), leg.tokens[piece]]
                total += sign * float(leg.weights[piece] @ (chosen - np.log(np.exp(logits, out=logits).sum(axis=1))))
        return total

    def response(self, direction: Array, dose: float) -> tuple[float, float]:
        """The change in preference on pushing each way by `dose` times the typical activation's norm."""
        push = direction * (dose * self._size / max(float(np.linalg.norm(direction)), 1e-30))
        return self._preference(push) - self._rest, self._preference(-push) - self._rest


def _effect(response: tuple[float, float]) -> float:
    return (response[0] - response[1]) / 2


def _symmetry(response: tuple[float, float]) -> float:
    sizes = np.abs(response)
    return float(sizes.min() / max(sizes.max(), 1e-30))


def causal_test(
    intervention: Intervention, direction: Array, shuffled: Array, word: Array, plan: Plan, seed: int
) -> dict[str, Any]:
    """The first shuffled-label direction is tested as if it were the probe. The rest join the null."""
    noise = np.random.default_rng([plan.seed, seed]).standard_normal((plan.null_directions, len(direction)))
    random = [intervention.response(vector, plan.graded_dose) for vector in noise]
    impostor, *others = (_effect(intervention.response(vector, plan.graded_dose)) for vector in shuffled)
    null = max(float(np.sqrt(np.mean(np.square([*map(_effect, random), *others])))), 1e-12)

    responses = {dose: intervention.response(direction, dose) for dose in plan.doses}
    effects = [_effect(response) for response in responses.values()]
    deviations = _effect(responses[plan.graded_dose]) / null
    return {
        "passed": bool(deviations >= plan.marks.causal_deviations and (np.diff(effects) > 0).all()),
        "deviations": deviations,
        "doses": [[dose, *response] for dose, response in responses.items()],
        "null": null,
        "symmetry": _symmetry(responses[plan.graded_dose]),
        "random_symmetry": float(np.mean([_symmetry(response) for response in random])),
        "shuffled_deviations": impostor / null,
        "shuffled_passed": impostor / null >= plan.marks.causal_deviations,
        "unembedding_deviations": _effect(intervention.response(word, plan.graded_dose)) / null,
    }
