"""What a request declares beside its messages: tools, and variables for the chat template."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gotp_verifier import InputError
from gotp_verifier.wire.conversation import Setting, json_text

from .fields import Fields

# Servers take these beside the messages. With the last, the reply goes on from the request's last message.
CONTINUES = "continue_final_message"
_SWITCHES = ("enable_thinking", "thinking", "think", CONTINUES)


def take_declared(request: Fields) -> dict[str, Any]:
    """The template's variables, with any `tools` among them."""
    declared = dict(request.take("chat_template_kwargs", Mapping) or {})
    declared |= {name: request.take(name) for name in _SWITCHES if isinstance(request.peek(name), bool)}
    # OpenAI's client adds these to the request's own fields.
    if isinstance(request.peek("extra_body"), Mapping):
        declared |= take_declared(extra := request.inner(request.take("extra_body"), "extra_body"))
        extra.finish_record()
    schema = request.take("response_format", Mapping) or request.taken.get("text", {}).get("format")
    if isinstance(schema, Mapping) and schema.keys() - {"type"}:
        declared["response_format"] = schema
    if documents := request.take("documents", list):
        declared["documents"] = documents
    listed = (
        parsed(tools) for tools in (declared.pop("tools", None), request.take("tools"), request.take("functions"))
    )
    tools = [
        _as_openai_has_it(tool)
        for some in listed
        if some
        for tool in (some if isinstance(some, list | tuple) else [some])
    ]
    return declared | ({"tools": tools} if tools else {})


def _as_openai_has_it(tool: Any) -> Any:
    """Templates expect that shape. Anthropic's, the Responses API's and the older `functions` are flat."""
    if not (isinstance(tool, Mapping) and "name" in tool and tool.get("type") in (None, "function", "custom")):
        return tool
    named = {"parameters" if name == "input_schema" else name: value for name, value in tool.items()}
    return {
        "type": "function",
        "function": {name: named[name] for name in named if name not in ("type", "cache_control")},
    }


def parsed(value: Any) -> Any:
    """A text that holds a JSON object or array is that value, as it is to a server."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            json_text(found := json.loads(value))
            return found
    return value


def as_json(value: Any) -> str:
    try:
        return json_text(json.loads(json_text(value)))
    except (TypeError, ValueError, RecursionError):
        raise InputError(
            "tools, their arguments and variables must be plain JSON values, not too deeply nested"
        ) from None


def as_setting(declared: dict[str, Any]) -> Setting:
    tools, variables = (
        declared.get("tools"),
        {name: value for name, value in declared.items() if name not in ("tools", CONTINUES)},
    )
    return Setting(as_json(tools) if tools else "", as_json(variables) if variables else "")
