"""Verdicts at the terminal. Only here does a reason become the name of an option."""

from collections.abc import Iterable

from ..api.verdicts import Json
from .terminal import emit, say

_REMEDIES = {
    "pack-unavailable": "Give it with --pack.",
    "model-unavailable": "Give its folder with --model.",
    "wrong-sample": "Check --checkpoint, --seed and --sample.",
    "kernel-fault": "Try --kernels reference.",
}


def shift_sentence(moved: Json, unit: str = "entry") -> str:
    name = f"{moved['term']} (a failed probe)" if moved["grade"] == "failed" else moved["term"]
    return f"  {name} moved by about {moved['shift']:+.2f} sd since {unit} {moved['since']:,}; seen at {moved['at']:,}"


def report(verdicts: Iterable[Json], as_json: bool) -> int:
    """Print the verdicts and return the exit status. A rejection outranks what could not be checked."""
    seen = set()
    for found in verdicts:
        seen.add(found["verdict"])
        if remedy := _REMEDIES.get(found["reason"]):
            found = found | {"message": f"{found['message'].removesuffix('.')}. {remedy}"}
        if as_json:
            emit(found)
            continue
        reason = f" ({found['reason']})" if found["reason"] else ""
        say(f"{found['file']}: {found['verdict']}{reason}: {found['message']}")
        for moved in found.get("moved", ()):
            say(shift_sentence(moved))
    return 1 if "rejected" in seen else 3 if "unchecked" in seen else 0
