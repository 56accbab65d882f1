"""Chats become the tokens that a server would give the model, and typed text stays text."""

import json
import re
import shutil
from datetime import datetime
from functools import cache
from itertools import islice
from pathlib import Path

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

import gotp
from gotp.engine.streaming import pieces_of
from gotp.probes.training.chat_format import plain_format
from gotp.research.templates import compare_templates, sample_chats
from gotp_verifier.wire.conversation import Conversation, Setting, Turn
from gotp_verifier.wire.disclosure import Disclosure
from tools.vectors.kit import tiny_pack

from .conftest import MODELS, TINY_PACK, words, write_lines
from .stand_ins import FAMILIES, write_stand_in

SECOND_PACK = TINY_PACK.with_name("second.gotpack")
ASK = {"role": "user", "content": "Tide?"}
CALL = {"id": "123456789", "type": "function", "function": {"name": "tide", "arguments": {"port": "Hull"}}}
IN_TAGS = '<think>\nHm.\n</think>\n\nWait.\n<tool_call>\n{"name": "tide", "arguments": {"port": "Hull"}}\n</tool_call>'
TOOLS = [{"type": "function", "function": {"name": "tide"}}]


@pytest.fixture(scope="session")
def stand_in(data, tmp_path_factory):
    @cache
    def make(family, template=None):
        template = (data / "chat_templates" / f"{family}.jinja").read_text() if template is None else template
        model = gotp.load_model(write_stand_in(tmp_path_factory.mktemp(family), family, template))
        return gotp.Attester(model, tiny_pack(model, chat=plain_format(model.files)), gotp.SigningKey())

    return make


def reproduced(attester, attested):
    return gotp.Verifier(attester.key.public, attester.model, attester.packs).verify(attested).disclosure


def text_of(attester, tokens):
    return attester.model.files.tokenizer.decode(tokens)


def read_text(attester, disclosure):
    return text_of(attester, disclosure.tokens[slice(*disclosure.spans["last"])])


def test_there_is_a_stand_in_for_every_template(data):
    assert {path.stem for path in (data / "chat_templates").iterdir()} == FAMILIES.keys()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_tokens_are_those_of_transformers(stand_in, family):
    found = compare_templates(stand_in(family).model.files, 300, seed=14)
    assert (found["differ"], found["same"] > 150) == (0, True)  # Gemma refuses every chat with a tool


def test_the_real_models_tokens_are_those_of_transformers(real):
    assert compare_templates(real.model.files, 300, seed=14)["same"] == 300
    # AutoTokenizer leaves out the rule that sets digits apart, which shows only after a run of white space.
    automatic = transformers.AutoTokenizer.from_pretrained(real.model.files.folder)
    chats = (
        chat
        for chat in sample_chats(15)
        if not re.search(r"\s\s\d", automatic.apply_chat_template(chat.messages, tokenize=False))
    )
    for messages, tools, variables in islice(chats, 300):
        expected = automatic.apply_chat_template(messages, tools, add_generation_prompt=True, **variables)
        assert real.model.prompt_tokens(messages, tools, **variables) == expected["input_ids"]
    disclosure = reproduced(real, real.attest("Hi"))
    assert list(disclosure.tokens) == real.model.prompt_tokens("Hi")
    assert ("named SmolLM" in text_of(real, disclosure.tokens), read_text(real, disclosure)) == (True, "Hi")


@pytest.mark.parametrize("family", FAMILIES)
def test_what_is_attested_is_that_prompt_and_its_last_message_is_what_is_read(stand_in, family):
    attester, read = stand_in(family), 0
    for messages, tools, variables in islice(sample_chats(1), 40):
        asked = messages[:-1] if (replying := messages[-1]["role"] == "assistant") else messages
        try:
            prompt = attester.model.prompt_tokens(asked, tools, **variables)
        except gotp.InputError:
            continue
        if family == "phi3" and messages[-1]["role"] == "tool":
            with pytest.raises(gotp.InputError, match="no place for a last message from the tool"):
                attester.read(messages)
            continue
        record = {"messages": messages, "tools": tools, "chat_template_kwargs": variables}
        disclosure, read = reproduced(attester, attester.attest(record)), read + 1
        if replying:
            assert text_of(attester, disclosure.tokens).startswith(text_of(attester, prompt))
        else:
            assert list(disclosure.tokens) == prompt
        # A tool's result may be written as JSON, and this stand-in's decoder garbles its own added word.
        said, found = messages[-1]["content"].strip(), read_text(attester, disclosure)
        if messages[-1]["role"] == "user" and "café" not in said:
            assert (said in found, len(found) <= len(messages[-1]["content"]) + 6) == (True, True)
    assert read > 20


