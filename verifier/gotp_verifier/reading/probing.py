"""Finding out what a template does with each part of a conversation (spec/chats.md).

The template is never read, only run. Where a text lies, and whether a part is shown at all, is found by running it
again with a word of our own in that place. No result depends on which word that is.
"""

import json
import re
import secrets
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from ..model.sequences import shared_start
from ..model.template import Template
from ..model.tokens import FLAG, Tokenizer
from ..support.errors import InputError, TemplateFault
from ..wire.conversation import Call, Setting, Turn, json_text
from .chat import Range
from .parts import out_of_order, variable_names

_WORD = f"q{secrets.token_hex(12)}"
# It names a turn, a part of that, and which end of the part it stands at.
_TAG = re.compile(rf"{_WORD}(\d+)([a-z]+)([01])q")


class Renderer:
    """The template, with all that it is given beside the turns."""

    def __init__(self, template: Template, tokenizer: Tokenizer, setting: Setting) -> None:
        self.template, self.tokenizer, self.setting = template, tokenizer, setting
        self._tools, self._variables = json.loads(setting.tools or "null"), json.loads(setting.variables or "{}")

    def render(self, turns: Sequence[Turn], asking: bool = True, with_tools: bool = True) -> str:
        tools = self._tools if with_tools else None
        return self.template.render(list(map(as_message, turns)), tools, self._variables, self.setting.date, asking)

    def is_unchanged(self, text: str, turns: Sequence[Turn], with_tools: bool = True) -> bool:
        """Whether these give the same text. A template that refuses them has told them apart too."""
        try:
            return self.render(turns, with_tools=with_tools) == text
        except TemplateFault:
            raise
        except InputError:
            return False


class Prompt:
    """Turns up to the opening of a reply to them."""

    def __init__(self, renderer: Renderer, turns: Sequence[Turn]) -> None:
        self._renderer, self.turns, self.text = renderer, turns, renderer.render(turns)

    @cached_property
    def _tagged(self) -> str:
        return self._renderer.render([_with_tags(turn, at) for at, turn in enumerate(self.turns)])

    def ends_with_its_last_turn(self) -> bool:
        """Some templates move a system prompt to the front, and nothing that stands after a text is read."""
        *earlier, last = self.turns
        tagged = (
            self._tagged if last.text.strip() else Prompt(self._renderer, [*earlier, replace(last, text="?")])._tagged
        )
        places = [int(at) for at, _, _ in _TAG.findall(tagged)]
        return places[-1:] == [len(earlier)]

    def _cut_or_left_out(self) -> Iterator[str]:
        found = _between_tags(self._tagged)
        for at, turn in enumerate(self.turns):
            if turn.calls and (at, "calls") not in found:
                yield f"turns.{at}.calls"
            for part, core in _cores(turn).items():
                if found.get((at, part)) not in (core, json_text(core)[1:-1]):
                    yield f"turns.{at}.{part}"

    @property
    def first(self) -> int:
        """Where the first of the turns' own words stands."""
        return shared_start(self._tagged.partition(_WORD)[0], self.text)

    def find(self, at: int) -> Range | None:
        turns, own = self.turns, self.turns[at].text
        changed = self._renderer.render([*turns[:at], replace(turns[at], text=_WORD), *turns[at + 1 :]])
        if (found := _in_place_of_word(self.text, changed)) is None:
            return None
        # Other places may have changed too, as where a template compares messages.
        kept = next((kept for kept in (own, own.strip()) if self.text.endswith(kept, *found)), None)
        return found if kept is None else (found[1] - len(kept), found[1])

    def unshown(self) -> set[str]:
        renderer, turns, template = self._renderer, self.turns, self._renderer.template
        names = set(self._cut_or_left_out())
        given, with_tools = variable_names(renderer.setting), bool(renderer.setting.tools)
        names |= {f"variables.{name}" for name in given if not template.takes(name, with_tools)}
        if not template.mentions("is_error"):
            names |= {f"turns.{at}.error" for at, turn in enumerate(turns) if turn.error}
        if renderer.setting.tools and renderer.is_unchanged(self.text, turns, with_tools=False):
            names.add("tools")
        if moved := set(out_of_order(turns)):
            others = [
                replace(turn, answers=_another(turn.answers)) if at in moved else turn for at, turn in enumerate(turns)
            ]
            if renderer.is_unchanged(self.text, others):
                names |= {f"turns.{at}.answers" for at in moved}
        return names


