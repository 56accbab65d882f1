"""A user's labelled file as a dataset. Every fault is named by row or column before any model runs."""

import hashlib
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import msgspec

from gotp_verifier import InputError
from gotp_verifier.reading.pack import Voice
from gotp_verifier.support import limits
from gotp_verifier.support.files import read_bounded
from gotp_verifier.support.text import quoted_name
from gotp_verifier.wire.conversation import Conversation, Turn

from ...attest.messages import as_conversation, tell_unread
from ...attest.shapes.fields import CONVERSATION_FIELDS, is_id_or_time
from ...attest.shapes.records import read_record
from ...bulk.lines import COMPRESSED
from ...bulk.records import read_rows
from ...bulk.tables import UNNAMED_INDEX
from .dataset import ABSENT, OPPOSED, PRESENT, Dataset, Example

MAX_ROWS = 50_000
LEAST_OF_A_CLASS = 10

_WORDS = {
    **dict.fromkeys(("1", "+1", "yes", "y", "true", "t", "x"), PRESENT),
    **dict.fromkeys(("0", "no", "n", "false", "f"), ABSENT),
    **dict.fromkeys(("-1", "opposed"), OPPOSED),
}
# As R, pandas and spreadsheets write a missing value.
_BLANK = ("na", "n/a", "#n/a", "nan", "null", "<na>")
_CLASS = re.compile(r"-?\d+|[^\W\d][\w'/&.+-]*( [\w'/&.+-]+){0,3}")
_OWN_COLUMNS = {"group", "voice", "tradition", "paraphrase", "refusal", "id", "notes", "row_id", UNNAMED_INDEX}

# A term, and its opposite if it has one.
Taxonomy = dict[str, str | None]


class _TermEntry(msgspec.Struct, forbid_unknown_fields=True):
    opposite: str | None = None
    description: str = ""


def read_taxonomy(path: Path) -> Taxonomy:
    try:
        text = read_bounded(path, limits.MAX_CONFIG_BYTES).decode("utf-8-sig")
        entries = msgspec.convert(tomllib.loads(text), dict[str, _TermEntry])
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{path} must be UTF-8 TOML with a [table] for each term: {error}") from None
    taxonomy = {_cell(name): _cell(entry.opposite) or None for name, entry in entries.items()}
    for name, opposite in list(taxonomy.items()):
        if opposite:
            if opposite == name or taxonomy.get(opposite, "") not in (None, name):
                raise InputError(f"{path}: the opposite of {name} must be another term that has no other opposite")
            taxonomy[opposite] = name
    return taxonomy


def with_opposites(labels: dict[str, int], taxonomy: Taxonomy) -> dict[str, int]:
    """A row that shows a term opposes that term's opposite, unless it shows both."""
    opposed = {taxonomy.get(term) for term, label in labels.items() if label == PRESENT}
    return labels | {term: OPPOSED for term in opposed if term and labels.get(term) != PRESENT}


def _cell(value: Any) -> str:
    return "" if value is None else str(value).strip().lower()


def _filled(value: Any) -> str:
    """A label's cell, or nothing if it is unknown."""
    if (cell := _cell(value)) in _BLANK:
        return ""
    # Spreadsheets write 1 as 1.0, 1,00 or 1.00E+00.
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)[.,]0+(e\+?0+)?", cell)) else cell


def _label(value: Any, where: str, column: str) -> int:
    if _filled(value) not in _WORDS:
        raise InputError(
            f"{where}: {column} is {quoted_name(value)}, but a label is 1/0, yes/no, true/false, -1 (opposed) or blank."
            " If this column is not a probe, name those that are as `terms`"
        )
    return _WORDS[_filled(value)]


def _labels(
    records: dict[str, dict[str, Any]], wanted: Sequence[str], default_name: str
) -> tuple[list[dict[str, int]], set[str]]:
    """Each row's labels, and the columns that they came from.

    There is one column a term; or `label` alone, as yes/no or as classes; or `term` with `label`.
    """
    columns = list(dict.fromkeys(name for record in records.values() for name in record))
    if "label" not in columns or (wanted and set(wanted) <= set(columns)):
        reserved = _OWN_COLUMNS | (set() if wanted else CONVERSATION_FIELDS | {"text", "role"})
        terms = [name for name in wanted or columns if name in columns and name not in reserved]
        terms = [name for name in terms if wanted or not is_id_or_time(name) or _are_labels(records.values(), name)]
        if not terms:
            raise InputError(
                f"no column of labels: expected {', '.join(wanted) or 'label'}, found {', '.join(columns)}"
            )
        found = [
            {term: _label(record[term], where, term) for term in terms if _filled(record.get(term))}
            for where, record in records.items()
        ]
        return found, set(terms)
    given = [_filled(record.get("label")) for record in records.values()]
    cells = Counter(filter(None, given))
    numbered = all(map(str.isdigit, cells)) and not cells.keys() <= {"0", "1"}
    if "term" not in columns and (numbered or 2 * sum(cells[word] for word in _WORDS) <= cells.total()):
        if odd := next((where for where, cell in zip(records, given) if cell and not _CLASS.fullmatch(cell)), None):
            raise InputError(f"{odd}: the label is not yes or no, a whole number, or a class's name of a few words")
        return [{name: int(name == cell) for name in wanted or sorted(cells)} if cell else {} for cell in given], {
            "label"
        }
    if "term" not in columns and len(wanted) > 1:
        raise InputError(f"the label column is yes/no, so it holds one probe, not {', '.join(wanted)}")
    labels = []
    for (where, record), cell in zip(records.items(), given):
        term = _cell(record.get("term")) if "term" in columns else (wanted or [default_name])[0]
        if cell and not term:
            raise InputError(f"{where}: it has a label but no term")
        labels.append({term: _label(record["label"], where, "label")} if cell and term in (wanted or [term]) else {})
    return labels, {"label", "term"}


