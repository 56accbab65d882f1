"""Whether a model's chats become the same tokens here as in `transformers`."""

import random
from collections.abc import Iterator
from typing import Any, NamedTuple

from gotp_verifier import InputError
from gotp_verifier.model.model_files import ModelFiles

_WORDS = (
    "the", "tide", "is", "high", "Thanks!", "17", "café", "e\u0301", "潮", "🌊", "a<b", "x[0]", '"so"', "{}", "\\n",
    "\n", "\n\n", "\t", "  ", "/no_think",
)  # fmt: skip


class SampleChat(NamedTuple):
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None
    variables: dict[str, Any]


def sample_chats(seed: int = 0) -> Iterator[SampleChat]:
    """Without end. They have system prompts, reasoning, tools, calls and results, and awkward white space."""
    chance = random.Random(seed)

    def maybe(share: float) -> bool:
        return chance.random() < share

    def text() -> str:
        return chance.choice(("", "", " ", "\n")) + " ".join(chance.choices(_WORDS, k=chance.randint(1, 6)))

    def said(role: str, **more: Any) -> dict[str, Any]:
        thought = {"reasoning_content": text()} if role == "assistant" and maybe(0.3) else {}
        return {"role": role, "content": text(), **thought, **more}

    def using_tools() -> list[dict[str, Any]]:
        # Mistral takes only ids of nine characters, and Llama only one call at a time.
        ids = [f"{chance.getrandbits(36):09x}" for _ in range(1 + maybe(0.3))]
        arguments = [{"port": text(), "days": chance.choice((1, 2.5, None, [True]))} for _ in ids]
        calls = [
            {"id": name, "type": "function", "function": {"name": "tide", "arguments": given}}
            for name, given in zip(ids, arguments)
        ]
        asking = said("assistant", tool_calls=calls) | ({"content": ""} if maybe(0.5) else {})
        return [asking, *(said("tool", tool_call_id=name) for name in chance.sample(ids, len(ids)))]

    while True:
        schema = {"type": "object", "properties": {"port": {"type": "string", "description": text()}}}
        tool = {"type": "function", "function": {"name": "tide", "description": text(), "parameters": schema}}
        tools, messages = [tool] if maybe(0.4) else None, [said("system")] if maybe(0.4) else []
        for _ in range(chance.randint(1, 3)):
            messages += [said("user"), *(using_tools() if tools and maybe(0.6) else ()), said("assistant")]
        variables = {"enable_thinking": maybe(0.5)} if maybe(0.5) else {}
        yield SampleChat(messages if maybe(0.1) else messages[:-1], tools, variables)


def compare_templates(files: ModelFiles, count: int = 100, seed: int = 0) -> dict[str, int]:
    """How many sample chats give the `same` tokens, are `refused` on both sides, or `differ`.

    That is with transformers reading tokenizer.json. `AutoTokenizer` may instead rebuild a tokenizer of the class that
    the model names, and leave out some of that file's rules. `rebuilt` counts the chats that it then splits otherwise.
    """
    import transformers

    loaders: tuple[Any, Any] = transformers.PreTrainedTokenizerFast, transformers.AutoTokenizer
    from_file, automatic = (loader.from_pretrained(files.folder) for loader in loaders)
    found, template = {"same": 0, "refused": 0, "differ": 0, "rebuilt": 0}, files.template
    for _, chat in zip(range(count), sample_chats(seed)):
        try:
            ours = template and template.prompt_tokens(*chat)
        except InputError:
            ours = None
        theirs = _stock_tokens(from_file, chat)
        found["differ" if ours != theirs else "same" if ours else "refused"] += 1
        found["rebuilt"] += _stock_tokens(automatic, chat) != theirs
    return found


def _stock_tokens(tokenizer: Any, chat: SampleChat) -> Any:
    try:
        return tokenizer.apply_chat_template(*chat[:2], add_generation_prompt=True, **chat.variables)["input_ids"]
    except Exception:  # a template may fail in any way
        return None
