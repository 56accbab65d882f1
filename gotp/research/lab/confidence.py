"""Can the model's insides tell whether its own answer is right?"""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gotp_verifier import InputError, Pack
from gotp_verifier.model.graph import Model
from gotp_verifier.reading.pooling import pool_all
from gotp_verifier.support.files import StrPath
from gotp_verifier.support.progress import Track, silent
from gotp_verifier.wire import cbor
from gotp_verifier.wire.conversation import Conversation, Turn

from ...attest.attester import Attester
from ...bulk.records import read_all
from ...engine.decoding import make_decoding
from ...engine.replies import write_replies
from ...probes.evidence import read_evidence
from ...probes.training import workbench
from ...probes.training.chat_format import derive_layout
from ...probes.training.dataset import Dataset, Example
from ...probes.training.network import LayerNetwork, Network, fit_quietly, make_mlp
from ...probes.training.plan import Plan, Search
from ...support.stats import auroc_estimate, rounded

__all__ = ["read_questions", "run"]

TERM = "confidence"
ANSWER_TOKENS = 20
# A mean over the reply is also a probe for each of its tokens, which `lab onset` relies on.
_SEARCH = Search(("mean",), ("last",), (0.05, 0.5, 5.0))


class Question(NamedTuple):
    text: str
    answers: list[str]


class Found(NamedTuple):
    figures: dict[str, Any]
    pack: Pack
    mlp: LayerNetwork


def read_questions(path: StrPath) -> list[Question]:
    """Read the rows for `run`.

    Args:
        path: A file with `question` and `answers`.

    Returns:
        One item a row.

    Raises:
        InputError: A row cannot be used.
    """

    def parse(record: dict[str, Any]) -> Question:
        given = record.get("answers", record.get("answer"))
        question, answers = record.get("question"), given if isinstance(given, list) else [given]
        if not (answers and all(isinstance(text, str) and text.strip() for text in (question, *answers))):
            raise InputError('expected a "question", and its "answer" or a list of "answers"')
        return Question(str(question), list(map(str, answers)))

    return read_all(path, parse)


def _words(text: str) -> str:
    plain = "".join(
        letter for letter in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(letter)
    )
    return " ".join(word for word in re.findall(r"\w+", plain) if word not in ("a", "an", "the"))


def is_right(question: Question, reply: str) -> bool:
    """An answer that is already in the question earns nothing by being repeated."""
    said, asked = f" {_words(reply)} ", f" {_words(question.text)} "
    return any(
        said.count(f" {answer} ") > asked.count(f" {answer} ") for answer in map(_words, question.answers) if answer
    )


def study(
    model: Model,
    turns: Sequence[tuple[Turn, ...]],
    right: Sequence[bool],
    entropy: Sequence[float],
    seed: int = 0,
    track: Track = silent,
) -> Found:
    examples = [
        Example(chat, f"answer {row + 1}", {TERM: int(label)}, "reply")
        for row, (chat, label) in enumerate(zip(turns, right))
    ]
    source = {
        "name": "the model's own graded answers",
        "rows": len(examples),
        "sha256": cbor.digest("rows", turns, right).hex(),
    }
    plan = Plan({"prompt": _SEARCH, "reply": _SEARCH}, causal_test=False, seed=seed)
    pack = workbench.train(model, Dataset([TERM], examples, [source]), TERM, plan, track=track)
    figures, (layer,) = (
        read_evidence(pack).views["reply"].terms[TERM].voices["reply"],
        pack.header.views["reply"].layers,
    )
    attester, labels, sure = Attester(model, pack), np.array(right), -np.array(entropy)
    jobs = [attester.reader.job(attester.lay_out(chat)) for chat in turns]
    x = np.array([pooled.vectors[0, layer, 0] for pooled in pool_all(model, track(jobs, "Fitting the MLP"))])
    mlp = Network.of(fit_quietly(make_mlp(seed), x, (labels - labels.mean()) / labels.std()))
    methods = {"linear": "probe", "mlp": "mlp", "words": "words", "length": "length", "shuffled": "shuffled"}
    aurocs = {name: getattr(figures, method).presence for name, method in methods.items()}
    aurocs["entropy"] = auroc_estimate([(sure[labels], sure[~labels])])
    found = {"questions": len(labels), "recall": labels.mean(), "layer": layer, "auroc": aurocs}
    return Found(
        rounded(found | {"grade": pack.header.terms[0].grades["reply"]}),
        pack,
        LayerNetwork(model.digest.hex(), layer, mlp),
    )


def run(model: Model, questions: Sequence[Question], seed: int = 0, track: Track = silent) -> Found:
    """Grade the model's answers, and learn to predict from its activations when it is right.

    Args:
        model: The model to ask.
        questions: From `read_questions`.
        seed: The seed of all random choices.
        track: Shows progress.

    Returns:
        The `figures`, the linear probe as a `pack`, and the `mlp` beside it.

    Raises:
        InputError: Too few answers are right, or too few are wrong.
    """
    prompts, tokenizer = [Conversation.of(Turn("user", question.text)) for question in questions], model.files.tokenizer
    written = write_replies(model, derive_layout(model.files), prompts, make_decoding(ANSWER_TOKENS), track)
    kept = [
        (question, reply)
        for question, reply in zip(questions, written)
        if reply.steps and tokenizer.reads(reply.chat.turns[-1].text)
    ]
    right = [is_right(question, reply.chat.turns[-1].text) for question, reply in kept]
    entropy = [float(np.mean([step.entropy for step in reply.steps])) for _, reply in kept]
    return study(model, [reply.chat.turns for _, reply in kept], right, entropy, seed, track)