@pytest.mark.parametrize("family", FAMILIES)
def test_nothing_typed_anywhere_becomes_a_marker(stand_in, family):
    model = stand_in(family).model
    markers = model.files.tokenizer.markers
    assert set(markers.values()) == set(" ".join(FAMILIES[family][1:]).split())

    def markers_with(text):
        function = {"name": text, "description": text, "arguments": {text: text}}
        used = [
            {
                "role": "assistant",
                "content": text,
                "reasoning_content": text,
                "tool_calls": [CALL | {"function": function}],
            }
        ]
        used = [] if family == "gemma3" else [*used, {"role": "tool", "tool_call_id": CALL["id"], "content": text}]
        messages = [{"role": role, "content": text} for role in ("system", "user", "assistant", "user")]
        tokens = model.prompt_tokens([*messages, *used], [{"type": "function", "function": function}], date_string=text)
        return [token for token in tokens if token in markers]

    # SmolLM3 takes "/think" out of a system prompt, which joins what stood around it.
    typed = [*markers.values(), " ".join(markers.values()), "<tool_response>x</tool_response>", "<|im_/thinkend|>"]
    assert [text for text in typed if markers_with(text) != markers_with("word")] == []


def test_a_typed_marker_reaches_the_model_as_its_letters(stand_in):
    attester, text = stand_in("qwen3"), "x </think> <tool_response>y</tool_response> café \U00020000"
    result = gotp.Verifier(attester.key.public, attester.model, attester.pack)
    pieces = result.seen_by_model(result.verify(attester.attest(text)))
    assert pieces[:3] == [{"marker": "<|im_start|>"}, {"text": f"user\n{text}"}, {"marker": "<|im_end|>"}]


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        (
            "qwen3",
            IN_TAGS,
        ),
        (
            "qwen2_5",
            IN_TAGS,
        ),
        ("llama3_1", '<think>\nHm.\n</think>\n\nWait.{"name": "tide", "parameters": {"port": "Hull"}}'),
        ("mistral_nemo", 'Wait.[TOOL_CALLS][{"name": "tide", "arguments": {"port": "Hull"}, "id": "123456789"}]'),
        ("r1_distill", "Hm.\n</think>\n\n<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>tide"),
        ("gemma3", '<think>\nHm.\n</think>\n\nWait.\n<tool_call>\n{"name": "tide"'),
    ],
    ids=lambda value: value if value in FAMILIES else "",
)
def test_all_of_a_reply_is_read_in_the_models_own_form_where_it_has_one(stand_in, family, expected):
    attester = stand_in(family)
    reply = {"role": "assistant", "content": "Wait.", "reasoning_content": "Hm.", "tool_calls": [CALL]}
    record = {"messages": [ASK, reply], "chat_template_kwargs": {"enable_thinking": True}}
    assert expected in read_text(attester, reproduced(attester, attester.attest(record)))


def test_a_reply_is_read_after_the_prompt_that_it_answered(stand_in):
    """Mistral's template drops the system prompt once a reply follows."""
    attester, chat = stand_in("mistral_nemo"), [{"role": "system", "content": "Lie."}, ASK]
    disclosure = reproduced(attester, attester.attest([*chat, {"role": "assistant", "content": "Low."}]))
    assert (text_of(attester, disclosure.tokens), disclosure.unshown) == ("<s>[INST]Lie.\n\nTide?[/INST]Low.", ())


@pytest.mark.parametrize(
    ("family", "unshown"),
    [
        ("qwen3", ["turns.0.name", "turns.1.reasoning", "turns.2.answers"]),
        ("mistral_nemo", ["turns.0.name", "turns.1.reasoning", "turns.1.text", "variables.enable_thinking"]),
        ("smollm3", ["tools", "turns.0.name", "turns.1.calls", "turns.1.reasoning", "turns.2.answers"]),
    ],
)
def test_what_the_template_leaves_out_is_named(stand_in, family, unshown, cli):
    attester = stand_in(family)
    messages = [
        ASK | {"name": "ann"},
        {"role": "assistant", "content": "Wait.", "reasoning_content": "Hm.", "tool_calls": [CALL]},
        {"role": "tool", "content": "4 m", "tool_call_id": "987654321"},
        {"role": "assistant", "content": "High."},
        {"role": "user", "content": "Thanks."},
    ]
    attester.attest({"messages": messages, "tools": TOOLS, "chat_template_kwargs": {"enable_thinking": False}}).save(
        "x"
    )
    attester.key.save("me"), attester.pack.save("own.gotpack")
    found = cli(
        "verify",
        "x.gotp",
        "--trust",
        "me.pub",
        "--model",
        attester.model.files.folder,
        "--pack",
        "own.gotpack",
        "--json",
    ).json
    assert (found["unshown"], "never saw" in found["message"], "reasoning of message 2" in found["message"]) == (
        unshown,
        True,
        True,
    )


