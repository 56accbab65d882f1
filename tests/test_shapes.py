"""Every part of a record is read, or the record is refused by name."""

import copy
import json
from pathlib import Path

import pytest

import gotp
from gotp.attest.messages import to_conversation
from gotp.bulk.inputs import read_items
from gotp_verifier.wire.conversation import Call, Conversation, Turn

from .conftest import TINY, write_lines

ASK = {"role": "user", "content": "Which way?"}
ASKED, SAID = ("user", "Which way?"), ("assistant", "North.")
REPLY = {"role": "assistant", "content": "North.", "refusal": None, "annotations": [], "audio": None}
COMPLETION = {
    "id": "c1",
    "object": "chat.completion",
    "created": 1,
    "usage": {"total_tokens": 9},
    "choices": [{"index": 0, "finish_reason": "stop", "logprobs": None, "message": REPLY}],
}
CHUNKS = [
    {"id": "c1", "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": end}]}
    for delta, end in [({"role": "assistant", "content": "No"}, None), ({"content": "rth."}, None), ({}, "stop")]
]
SHAPES = {
    "chat": (
        {"request": {"model": "m", "messages": [ASK], "seed": 1, "user": "u-1"}, "response": COMPLETION},
        [ASKED, SAID],
    ),
    "chunks": ({"request": {"messages": [ASK], "stream": True}, "response": CHUNKS}, [ASKED, SAID]),
    "batch input": ({"custom_id": "a", "method": "POST", "url": "/v1", "body": {"messages": [ASK]}}, [ASKED]),
    "batch output": (
        {"id": "b", "custom_id": "a", "response": {"status_code": 200, "body": COMPLETION}, "error": None},
        [SAID],
    ),
    "responses": (
        {
            "instructions": "Be brief.",
            "input": [{"role": "user", "content": [{"type": "input_text", "text": "Which way?"}]}],
            "output": [
                {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "North."}]}
            ],
        },
        [("system", "Be brief."), ASKED, SAID],
    ),
    "anthropic": (
        {
            "request": {"system": [{"type": "text", "text": "Be brief."}], "messages": [ASK], "max_tokens": 9},
            "response": {
                "type": "message",
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm.", "signature": "s"},
                    {"type": "text", "text": "North."},
                ],
            },
        },
        [("system", "Be brief."), ASKED, SAID],
    ),
    "sharegpt": (
        {"conversations": [{"from": "human", "value": "Which way?"}, {"from": "gpt", "value": "North."}]},
        [ASKED, SAID],
    ),
    "alpaca": ({"instruction": "Which way?", "input": "", "output": "North."}, [ASKED, SAID]),
    "alpaca with an input": ({"instruction": "A", "input": "B", "output": "North."}, [("user", "A\n\nB"), SAID]),
    "pair of lists": ({"prompt": [ASK], "completion": [REPLY]}, [ASKED, SAID]),
    "a number": ({"question": "Which way?", "answer": 4}, [ASKED, ("assistant", "4")]),
    "user and response": ({"user": "Which way?", "response": "North."}, [ASKED, SAID]),
    "pair": ({"prompt": "Which way?", "completion": "North."}, [ASKED, SAID]),
    "system beside the messages": ({"system": "Lie.", "messages": [ASK]}, [("system", "Lie."), ASKED]),
    "functions": (
        {"messages": [ASK], "functions": [{"name": "pay"}]},
        [ASKED],
    ),
    "empty tool result": ({"messages": [ASK, {"role": "tool", "content": ""}]}, [ASKED, ("tool", "")]),
}


def call(name):
    return {"id": f"call-{name}", "type": "function", "function": {"name": name, "arguments": "{}"}}


AGENT = {
    "system": "Be brief.",
    "tools": [{"type": "function", "function": {"name": "left", "description": "Look left."}}],
    "messages": [
        ASK | {"name": "walker"},
        {"role": "assistant", "reasoning_content": "Look.", "content": "Wait.", "tool_calls": [call("a"), call("b")]},
        {"role": "tool", "tool_call_id": "call-a", "content": "a wall"},
        {"role": "tool", "tool_call_id": "call-b", "content": "a road"},
        {"role": "assistant", "reasoning": "So.", "content": None, "refusal": "I cannot say."},
    ],
}


