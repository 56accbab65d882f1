"""The parts of a conversation that a layout may have no place for."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from ..support.text import code_points, quoted_name
from ..wire.conversation import Call, Setting, Turn, json_text

_WORDS = {
    "text": "the text, or some of it,",
    "calls": "the tool calls",
    "answers": "the call id",
    "error": "the error flag",
}
_LISTED = 5


def written_reasoning(reasoning: str, tag: Callable[[str], str] = str) -> str:
    """As most models write it, before a server takes it out of their reply. `tag` may make a tag a marker."""
    return f"{tag('<think>')}\n{reasoning}\n{tag('</think>')}\n\n" if reasoning else ""


def with_written_calls(text: str, calls: Iterable[Call], tag: Callable[[str], str] = str) -> str:
    written = (f'{{"name": {json_text(call.name)}, "arguments": {call.arguments}}}' for call in calls)
    return "\n".join(
        filter(None, [text, *(f"{tag('<tool_call>')}\n{call}\n{tag('</tool_call>')}" for call in written)])
    )


def out_of_order(turns: Sequence[Turn]) -> list[int]:
    """The results whose ids say something that their order does not."""
    found, waiting = [], iter(list[Call]())
    for at, turn in enumerate(turns):
        if turn.calls:
            waiting = iter(turn.calls)
        expected = next(waiting, None) if turn.role == "tool" else None
        if turn.answers and turn.answers != (expected and expected.id):
            found.append(at)
    return found


def variable_names(setting: Setting) -> list[str]:
    return list(json.loads(setting.variables or "{}"))


def describe_unshown(unshown: Iterable[str], numbered: bool = True) -> list[str]:
    """For people, who count messages from one."""
    places = defaultdict[str, list[str]](list)
    for name in unshown:
        match name.split(".", 2):
            case ["turns", at, part] if at.isdecimal() and len(at) < 5:
                places[_WORDS.get(part, f"the {part}")].append(str(int(at) + 1))
            case ["variables", *_]:
                places[f"the variable {quoted_name(name.partition('.')[2])}"] = []
            case _:
                places[f"the {name}"] = []

    def where(numbers: list[str]) -> str:
        more = f" and {len(numbers) - _LISTED} more" if len(numbers) > _LISTED else ""
        return f" of message {', '.join(numbers[:_LISTED])}{more}" if numbered else " of a message"

    return [part + (where(numbers) if numbers else "") for part, numbers in places.items()]


def never_seen(unseen: str, unshown: Iterable[str]) -> str:
    """All of a conversation that did not reach the model, in words. It is empty if everything did."""
    return "; ".join(filter(None, [*describe_unshown(unshown), ", ".join(code_points(unseen))]))
