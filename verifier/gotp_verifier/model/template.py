"""A model's own chat template: finding it, naming it by digest, and running it so that typed text stays text."""

import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from ..support.errors import InputError
from ..wire import cbor
from ..wire.conversation import json_text
from .tokens import Tokenizer, check_unicode

if TYPE_CHECKING:
    from .sandbox import Program

Message = Mapping[str, Any]

_RESERVED = re.compile("messages|tools|add_generation_prompt|strftime_now|raise_exception|.*_token")
# Letters that have no case and that JSON and Python print as they are.
_FIRST_STAND_IN = 0x20000
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905


def today() -> str:
    return datetime.now().isoformat(timespec="seconds")


def _strftime(date: str, form: str) -> str:
    """The same in every locale and on every system."""
    at = datetime.fromisoformat(date)
    month, day = _MONTHS[at.month - 1], _DAYS[at.weekday()]
    numbers = {"d": at.day, "m": at.month, "y": at.year % 100, "H": at.hour, "M": at.minute, "S": at.second}
    fields = {"Y": str(at.year), "B": month, "b": month[:3], "A": day, "a": day[:3], "%": "%"}
    for letter, number in numbers.items():
        fields |= {letter: f"{number:02}", f"-{letter}": str(number)}
    return re.sub("%(-?.)", lambda found: fields[found[1]], form)


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _as_transformers_has_it(message: Message) -> dict[str, Any]:
    given = {name: value for name, value in message.items() if value is not None}
    thought = next((given[name] for name in ("reasoning_content", "thinking", "reasoning") if name in given), None)
    return given if thought is None else {"thinking": thought, **given, "reasoning_content": thought}


class Template:
    """`sources` has the `default` template and any for `tool_use`. `names` are special tokens, such as `bos_token`."""

    def __init__(self, sources: dict[str, str], names: Mapping[str, str], tokenizer: Tokenizer) -> None:
        self._sources, self._tokenizer, self._programs = sources, tokenizer, dict[str, "Program"]()
        self._words = set(re.findall(r"\w+", "\n".join(sources.values())))
        self._names = {name: text for name, text in names.items() if self.mentions(name)}
        self.asks_the_date = self.mentions("strftime_now")
        check_unicode(self._own_text)
        self.digest = cbor.digest("gotp/template/2", sources, self._names)

    @property
    def _own_text(self) -> str:
        return "".join([*self._sources.values(), *self._names.values()])

    def mentions(self, word: str) -> bool:
        return word in self._words

    def takes(self, variable: str, with_tools: bool) -> bool:
        return variable in self._program(with_tools).variables

    def render(
        self, messages: Sequence[Message], tools: Any, variables: Mapping[str, Any], date: str, asking: bool
    ) -> str:
        """The text, with each of the template's own markers flagged. `asking` adds the opening of a reply."""
        if taken := next((name for name in variables if _RESERVED.fullmatch(name)), None):
            raise InputError(f"{taken} is the template's own, and cannot be given as a variable")
        program, tokenizer = self._program(tools is not None), self._tokenizer
        fixed = {**self._names, "add_generation_prompt": asking, "strftime_now": partial(_strftime, date)}
        listed, named = list(map(_as_transformers_has_it, messages)), {"tools": tools, "documents": None, **variables}

        def run(change: Callable[[Any], Any]) -> str:
            *changed, others = ({name: change(value) for name, value in part.items()} for part in (*listed, named))
            return tokenizer.flag_markers(check_unicode(program.run({**others, **fixed, "messages": changed})))

        as_given, typed = run(lambda value: value), set[str]()
        _with_texts([value for part in (*listed, named) for value in part.values()], partial(_note, typed))
        if not (signs := sorted(typed & tokenizer.marker_signs)):
            return as_given
        # With its signs disguised, no typed text can spell a marker, or any part of one that the template joins.
        used = typed | set(self._own_text)
        free = (letter for letter in map(chr, itertools.count(_FIRST_STAND_IN)) if letter not in used)
        stand_ins = {ord(sign): ord(letter) for sign, letter in zip(signs, free)}
        disguised = run(partial(_with_texts, change=lambda text: text.translate(stand_ins)))
        if tokenizer.flagged(disguised) == tokenizer.flagged(as_given):
            return as_given
        return disguised.translate({letter: sign for sign, letter in stand_ins.items()})

    def _program(self, with_tools: bool) -> "Program":
        from .sandbox import Program

        name = "tool_use" if with_tools and "tool_use" in self._sources else "default"
        if name not in self._programs:
            self._programs[name] = Program(self._sources[name])
        return self._programs[name]

    def prompt_tokens(self, messages: Any, tools: Any, variables: Mapping[str, Any]) -> list[int]:
        given = [[{"role": "user", "content": messages}] if isinstance(messages, str) else messages, tools, variables]
        try:
            messages, tools, variables = json.loads(json.dumps(given, default=lambda value: value.model_dump()))
            json_text([messages, tools, variables])
        except (AttributeError, TypeError, ValueError, RecursionError):
            raise InputError("messages, tools and variables must be plain JSON values, not too deeply nested") from None
        if not (messages and isinstance(messages, list) and all(isinstance(message, dict) for message in messages)):
            raise InputError("`messages` must be a text, or a list of messages that each have a role and content")
        return self._tokenizer.encode_flagged(self.render(messages, tools, variables, today(), asking=True))


def _note(characters: set[str], text: str) -> str:
    characters.update(text)
    return text