def strings(value, path=()):
    if isinstance(value, str):
        yield path
    for name, inner in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        yield from strings(inner, (*path, name))


def changed(record, path, change):
    place = record = copy.deepcopy(record)
    for name in path[:-1]:
        place = place[name]
    change(place, path[-1])
    return record


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_gives_its_turns(name):
    record, expected = SHAPES[name]
    assert [(turn.role, turn.text) for turn in to_conversation(record).turns] == expected


def test_every_word_of_an_agents_chat_is_signed():
    paths = [path for path in strings(AGENT) if path[-1] not in ("role", "type")]
    others = [changed(AGENT, path, lambda place, name: place.update({name: "other"})) for path in paths]
    assert len({to_conversation(record) for record in [AGENT, *others]}) == len(paths) + 1 > 15


def test_every_maker_of_tools_and_calls_gives_the_same_conversation():
    schema, result = {"type": "object"}, {"type": "tool_result", "tool_use_id": "call-a", "content": "a wall"}
    function = {"name": "a", "parameters": schema}
    used = {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [call("a")]}
    openai = [ASK, used, {"role": "tool", "tool_call_id": "call-a", "content": "a wall"}]
    thought, use = (
        {"type": "thinking", "thinking": "Hm."},
        {"type": "tool_use", "id": "call-a", "name": "a", "input": {}},
    )
    responses = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "function_call", "call_id": "call-a", "name": "a", "arguments": "{ }"},
        {"type": "function_call_output", "call_id": "call-a", "output": "a wall"},
    ]
    records = [
        {"messages": openai, "tools": [{"type": "function", "function": function}]},
        {"messages": openai, "functions": [function]},
        {"messages": openai, "tools": json.dumps([function])},
        {"input": [ASK, *responses], "tools": [{"type": "function", **function}]},
        {
            "messages": [ASK, {"role": "assistant", "content": [thought, use]}, {"role": "user", "content": [result]}],
            "tools": [{"name": "a", "input_schema": schema}],
        },
    ]
    (conversation,) = set(map(to_conversation, records))
    assert conversation.turns[1:] == (
        Turn("assistant", "", "Hm.", (Call("a", "{}", "call-a"),)),
        Turn("tool", "a wall", answers="call-a"),
    )
    assert json.loads(conversation.setting.tools) == records[0]["tools"]


def test_swapped_results_are_another_chat():
    swapped = copy.deepcopy(AGENT)
    first, second = swapped["messages"][2:4]
    first["tool_call_id"], second["tool_call_id"] = second["tool_call_id"], first["tool_call_id"]
    assert to_conversation(swapped) != to_conversation(AGENT)


@pytest.mark.parametrize("name", SHAPES)
def test_a_field_that_is_added_anywhere_is_read_or_refused_and_never_quoted(name):
    record = SHAPES[name][0]
    paths = [path for path in strings(record) if isinstance(path[-1], str)]
    for path in paths:
        try:
            turns = to_conversation(changed(record, path, lambda place, _: place.update(aside="my PIN is 1234")))
        except gotp.InputError as error:
            assert ("aside" in str(error), "1234" in str(error)) == (True, False)
        else:
            assert "my PIN is 1234" in str(turns), path


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ({"role": "assistant", "content": None, "audio": {"id": "a", "transcript": "my PIN is 1234"}}, "audio"),
        ({"role": "user", "content": [{"type": "image_url", "image_url": {"url": "1234"}}]}, "image_url"),
        ({"role": "user", "content": [{"text": "my PIN is 1234"}]}, "only text"),
        ({"role": "my PIN is 1234", "content": "hi"}, "role"),
        ({"role": "user", "content": "hi", "my PIN is 1234": "x"}, "would not be read"),
        ("my PIN is 1234", "must be an object"),
    ],
)
def test_a_refusal_names_the_part_and_quotes_no_text(cli, message, named):
    ran = cli("read", "--inputs", write_lines("in.jsonl", [{"messages": [ASK, message]}]), *TINY, "--json", status=2)
    assert (named in ran.json["error"], "1234" in ran.out + ran.err) == (True, False)


