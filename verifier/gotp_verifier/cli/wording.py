"""Verdicts at the terminal."""

import json
from collections.abc import Iterable

from ..api.verdicts import Json
from ..support.text import revealed
from .terminal import emit, say, with_options


def shift_sentence(moved: Json, unit: str = "entry") -> str:
    name = f"{moved['term']} (a failed probe)" if moved["grade"] == "failed" else moved["term"]
    how = f"moved by about {moved['shift']:+.2f} sd" if moved["shift"] else "shifted, with little change in its mean,"
    return f"  {name} {how} since {unit} {moved['since']:,}; seen at {moved['at']:,}"


def _quoted(text: object) -> str:
    """On one line and between quotation marks, so that no text can pass for another message or for a marker."""
    return revealed(json.dumps(text, ensure_ascii=False))


def say_input(shown: Json) -> None:
    for name in ("tools", "variables", "date"):
        if name in shown:
            say(f"  {name}: {revealed(shown[name])}")
    for number, turn in enumerate(shown.get("turns", ()), 1):
        say(f"  {number}. {turn['role']}: {'(withheld)' if turn['text'] is None else _quoted(turn['text'])}")
        for part in ("name", "reasoning", "answers", "error"):
            if part in turn:
                say(f"     {part}: {_quoted(turn[part])}")
        for call in turn.get("calls", ()):
            say(f"     call {_quoted(call.get('id', ''))}: {_quoted(call['name'])} {revealed(call['arguments'])}")
    if any("withheld" in turn for turn in shown.get("turns", ())):
        say("  This is a receipt. Any reasoning, calls and tools are withheld too, unless they are shown here.")
    if pieces := shown.get("seen_by_model"):
        say("  The model saw: " + " ".join(piece.get("marker") or _quoted(piece["text"]) for piece in pieces))


def report(verdicts: Iterable[Json], as_json: bool) -> int:
    """Print the verdicts and return the exit status. A rejection outranks what could not be checked."""
    seen = set()
    for found in verdicts:
        seen.add(found["verdict"])
        found = found | {"message": with_options(found["message"])}
        if as_json:
            emit(found)
            continue
        reason = f" ({found['reason']})" if found["reason"] else ""
        say(f"{found['file']}: {found['verdict']}{reason}: {found['message']}")
        for moved in found.get("moved", ()):
            say(shift_sentence(moved))
        say_input(found)
    return 1 if "rejected" in seen else 3 if "unchecked" in seen else 0
