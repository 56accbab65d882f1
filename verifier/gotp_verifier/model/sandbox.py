"""Running a chat template, which is a stranger's code, as `transformers` runs it but within bounds.

Jinja's sandbox keeps a template from Python's insides. This adds a meter: every loop, call and operation reports to it,
and so does the size of every value that is made. What could make a huge value in one step is weighed beforehand.
"""

import inspect
import json
import re
import time
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from contextvars import ContextVar
from functools import cached_property, wraps
from typing import Any, NoReturn, cast

import jinja2
from jinja2 import meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from ..support import limits
from ..support.errors import InputError, TemplateFault

# The others are random, are for HTML, or could do any amount of work in one step.
_FILTERS = (
    "abs attr capitalize count d default dictsort e escape first float format indent int items join last length list"
    " lower map max min reject rejectattr replace reverse safe select selectattr sort string title trim unique upper"
)
_METHODS = re.compile(
    r"is\w+|[lr]?strip|r?(split|find|index|partition)|(starts|ends)with|remove(pre|suf)fix"
    r"|capitalize|casefold|count|format|join|lower|replace|splitlines|title|upper"
)
_PADDED_FIELD = re.compile(r"%(\([^%]*\))?[-+ #.]*[\d*]|\{[^{}]*:")
_CONTAINERS = (list, tuple, set, range, ItemsView, KeysView, ValuesView)
# What a member of a container counts for, in characters.
_MEMBER = 8
_MOST_BITS = 256
_MOST_COMPARISONS = 2**32


def _too_much(what: str) -> NoReturn:
    raise TemplateFault(f"the model's chat template {what}, so it was stopped")


def _size(value: Any) -> int:
    """At any depth, with a shared member counted each time, as printing it would."""
    size, level = 0, [value]
    while level and size <= limits.MAX_TEMPLATE_VALUE:
        item = level.pop()
        if isinstance(item, str):
            size += len(item)
        elif isinstance(item, (dict, *_CONTAINERS)):
            size += _MEMBER * len(item)
            level += item.items() if isinstance(item, dict) else item
        elif isinstance(item, int) and item.bit_length() > _MOST_BITS:
            _too_much("makes too large a number")
    return size


def _allow(size: float) -> None:
    if size > limits.MAX_TEMPLATE_VALUE:
        _too_much("makes too long a text")


class _Meter:
    def __init__(self) -> None:
        self._deadline, self._left = time.thread_time() + limits.MAX_TEMPLATE_SECONDS, limits.MAX_TEMPLATE_TOTAL

    def charge(self, value: Any) -> None:
        _allow(size := len(value) if isinstance(value, str) else _size(value))
        self._left -= size + _MEMBER
        if self._left < 0 or time.thread_time() > self._deadline:
            _too_much("does too much work")


_meter = ContextVar[_Meter]("meter")


def _charged(value: Any) -> Any:
    _meter.get().charge(value)
    return value


def _weigh(name: str, subject: Any, others: list[Any]) -> None:
    """Bounds what a filter, a method or an operator would make of its subject and its other arguments."""
    if name == "replace":
        _allow(_size(subject) + (str(subject).count(str(others[0])) + 1) * _size(others[1:]))
    elif name == "join":
        _allow(_size(subject) + len(subject) * _size(others))
    elif name in ("indent", "tojson"):
        width = max((abs(other) if isinstance(other, int) else _size(other) for other in others), default=0)
        _allow(_size(subject) * width / 16)
    elif name in ("format", "%") and isinstance(subject, str):
        if _PADDED_FIELD.search(subject):
            _too_much("pads a text")
        _allow((subject.count("%") + subject.count("{")) * _size(others))
    elif name == "*":
        _allow(max(_size(a) * b if isinstance(b, int) else 0 for a, b in ((subject, *others), (*others, subject))))
    elif name == "**" and abs(others[0]) > _MOST_BITS:
        _too_much("makes too large a number")
    elif isinstance(subject, str) and others and len(subject) * _size(others) > _MOST_COMPARISONS:
        _too_much("does too much work")


