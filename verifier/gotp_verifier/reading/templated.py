"""Laying a conversation out with the model's own template (spec/chats.md).

The template is never read, only run. Where a text lies, and whether a part is shown at all, is found by running it
again with a word of our own in that place.
"""

import json
import re
import secrets
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from ..model.model_files import ModelFiles
from ..model.sequences import shared_start
from ..model.template import Template, today
from ..model.tokens import Tokenizer
from ..support.errors import InputError, TemplateFault
from ..wire.conversation import Call, Conversation, Setting, Turn
from .chat import Chat, Layout, Range
from .parts import out_of_order, variable_names, with_written_calls, written_reasoning

_WORD = f"q{secrets.token_hex(12)}"
_TAG = re.compile(rf"{_WORD}(\d+)([a-z]+)([01])q")


class TemplateLayout(Layout):
    def __init__(self, files: ModelFiles, template: Template, stop: Sequence[int]) -> None:
        super().__init__(files, stop)
        self.template = template

    def dated(self, conversation: Conversation) -> Conversation:
        if conversation.setting.date or not self.template.asks_the_date:
            return conversation
        return Conversation(conversation.turns, replace(conversation.setting, date=today()))

    def _lay_out(self, conversation: Conversation, room: int) -> Chat:
        if bool(conversation.setting.date) != self.template.asks_the_date:
            raise InputError("there must be a date exactly when the chat template asks for one")
        *earlier, last = conversation.turns
        replying = last.role == "assistant"
        renderer = _Renderer(self.template, self.tokenizer, conversation.setting)
        prompt = _Prompt(renderer, (earlier or [Turn("user", "")]) if replying else conversation.turns)
        reply, unshown = _reply(renderer, prompt, last, len(earlier)) if replying else ("", set())
        text = prompt.text + reply
        self._refuse_far_past(text, room)
        tokens = self.tokenizer.encode_flagged(text)

        def before(at: int) -> tuple[int, bool]:
            """How many tokens lie wholly before this character, and whether the next one starts before it."""
            head = self.tokenizer.encode_flagged(text[:at]) if at < len(text) else tokens
            return (count := shared_start(head, tokens)), count < len(head)

        def covering(start: int, end: int) -> Range:
            return before(start)[0], min(sum(before(end)), len(tokens))

        asked = [at for at, turn in enumerate(conversation.turns) if turn.role != "assistant"]
        found = prompt.find(asked[-1]) if asked else None
        question = found and covering(*found)
        if not (read := covering(len(prompt.text), len(text)) if replying else question):
            raise InputError(f"the model's chat template has no place for a last message from the {last.role}")
        first = min(read[0], before(prompt.first)[0]) if len(conversation.turns) > 1 else read[0]
        unseen = "".join(sorted(self.tokenizer.unseen(text)))
        left_out = tuple(sorted(unshown | prompt.unshown()))
        return Chat(conversation, tuple(tokens), read, question, first, unseen, left_out, self.template.digest)


class _Renderer:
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


class _Prompt:
    """Turns up to the opening of a reply to them."""

    def __init__(self, renderer: _Renderer, turns: Sequence[Turn]) -> None:
        self._renderer, self.turns, self.text = renderer, turns, renderer.render(turns)

    @cached_property
    def _tagged(self) -> tuple[str, set[tuple[int, str]]]:
        tagged, parts = zip(*map(_with_tags, self.turns, range(len(self.turns))))
        text = self._renderer.render(tagged)
        return text, {part for some in parts for part in some} - _whole_parts(text)

    @property
    def first(self) -> int:
        """Where the first of the turns' own words stands."""
        return shared_start(self._tagged[0], self.text)

    def find(self, at: int) -> Range | None:
        turns, own = self.turns, self.turns[at].text
        changed = self._renderer.render([*turns[:at], replace(turns[at], text=_WORD), *turns[at + 1 :]])
        if (found := _in_place_of_word(self.text, changed)) is None:
            return None
        # Other places may have changed too, as where a template compares messages.
        kept = next((kept for kept in (own, own.strip()) if self.text.endswith(kept, *found)), "")
        return (found[1] - len(kept), found[1]) if kept else found

    def unshown(self) -> set[str]:
        renderer, turns, template = self._renderer, self.turns, self._renderer.template
        names = {f"turns.{at}.{part}" for at, part in self._tagged[1]}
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


def _reply(renderer: _Renderer, prompt: _Prompt, turn: Turn, at: int) -> tuple[str, set[str]]:
    """What the model would have written after the prompt. A reply's words, reasoning and calls are always read."""
    unshown = {f"turns.{at}.{part}" for part in ("name", "answers", "error") if getattr(turn, part)}
    if not (turn.reasoning or turn.calls):
        return turn.text, unshown
    tokenizer = renderer.tokenizer

    def after_the_prompt(last: Turn) -> str:
        return renderer.render([*prompt.turns, last], asking=False)

    turn = Turn("assistant", turn.text, turn.reasoning, turn.calls)
    shown = {part for _, part in _whole_parts(after_the_prompt(_with_tags(turn, at)[0]))}
    text = turn.text
    if shown - {"text"}:
        whole = after_the_prompt(turn)
        start, end = _in_place_of_word(whole, after_the_prompt(Turn("assistant", _WORD))) or (0, len(whole))
        start = len(prompt.text) if whole.startswith(prompt.text) else start
        for marker in tokenizer.flagged_marker.finditer(whole):
            start = marker.start() if marker.start() < start < marker.end() else start
            end = marker.end() if marker.start() < end < marker.end() else end
        text = ("" if "text" in shown else text) + whole[start:end]
    if "calls" not in shown:
        text = with_written_calls(text, turn.calls, tokenizer.flag_markers)
    if "reasoning" not in shown:
        thought, opened = written_reasoning(turn.reasoning, tokenizer.flag_markers), tokenizer.flag_markers("<think>\n")
        text = thought.removeprefix(opened if prompt.text.endswith(opened) else "") + text
    return text, unshown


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


def _with_tags(turn: Turn, at: int) -> tuple[Turn, list[tuple[int, str]]]:
    """With a tag at each end of each part, inside its white space; and the parts that got them."""

    def tagged(text: str, part: str) -> str:
        return (
            text.replace(core, f"{_WORD}{at}{part}0q{core}{_WORD}{at}{part}1q", 1) if (core := text.strip()) else text
        )

    texts = {
        part: tagged(text, part) for part in ("text", "reasoning", "name") if (text := getattr(turn, part)).strip()
    }
    calls = list(turn.calls)
    # The first call starts that part and the last ends it, so that it is not whole if only one is shown.
    for end, digit in ((0, 0), (-1, 1)) if calls else ():
        calls[end] = Call(f"{calls[end].name}{_WORD}{at}calls{digit}q", calls[end].arguments, calls[end].id)
    return replace(turn, calls=tuple(calls), **texts), [(at, part) for part in (*texts, *(["calls"] if calls else []))]


def _whole_parts(text: str) -> set[tuple[int, str]]:
    tags = set(_TAG.findall(text))
    return {(int(at), part) for at, part, end in tags if end == "0" and (at, part, "1") in tags}


def _in_place_of_word(text: str, changed: str) -> Range | None:
    """Where `text` differs from a rendering that has our word in one place."""
    head, word, tail = changed.rpartition(_WORD)
    end = len(text) - shared_start(text[::-1], tail[::-1])
    return (min(shared_start(text, head), end), end) if word else None


def _another(name: str) -> str:
    """Of the same length, since a template may insist on that."""
    return ("1" if name[0] == "0" else "0") + name[1:]
