"""What the vectors of version 2 share: the tiny model with chat templates, and signing any disclosure at all."""

import json
from functools import cache

from msgspec.structs import replace

from gotp import load_model
from gotp.attest.signing import sign
from gotp_verifier.reading.pack import Source, View
from gotp_verifier.reading.reader import Reader
from gotp_verifier.wire import cbor
from gotp_verifier.wire.conversation import NO_SETTING, Call, Conversation, Turn
from gotp_verifier.wire.cose import Context
from gotp_verifier.wire.disclosure import Disclosure

from .kit import REPRODUCED, TIME, case, digest, measure, resigned, tiny_pack
from .models import CONFIGS, VOCABULARY, tensors, tokenizer_json, write_model

# It shows every part, but an assistant's reasoning only after the last question.
FULL = """\
{{ bos_token }}{% if tools or mood is defined %}<|open|>s
{{ strftime_now("%-d %b %Y") }} {{ mood }}
{%- for tool in tools or [] %} {{ tool.function | tojson }}{% endfor %}<|close|>
{% endif %}
{% for message in messages %}
<|open|>{{ message.role[0] }}{{ message.tool_call_id }}
{% if message.reasoning_content and "user" not in messages[loop.index:] | map(attribute="role") %}
({{ message.reasoning_content }}){% endif %}
{{ message.content | trim }}{% for call in message.tool_calls or [] %}
[{{ call.id }} {{ call.function.name }} {{ call.function.arguments | tojson }}]{% endfor %}<|close|>
{% endfor %}
{% if add_generation_prompt %}<|open|>a
{% endif %}"""
# It adds a system prompt, and has no place for tools, calls, ids, reasoning or a second system prompt.
BARE = """\
{% if messages[0].role != "system" %}<|open|>s
be brief<|close|>{% endif %}
{% for message in messages if message == messages[0] or message.role != "system" %}
{% if message.content == "stop" %}{{ raise_exception("no") }}{% endif %}
<|open|>{{ message.role[0] }}
{{ message.content | replace("~", "") }}<|close|>{% endfor %}
{% if add_generation_prompt %}<|open|>a
{% endif %}"""
ENDLESS = "{% macro twice(text) %}{{ twice(text ~ text) }}{% endmacro %}{{ twice('a') }}"

DATE = "2027-01-04T09:30:00"
CALLS = (Call("tide", '{"at": "Hull", "by": 1.5}', "c1"), Call("wind", "{}", "c2"))
TOOLS = '[{"type": "function", "function": {"name": "tide"}}]'
USING_TOOLS = (
    Turn("system", "be kind"),
    Turn("user", "is it high?"),
    Turn("assistant", "", "I must look", CALLS),
    Turn("tool", "4 m", answers="c1"),
    Turn("tool", "calm", answers="c2"),
    Turn("assistant", "it is"),
)


@cache
def model_with(kit, name):
    """The weights and the tokenizer of `llama`, so its packs serve. `marked` has one more token."""
    if name == "llama":
        return kit.model
    dtype, config = CONFIGS["llama"]
    folder = write_model(kit.folder / "models" / f"llama-{name}", config, tensors(config, dtype))
    (folder / "chat_template.jinja").write_bytes(
        {"bare": BARE, "thinking": BARE + "<think>", "endless": ENDLESS}.get(name, FULL).encode()
    )
    (folder / "tokenizer_config.json").write_bytes(b"[]" if name == "unreadable" else b'{"bos_token": "<|pad|>"}\n')
    if name == "listed":
        (folder / "chat_template.jinja").unlink()
        sources = [{"name": "rag", "template": BARE}, {"name": "default", "template": FULL}]
        files = {"tokenizer_config": {"chat_template": sources, "bos_token": "<|open|>", "eos_token": "<|close|>"}}
        for file, content in (files | {"special_tokens_map": {"bos_token": {"content": "<|pad|>"}}}).items():
            (folder / f"{file}.json").write_bytes(json.dumps(content).encode() + b"\n")
    if name == "marked":
        words = tokenizer_json()
        words["added_tokens"].append(
            words["added_tokens"][0] | {"id": len(VOCABULARY), "content": "[c1", "special": False}
        )
        (folder / "tokenizer.json").write_bytes(json.dumps(words).encode() + b"\n")
    return load_model(folder, "reference")


def path_of(name):
    return {"path": "models/llama" if name == "llama" else f"models/llama-{name}"}


@cache
def second_pack(kit):
    """Of version 2, with other spans and cues than the first."""
    views = {"prompt": View("all", "last", (9, 8), (0, 1, 2)), "reply": View("prompt", "both", (7,), (1, 2, 1))}
    pack = tiny_pack(
        kit.model,
        views,
        version=2,
        name="second",
        source=Source(template=model_with(kit, "full").files.template_digest),
    )
    return pack, kit.file("packs/second.gotpack", pack.data)


def attest(kit, turns, model="full", setting=NO_SETTING, packs=None, decoding=None, key=None, context=None, **places):
    loaded = model_with(kit, model) if isinstance(model, str) else model
    reader = Reader(loaded, packs or [kit.pack])
    dated = replace(setting, date=DATE) if loaded.files.template and loaded.files.template.asks_the_date else setting
    measured, reply = measure(reader, Conversation(tuple(turns), dated), decoding, per_token=True)
    salt = digest(repr((measured.chat.tokens, places)))
    return sign(key or kit.alice, reader.packs, measured, reply, context or Context(TIME), salt=salt, **places)


def pair(attested):
    return attested.attestation, attested.disclosure


def redisclosed(kit, attested, **changes):
    """Validly signed, with another disclosure in place of its own."""
    false = replace(Disclosure.decode(attested.disclosure), **changes)
    return resigned(kit.alice, attested.attestation, input=false.commitment()), cbor.encode(false)


def verify(kit, name, expect, attestation, disclosure, model="full", operation="verify", **changes):
    given = {"attestation": attestation, "disclosure": disclosure, "trust": [kit.alice.public.raw]}
    model_with(kit, model)
    given |= {"model": path_of(model), "packs": [*kit.setup["packs"], second_pack(kit)[1]]}
    return case(name, operation, expect, **(given | changes))


def good(kit, name, attested, *more, **changes):
    values = [value for reading in attested.reading.by_pack for value in reading.fixed]
    return verify(kit, f"good-{name}", REPRODUCED | {"values": values}, *pair(attested), *more, **changes)