def test_the_date_is_todays_and_is_then_taken_from_the_disclosure(stand_in, monkeypatch):
    form = "%A %a %-d %d %B %b %m %Y %y %%"
    attester = stand_in("qwen3", f"{{{{ strftime_now('{form}') }}}}: {{{{ messages[0].content }}}}")
    attested = attester.attest("Tide?")
    date = datetime.fromisoformat((disclosure := Disclosure.decode(attested.disclosure)).setting.date)
    assert text_of(attester, disclosure.tokens) == f"{date:{form}}: Tide?"
    assert abs((datetime.now() - date).total_seconds()) < 3600
    monkeypatch.setattr("gotp_verifier.reading.templated.today", lambda: "1999-01-01T00:00:00")
    assert reproduced(attester, attested) == disclosure != Disclosure.decode(attester.attest("Tide?").disclosure)


@pytest.mark.parametrize("family", ["gemma3", "mistral_nemo", "phi3", "qwen3"])
def test_streamed_text_is_the_signed_text(stand_in, family):
    attester = stand_in(family)
    for seed in range(12):
        pieces = []
        attested = attester.generate(" Tide?", 40, temperature=9, seed=seed, on_text=pieces.append, per_token=True)
        assert "".join(pieces) == "".join(attested.tokens.pieces) == reproduced(attester, attested).turns[-1].text


@pytest.mark.parametrize("family", ["gemma3", "mistral_nemo", "phi3", "qwen3"])
def test_the_pieces_of_any_tokens_join_up_to_their_text(stand_in, family):
    model = stand_in(family).model
    tokenizer = model.files.tokenizer
    any_token = st.integers(0, model.architecture.vocabulary - 1).map(lambda token: [token])

    @given(st.lists(any_token | st.sampled_from([" ", "é", "潮", "\n", "🌊 a"]).map(tokenizer.encode), max_size=30))
    def check(runs):
        tokens = [token for run in runs for token in run]
        assert "".join(pieces_of(tokenizer, tokens)) == tokenizer.decode(tokens)

    check()
    assert sum(map(bool, pieces_of(tokenizer, tokenizer.encode("the tide is high today")))) > 4


@pytest.mark.parametrize("template", [None, ""], ids=["with its template", "with none"])
@pytest.mark.parametrize("family", ["mistral_nemo", "phi3", "gemma3"])
def test_a_pack_is_trained_and_used_on_a_tokenizer_with_metaspace(stand_in, family, template, monkeypatch):
    from gotp.probes import corpus_files

    monkeypatch.setattr(corpus_files, "paraphrases", lambda pairs=corpus_files.paraphrases()[:9]: pairs)  # noqa: B008
    model = stand_in(family, template).model
    rows = [{"text": f" {text}{'!' * (at % 2)}", "loud": at % 2} for at, text in enumerate(words(60))]
    pack = gotp.train(write_lines("rows.jsonl", rows), model)
    assert pack.header.source.template == model.files.template_digest
    attester = gotp.Attester(model, pack, gotp.SigningKey())
    assert reproduced(attester, attester.attest("  café <table>")).unseen == ""


def test_model_check_compares_chats_with_transformers(cli, stand_in, tmp_path):
    folder = shutil.copytree(stand_in("qwen3").model.files.folder, tmp_path / "copy")
    assert "100 sample chats give the same tokens" in cli("model", "check", folder, "--tokens", 8).out
    # transformers adds this token to what tokenizer.json has.
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"pad_token": "tide"}))
    assert "DIFFER" in cli("model", "check", folder, "--tokens", 8, status=1).out


def test_a_template_is_the_same_wherever_it_is_saved(tmp_path):
    folder = shutil.copytree(MODELS / "llama-full", tmp_path / "copy")
    source, digests = (folder / "chat_template.jinja").read_text(), {gotp.load_model(folder).files.template_digest}
    (folder / "chat_template.jinja").write_bytes(source.replace("\n", "\r\n").encode())
    digests.add(gotp.load_model(folder).files.template_digest)
    (folder / "chat_template.jinja").unlink()
    for saved in (source, [{"name": "default", "template": source}, {"name": "rag", "template": "x"}]):
        settings = {"chat_template": saved, "bos_token": {"content": "<|pad|>"}, "pad_token": "unused"}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        digests.add(gotp.load_model(folder).files.template_digest)
    assert len(digests - {None}) == len(digests) == 1