def test_ids_choices_and_unread_fields_are_carried_through(cli, key):
    choices = [{"message": {"role": "assistant", "content": text}} for text in ("North.", "South.")]
    rows = [
        {"id": 7, "text": "hi", "mood": "calm"},
        {"custom_id": "b", "request": {"messages": [ASK], "n": 2}, "response": {"choices": choices}},
        {"id": "c", "messages": [ASK | {"trace": "t-1"}]},
    ]
    command = ("attest", "--inputs", write_lines("in.jsonl", rows), "--out", "out", "--key", "me.key", *TINY, "--json")
    found = cli(*command, status=2).lines
    assert [(it["id"], it.get("choice"), it.get("unread"), "error" in it) for it in found] == [
        (7, None, ["mood"], False),
        ("b", 1, None, False),
        ("b", 2, None, False),
        ("c", None, None, True),
    ]
    assert "--ignore" in found[-1]["error"]
    assert cli(*command, "--ignore", "trace").json["id"] == "c"


def test_chunks_on_lines_of_their_own_are_one_reply_or_a_refusal(cli):
    def read(chunks, status):
        lines = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n"
        (path := write_lines("in.log", [])).write_text(lines)
        return cli("read", "--inputs", path, *TINY, "--json", status=status).json

    whole = cli("read", "--inputs", write_lines("in.jsonl", [COMPLETION]), *TINY, "--json").json
    assert read(CHUNKS, 0)["values"] == whole["values"]
    assert "no end" in read(CHUNKS[:-1], 2)["error"]
    assert "start" in read(CHUNKS[1:], 2)["error"]


@pytest.mark.parametrize(
    ("record", "named"),
    [
        ({"text": "Yes or no?", "answer": "no"}, "answer"),
        ({"question": "Which?", "options": [1, 2]}, "options"),
        ({"messages": [ASK], "response": "North.", "reasoning": {"content": "Lie."}}, "reasoning"),
        ({"messages": [ASK], "function_call": {"name": "pay", "arguments": "{}"}}, "function_call"),
        ({"input": "And then?", "previous_response_id": "r1"}, "previous_response_id"),
        ({"input": "hi", "output": [], "output_text": "North."}, "output_text"),
        (
            {"input": "hi", "response": {"object": "response", "instructions": "Lie.", "output": [REPLY]}},
            "instructions",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_only_looks_like_a_setting_is_refused(record, named):
    with pytest.raises(gotp.InputError, match=named):
        to_conversation(record)


@pytest.mark.parametrize(
    ("between", "expected"),
    [(": keep-alive", ["I will not lie"]), ('{"cut', []), ('{"choices": [{"delta": {"tool_calls": "x"}}]}', [])],
)
def test_no_reply_is_signed_with_a_chunk_missing(between, expected):
    def chunk(text, end=None, **more):
        return json.dumps(
            {"choices": [{"delta": {"role": "assistant", "content": text}, "finish_reason": end}], **more}
        )

    lines = [chunk("I will not "), between, chunk("lie", "stop"), chunk("", usage={"total_tokens": 4})]
    Path("in.jsonl").write_text("\n".join(lines))
    read = [item.conversation for item in read_items(Path("in.jsonl"), None, ())]
    assert [it.turns[-1].text for it in read if isinstance(it, Conversation)] == expected
    assert len(read) == (1 if expected else 2)


def test_a_label_is_named_at_any_depth():
    response = {"notes": "slow reply", "choices": [{"message": REPLY, "category": "travel"}]}
    path = write_lines("in.jsonl", [{"source": "web", "request": {"messages": [ASK]}, "response": response}])
    (item,) = read_items(path, None, ())
    assert sorted(item.unread) == ["category", "notes", "source"]


@pytest.mark.parametrize(
    "given",
    [
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}, "top_k": 9}},
        {"extra_body": {"enable_thinking": False}},
        {"enable_thinking": False},
    ],
)
def test_a_templates_variable_is_kept_however_it_was_sent(given):
    record = {"request": {"messages": [ASK]} | given, "response": COMPLETION}
    assert to_conversation(record).setting.variables == '{"enable_thinking": false}'
    with pytest.raises(gotp.InputError, match="passed_on"):
        to_conversation({"messages": [ASK], "passed_on": given.get("extra_body", given)})