def reply_form(renderer: Renderer, turn: Turn) -> tuple[str, set[str]]:
    """A reply with reasoning or calls as the template writes it, and the parts that it has a place for.

    The template sees neither the earlier turns nor the reply's own texts, so it can neither cut those nor repeat them.
    """
    asked, texts = Turn("user", "?"), {part: getattr(turn, part) for part in ("text", "reasoning")}
    words = {part: _tag(1, part, 0) if text else "" for part, text in texts.items()}

    def after_a_question(text: str, reasoning: str = "", calls: tuple[Call, ...] = ()) -> str:
        return renderer.render([asked, Turn("assistant", text, reasoning, calls)], asking=False)

    whole, prompt = after_a_question(words["text"], words["reasoning"], turn.calls), renderer.render([asked])
    start, end = _in_place_of_word(whole, after_a_question(_WORD)) or (0, 0)
    start = len(prompt) if whole.startswith(prompt) else start
    for marker in renderer.tokenizer.flagged_marker.finditer(whole):
        start = marker.start() if marker.start() < start < marker.end() else start
        end = marker.end() if marker.start() < end < marker.end() else end
    form = whole[start:end]
    shown = {part for part, word in words.items() if word and word in form}
    if turn.calls:
        tagged = after_a_question(words["text"], words["reasoning"], _tagged_calls(turn.calls, 1))
        shown |= {"calls"} if all(_tag(1, "calls", end) in tagged for end in (0, 1)) else set()
    if not shown - {"text"}:
        return "", set()
    return _TAG.sub(lambda tag: texts[tag[2]], form), shown


def as_message(turn: Turn) -> dict[str, Any]:
    """In the form that chat templates take."""
    calls = [
        {
            **({"id": call.id} if call.id else {}),
            "type": "function",
            "function": {"name": call.name, "arguments": json.loads(call.arguments)},
        }
        for call in turn.calls
    ]
    others = {
        "reasoning_content": turn.reasoning,
        "tool_calls": calls,
        "tool_call_id": turn.answers,
        "name": turn.name,
        "is_error": turn.error,
    }
    return {"role": turn.role, "content": turn.text, **{name: value for name, value in others.items() if value}}


def _tag(at: int, part: str, end: int) -> str:
    return f"{_WORD}{at}{part}{end}q"


def _tagged_calls(calls: Sequence[Call], at: int) -> tuple[Call, ...]:
    """The first call starts that part and the last ends it, so that it is not whole if only one is shown."""
    tagged = list(calls)
    for place, end in ((0, 0), (-1, 1)) if calls else ():
        tagged[place] = replace(tagged[place], name=tagged[place].name + _tag(at, "calls", end))
    return tuple(tagged)


def _cores(turn: Turn) -> dict[str, str]:
    """Each text of a turn that is not blank, without the white space around it."""
    return {part: core for part in ("text", "reasoning", "name") if (core := getattr(turn, part).strip())}


def _with_tags(turn: Turn, at: int) -> Turn:
    texts = {
        part: getattr(turn, part).replace(core, _tag(at, part, 0) + core + _tag(at, part, 1), 1)
        for part, core in _cores(turn).items()
    }
    return replace(turn, calls=_tagged_calls(turn.calls, at), **texts)


def _between_tags(text: str) -> dict[tuple[int, str], str]:
    """What has become of each part whose two tags are both there."""
    starts, found = {}, {}
    for tag in _TAG.finditer(text):
        if (name := (int(tag[1]), tag[2])) not in starts and tag[3] == "0":
            starts[name] = tag.end()
        elif name in starts and tag[3] == "1" and name not in found:
            found[name] = text[starts[name] : tag.start()].replace(FLAG, "")
    return found


def _in_place_of_word(text: str, changed: str) -> Range | None:
    """Where `text` differs from a rendering that has our word in one place."""
    head, word, tail = changed.rpartition(_WORD)
    end = len(text) - shared_start(text[::-1], tail[::-1])
    return (min(shared_start(text, head), end), end) if word else None


def _another(name: str) -> str:
    """Of the same length, since a template may insist on that."""
    return ("1" if name[0] == "0" else "0") + name[1:]