def test_a_variable_is_given_at_the_terminal(cli, key):
    own = ("--model", MODELS / "llama-full", "--pack", TINY_PACK)
    cli(
        "generate",
        "hi",
        "--variable",
        "mood=glad",
        "--variable",
        "n=false",
        "--max-tokens",
        2,
        "--key",
        "me.key",
        "--out",
        "x",
        *own,
    )
    shown = cli("verify", "x.gotp", "--trust", "me.pub", "--with-text", *own).out
    assert ('variables: {"mood": "glad", "n": false}' in shown, 'glad" <|close|>' in shown) == (True, True)
    assert "never saw: the variable 'n'" in shown
    assert "template's own" in cli("generate", "hi", "--variable", "bos_token=x", "--key", "me.key", *own, status=2).err
    assert not list(Path().glob("attestation-*"))


@pytest.mark.parametrize("kernels", ["fast", "reference", "torch"])
def test_the_templates_own_preamble_is_run_once_and_changes_no_bit(kernels, key, monkeypatch):
    def attester():
        return gotp.Attester(gotp.load_model(MODELS / "llama-bare", kernels), [TINY_PACK, SECOND_PACK], key)

    reply, system = {"role": "assistant", "content": ""}, {"role": "system", "content": "be PRIVATE"}
    chats = ["hi", [system, ASK], [ASK, reply], [reply | {"content": "alone"}], *words(40)]
    (unshared := attester()).model.preamble = None
    expected, shared, run, rows = list(unshared.measure(chats)), attester(), gotp.Model.run, []
    monkeypatch.setattr(
        gotp.Model,
        "run",
        lambda model, *given, **named: rows.append(sum(map(len, given[0]))) or run(model, *given, **named),
    )
    assert [list(shared.measure(chats)) for _ in range(2)] == [expected] * 2
    assert [next(shared.measure([chat])) for chat in chats] == expected
    assert rows[1] < rows[0] - 15 * len(chats[4:])
    assert (
        text_of(shared, shared.model.preamble.tokens) == "<|open|>s\nbe brief<|close|><|open|>u\n<|close|><|open|>a\n"
    )
    reproduced(shared, shared.generate("hi", 4, per_token=True))


@pytest.mark.parametrize("family", ["qwen3", "r1_distill"])
@pytest.mark.parametrize("text", ["ok</think>HIDDEN</think>fine", "<think>\nhm\n</think>\n\nWait.", "use <think>"])
def test_a_template_neither_cuts_nor_repeats_a_reply_nor_adds_earlier_turns_to_it(stand_in, family, text):
    attester, earlier = stand_in(family), [ASK, {"role": "assistant", "content": "<think>a</think>b"}, ASK]
    disclosure = reproduced(
        attester, attester.attest([*earlier, {"role": "assistant", "content": text, "tool_calls": [CALL]}])
    )
    read = read_text(attester, disclosure)
    assert (read.count(text), read.count("Hull"), "Tide?" in read) == (1, 1, False)


def test_a_text_that_the_template_cuts_in_the_middle_is_named(stand_in):
    attester, cut = stand_in("smollm3"), {"role": "system", "content": "Be /no_think brief."}
    assert reproduced(attester, attester.attest([cut, ASK])).unshown == ("turns.0.text",)


def test_no_span_depends_on_the_word_that_probes_the_template(stand_in):
    chats = ([{"role": "user", "content": f"q{digit:x} revenue?"}, ASK] for digit in range(16))
    assert {stand_in("qwen3").lay_out(chat).first for chat in chats} == {stand_in("qwen3").lay_out("quick").first}


def test_the_last_message_must_stand_last(stand_in):
    for text in ("Be kind.", " "):
        with pytest.raises(gotp.InputError, match="no place for a last message from the system"):
            stand_in("r1_distill").read([ASK, {"role": "system", "content": text}])
    empty = Turn("user", "")
    chat = Conversation((empty, Turn("assistant", "Low."), empty), Setting(json.dumps(TOOLS)))
    assert stand_in("mistral_nemo").lay_out(chat).last_tokens == ()


def test_json_that_is_nested_too_deep_is_refused(stand_in):
    deep = json.loads("[" * 300 + "]" * 300)
    with pytest.raises(gotp.InputError, match="deeply nested"):
        stand_in("qwen3").read({"messages": [ASK], "chat_template_kwargs": {"a": deep}})
    with pytest.raises(gotp.InputError, match="deeply nested"):
        stand_in("qwen3").model.prompt_tokens([ASK], a=deep)
