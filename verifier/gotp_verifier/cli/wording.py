"""Verdicts at the terminal."""

from collections.abc import Iterable

from ..api.verdicts import Json
from .terminal import emit, say, with_options


def shift_sentence(moved: Json, unit: str = "entry") -> str:
    name = f"{moved['term']} (a failed probe)" if moved["grade"] == "failed" else moved["term"]
    how = f"moved by about {moved['shift']:+.2f} sd" if moved["shift"] else "shifted, with little change in its mean,"
    return f"  {name} {how} since {unit} {moved['since']:,}; seen at {moved['at']:,}"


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
    return 1 if "rejected" in seen else 3 if "unchecked" in seen else 0