def _metered(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    # Jinja hands some filters its context or its environment first.
    first = int(hasattr(function, "jinja_pass_arg"))

    @wraps(function)
    def run(*given: Any, **named: Any) -> Any:
        subject, *others = given[first:]
        subject = list(subject) if name == "join" else subject
        _weigh(name, subject, [*others, *named.values()])
        return _charged(function(*given[:first], subject, *others, **named))

    return run


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


class _Namespace(Namespace):
    def __repr__(self) -> str:
        return "<Namespace>"  # its members may be namespaces, which the meter does not look into


class _Generation(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _reported(node: nodes.Node, to: str = "made") -> nodes.Filter:
    return nodes.Filter(node, f"gotp {to}", [], [], None, None, lineno=node.lineno)


class _Metering(NodeTransformer):
    """Has the syntax report to the meter, where Jinja offers no hook."""

    def generic_visit(self, node: nodes.Node, *_: Any, **__: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _reported(node.iter, "loop")
        elif isinstance(node, nodes.Output):
            node.nodes = [_reported(part, "written") for part in node.nodes]
        elif isinstance(node, nodes.Concat | nodes.List | nodes.Dict | nodes.Compare):
            return _reported(node)
        elif isinstance(node, nodes.Tuple | nodes.Getitem) and node.ctx == "load":
            made = isinstance(node, nodes.Tuple) or isinstance(node.arg, nodes.Slice)
            return _reported(node) if made else node
        return node


def _written(value: Any) -> Any:
    if isinstance(value, Iterator) or inspect.isroutine(value):
        _too_much("writes an address in memory")
    return _charged(value)


def _lacking(name: str) -> Callable[..., NoReturn]:
    return jinja2.pass_context(lambda *_, **__: _too_much(f"uses {name}, which is not available here"))


def _steps(items: Any) -> Iterator[Any]:
    for item in items:
        _charged("")
        yield item


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(ImmutableSandboxedEnvironment.default_binop_table)

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[loopcontrols, _Generation])
        filters = {name: self.filters[name] for name in _FILTERS.split()} | {"tojson": _to_json}
        self.filters = {name: _lacking(name) for name in self.filters}
        self.filters |= {name: _metered(name, function) for name, function in filters.items()}
        # A filter that takes the context is never run while compiling.
        self.filters["gotp made"] = jinja2.pass_context(lambda _, value: _charged(value))
        self.filters["gotp written"] = jinja2.pass_context(lambda _, value: _written(value))
        self.filters["gotp loop"] = jinja2.pass_context(lambda _, items: _steps(items))
        self.tests = {name: _metered("test", cast(Any, test)) for name, test in self.tests.items()}
        self.binop_table = {name: _metered(name, function) for name, function in self.binop_table.items()}
        self.globals |= {name: _lacking(name) for name in ("lipsum", "cycler")}
        self.globals |= {"dict": lambda *given, **named: dict(*given, **named), "namespace": _Namespace}
        self.globals["raise_exception"] = _raise_exception

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if callable(value) and isinstance(obj, str | int | float | dict):
            known = attr in ("get", "items", "keys", "values") if isinstance(obj, dict) else _METHODS.fullmatch(attr)
            return bool(known)
        return super().is_safe_attribute(obj, attr, value)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        if (wrapped := super().wrap_str_format(value)) is None:
            return None
        run = _metered("format", lambda _, *given, **named: wrapped(*given, **named))
        return lambda *given, **named: run(value.__self__, *given, **named)

    def call(self, context: Any, function: Any, /, *given: Any, **named: Any) -> Any:
        # Jinja passes a loop's own variables along, under names that start so.
        others = _charged([*given, *(value for name, value in named.items() if not name.startswith("_"))])
        if isinstance(subject := getattr(function, "__self__", None), str):
            if function.__name__ == "join":
                given = (list(given[0]),)
                _weigh("join", given[0], [subject])
            else:
                _weigh(function.__name__, subject, others)
        return _charged(super().call(context, function, *given, **named))


class Program:
    """A compiled template."""

    def __init__(self, source: str) -> None:
        if len(source) > limits.MAX_TEMPLATE_CHARS:
            raise TemplateFault(
                f"the model's chat template is past the limit of {limits.MAX_TEMPLATE_CHARS:,} characters"
            )
        self._source, environment = source, _Environment()
        _meter.set(_Meter())
        try:
            tree = _Metering().visit(environment.parse(source))
            self._template = environment.from_string(tree.set_environment(environment))
        except (jinja2.TemplateError, RecursionError, SyntaxError, ValueError) as error:
            raise TemplateFault(f"the model's chat template cannot be read: {error!s:.200}") from None

    @cached_property
    def variables(self) -> set[str]:
        """Those that it may take from outside."""
        _meter.set(_Meter())
        return meta.find_undeclared_variables(self._template.environment.parse(self._source))

    def run(self, variables: Mapping[str, Any]) -> str:
        _meter.set(_Meter())
        try:
            text = self._template.render(variables)
        except InputError:
            raise
        except (jinja2.exceptions.SecurityError, RecursionError, MemoryError):
            _too_much("does what a template may not")
        except Exception as error:  # the template's own, or whatever Python makes of what it tried
            # Only the template's own words are shown, since others may quote the conversation.
            told = str(error) if str(error) in self._source else f"it fails with {type(error).__name__}"
            raise InputError(f"the model's chat template does not take this conversation: {told:.200}") from None
        _allow(len(text))
        return text
