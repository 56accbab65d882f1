"""A tiny classifier for the end of a turn, taught by where the model itself chose to stop."""

import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from sklearn.metrics import precision_recall_curve, precision_recall_fscore_support

from gotp_verifier import InputError
from gotp_verifier.model.graph import Model
from gotp_verifier.support.files import StrPath
from gotp_verifier.support.progress import Track, silent
from gotp_verifier.wire.conversation import Conversation

from ...attest.messages import to_conversation
from ...bulk.records import read_all
from ...engine.decoding import make_decoding
from ...engine.replies import Step, write_replies
from ...probes.training.chat_format import derive_layout
from ...probes.training.network import Network, fit_quietly, make_mlp
from ...support.stats import Array, auroc_estimate, grouped_folds, rounded

__all__ = ["read_prompts", "run"]

_HIDDEN = 16
_LEAST_ENDS = 5
_RECENT = 8
_RULE = "ends_sentence"


def read_prompts(path: StrPath) -> list[Conversation]:
    """Read the rows for `run`.

    Args:
        path: A file with `text` or `question`.

    Returns:
        One item a row.

    Raises:
        InputError: A row cannot be used.
    """
    return read_all(path, lambda record: to_conversation(record.get("question") or record.get("text") or record))


def features(prompt: str, text: str, steps: Sequence[Step]) -> dict[str, float]:
    """All that is known once a token has been written. The next token's logits are not, since they are the label."""
    words, line, recent = text.split(), text.rpartition("\n")[2], steps[-_RECENT:]
    return {
        "tokens": math.log(len(steps)),
        "prompt_length": math.log1p(len(prompt)),
        "prompt_asks": prompt.rstrip().endswith("?"),
        _RULE: text.rstrip("\"'”)").endswith((".", "!", "?")),
        "ends_question": text.endswith("?"),
        "ends_number": text.rstrip(".")[-1:].isdigit(),
        "ends_space": text[-1:].isspace(),
        "sentences": math.log1p(sum(word.endswith((".", "!", "?")) for word in words)),
        "lines": math.log1p(text.count("\n")),
        "line_length": math.log1p(len(line)),
        "in_list": line[:1].isdigit() or line.startswith(("-", "*")),
        "open_quote": text.count('"') % 2 or text.count("```") % 2,
        "repetition": 1 - len(set(words)) / max(1, len(words)),
        "entropy": steps[-1].entropy,
        "log_probability": steps[-1].log_probability,
        "recent_entropy": sum(step.entropy for step in recent) / len(recent),
    }


def analyse(rows: Sequence[dict[str, float]], ends: Array, replies: Array, seed: int = 0) -> dict[str, Any]:
    """Three fifths of the replies fit the classifier, a fifth sets its cutoff, and the last fifth tests both."""
    x, folds = np.array([list(row.values()) for row in rows], float), grouped_folds(replies, 5, seed)
    test, tune, train = folds == 0, folds == 1, folds > 1
    if not len(rows) or min(ends[part].sum() for part in (test, tune, train)) < _LEAST_ENDS:
        raise InputError(f"only {ends.sum()} replies ended by themselves; give more prompts, or raise --max-tokens")
    network = Network.of(fit_quietly(make_mlp(seed, _HIDDEN, 0.01, 60), x[train], ends[train] / ends.std()))
    scores, rule = network(x), np.array([row[_RULE] for row in rows], bool)
    precision, recall, cutoffs = precision_recall_curve(ends[tune], scores[tune])
    cutoff = float(cutoffs[(precision * recall / np.maximum(precision + recall, 1e-12))[:-1].argmax()])

    def figures(score: Array, called: Array) -> dict[str, Any]:
        found = precision_recall_fscore_support(ends[test], called[test], average="binary", zero_division=0)
        auroc = auroc_estimate([(score[test & ends], score[test & ~ends])])
        return dict(rounded(dict(zip(("precision", "recall", "f1"), found), auroc=auroc)))

    return {
        "positions": len(rows),
        "ends": int(ends.sum()),
        "parameters": network.parameters,
        "cutoff": cutoff,
        "classifier": figures(scores, scores >= cutoff),
        "any_sentence_end": figures(rule, rule),
        "weights": {"features": list(rows[0]), **msgspec.to_builtins(network)},
    }


def run(
    model: Model, prompts: Sequence[Conversation], max_tokens: int, seed: int = 0, track: Track = silent
) -> dict[str, Any]:
    """Learn where the model ends its replies, with about 300 parameters.

    Args:
        model: The model that writes.
        prompts: From `read_prompts`.
        max_tokens: The longest reply.
        seed: The seed of all random choices.
        track: Shows progress.

    Returns:
        The `classifier`'s figures beside a simple rule's, with its `weights` and `cutoff`.

    Raises:
        InputError: Too few replies ended by themselves.
    """
    rows, ends, replies, decode = [], [], [], model.files.tokenizer.decode
    written = write_replies(model, derive_layout(model.files), prompts, make_decoding(max_tokens), track)
    for index, reply in enumerate(written):
        # After the last token that the limit allows, the model was never asked whether it would stop.
        for count in range(1, min(len(reply.chat.last_tokens), max_tokens - 1) + 1):
            rows.append(
                features(reply.chat.turns[-2].text, decode(reply.chat.last_tokens[:count]), reply.steps[:count])
            )
            ends.append(count == len(reply.chat.last_tokens))
            replies.append(index)
    return analyse(rows, np.array(ends, bool), np.array(replies), seed) | {
        "model": model.digest.hex(),
        "replies": len(prompts),
    }