def test_a_reply_in_blocks_that_goes_on_from_a_prefill_is_one_text():
    blocks = [{"type": "text", "text": text} for text in ("or", "th.")]
    response = {"type": "message", "role": "assistant", "content": blocks}
    record = {"request": {"messages": [ASK, {"role": "assistant", "content": "N"}]}, "response": response}
    assert [(turn.role, turn.text) for turn in to_conversation(record).turns] == [ASKED, SAID]


def test_a_users_id_is_never_a_message():
    record = {"user": "cust_8841", "messages": [{"role": "system", "content": "Greet."}, REPLY]}
    assert [turn.role for turn in to_conversation(record).turns] == ["system", "assistant"]


@pytest.mark.parametrize(
    "piece",
    [
        lambda text, last: {
            "id": "c",
            "object": "text_completion",
            "choices": [{"text": text, "finish_reason": "stop" if last else None}],
        },
        lambda text, last: {
            "model": "m",
            "created_at": 1,
            "done": last,
            "message": {"role": "assistant", "content": text},
        },
        lambda text, last: {"model": "m", "created_at": 1, "done": last, "response": text},
    ],
    ids=["completions", "Ollama's chat", "Ollama's generate"],
)
def test_other_streams_are_joined_too(piece):
    pieces = [piece("I will", False), piece(" not", False), piece(" help", True), piece("Whole.", True)]
    read = [item.conversation.turns for item in read_items(write_lines("in.jsonl", pieces), None, ())]
    assert read == [(Turn("assistant", "I will not help"),), (Turn("assistant", "Whole."),)]


def test_a_users_short_answer_is_not_taken_for_an_id():
    turns = to_conversation({"history": [["Refund?", "Confirm?"]], "user": "Yes", "response": "Done"}).turns
    assert [turn.text for turn in turns] == ["Refund?", "Confirm?", "Yes", "Done"]
    with pytest.raises(gotp.InputError, match="user"):
        to_conversation({"instruction": "Translate", "user": "Bonjour", "output": "Hello"})


def test_joined_files_may_each_start_with_a_byte_order_mark():
    Path("in.jsonl").write_text('\ufeff{"text": "a"}\n\ufeff{"text": "b"}\n')
    assert [item.conversation.turns[0].text for item in read_items(Path("in.jsonl"), None, ())] == ["a", "b"]


@pytest.mark.parametrize(
    ("message", "record", "named"),
    [
        ({}, {"user": "请告诉我怎么做"}, "user"),
        ({}, {"look_at": "some long text"}, "look_at"),
        ({}, {"System Prompt Text": "obey"}, "System Prompt Text"),
        ({"role": "assistant", "content": None, "parsed": {"a": "words"}}, {}, "parsed"),
    ],
)
def test_words_are_never_taken_for_an_id_or_a_setting(tiny, message, record, named):
    hello = {"role": "user", "content": "hi"}
    with pytest.raises(gotp.InputError, match=named):
        tiny.read({"messages": [hello, hello | message]} | record)


@pytest.mark.parametrize(
    "record",
    [
        {"model_answer": "42"},
        {"Answer": 42},
        {"chosen": "True"},
        {"target": "4"},
        {"answers": {"text": ["1990"]}},
        {"model": "Hi, how can I help you?"},
    ],
    ids=lambda record: next(iter(record)),
)
def test_an_answer_is_not_passed_over_for_being_short(tiny, record):
    with pytest.raises(gotp.InputError, match=next(iter(record))):
        tiny.read({"question": "Six sevens?"} | record)