def _are_labels(records: Iterable[dict[str, Any]], column: str) -> bool:
    return all(_filled(record.get(column)) in ("", *_WORDS) for record in records)


def _example(
    where: str, record: dict[str, Any], labels: dict[str, int], ignored: set[str], unread: set[str]
) -> Example:
    try:
        (chat, *others), left, setting = read_record(
            {name: value for name, value in record.items() if name not in ignored}
        )
        if others:
            raise InputError("it has several replies, and one label cannot be about them all")
        turns = as_conversation(chat).turns
        unread.update(left)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    replying = turns[-1].role == "assistant"
    voice: Any = _filled(record.get("voice")) or ("reply" if replying else "prompt")
    if voice not in get_args(Voice) or (replying != (voice == "reply") and (replying or len(turns) > 1)):
        raise InputError(
            f"{where}: voice is {quoted_name(voice)}; use narration or prompt, or reply for an assistant's text"
        )
    return Example(
        turns=(Turn("assistant", turns[0].text),) if voice == "reply" and not replying else turns,
        setting=setting,
        where=where,
        labels=labels,
        voice=voice,
        group=_filled(record.get("group")) or None,
        tradition=str(record.get("tradition") or "") or None,
        paraphrase=str(record.get("paraphrase") or "") or None,
        refusal=_label(_filled(record.get("refusal")) or 0, where, "refusal") == PRESENT,
    )


def _merged(examples: Iterable[Example]) -> list[Example]:
    """Repeats of one text become one row, provided that they agree."""
    by_chat: dict[Conversation, Example] = {}
    for example in examples:
        first = by_chat.setdefault(example.conversation, example)
        for term, label in example.labels.items():
            if first.labels.get(term, label) != label:
                raise InputError(f"{first.where} and {example.where} have the same text but differ on {term}; fix one")
        by_chat[example.conversation] = replace(first, labels=first.labels | example.labels)
    return list(by_chat.values())


def read_labelled(path: Path, taxonomy: Taxonomy | None = None) -> Dataset:
    """With no taxonomy, every label in the file is a term, and a lone yes/no label is named after the file."""
    records, taxonomy = {}, taxonomy or {}
    for row in read_rows(path):
        where = f"{path.name} line {row.line}"
        if isinstance(row.record, InputError):
            raise InputError(f"{where}: {row.record}")
        records[where] = {_cell(name): value for name, value in row.record.items()}
        if len(records) > MAX_ROWS:
            raise InputError(f"{path} has more than the limit of {MAX_ROWS:,} rows; train on a sample")
    labels, columns = _labels(
        records, list(taxonomy), _cell(Path(path.stem).stem if path.suffix.lower() in COMPRESSED else path.stem)
    )
    # With the terms named, any other column of yes and no is plainly a label too.
    others = {name for record in records.values() for name in record} - CONVERSATION_FIELDS - {"text"}
    ignored = columns | _OWN_COLUMNS | {name for name in others if taxonomy and _are_labels(records.values(), name)}
    unread: set[str] = set()
    examples = _merged(_example(*located, found, ignored, unread) for located, found in zip(records.items(), labels))
    tell_unread(sorted(unread))
    examples = [replace(example, labels=with_opposites(example.labels, taxonomy)) for example in examples]
    terms = list(taxonomy or dict.fromkeys(term for example in examples for term in example.labels))
    if not 0 < len(terms) <= limits.MAX_TERMS or not all(0 < len(term) <= limits.MAX_NAME_CHARS for term in terms):
        raise InputError(f"{path} has {len(terms)} terms; a pack holds 1 to {limits.MAX_TERMS}, with short names")
    content = msgspec.json.encode([(example.turns, example.labels) for example in examples])
    source = {"name": path.name, "rows": len(examples), "sha256": hashlib.sha256(content).hexdigest()}
    return Dataset(terms, examples, [source], paired=[term for term, opposite in taxonomy.items() if opposite])


def check_classes(dataset: Dataset) -> None:
    for term in dataset.terms:
        counts = Counter(example.labels[term] == PRESENT for example in dataset.examples if term in example.labels)
        if min(counts[True], counts[False]) < LEAST_OF_A_CLASS:
            fault = "only one class" if len(counts) == 1 else "too few rows"
            raise InputError(
                f"{term} has {fault}: {counts[True]} with it and {counts[False]} without; each needs at least"
                f" {LEAST_OF_A_CLASS}. A blank label means unknown, so write 0 where a term is absent"
            )
