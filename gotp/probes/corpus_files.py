"""The project's own corpus. It is model-written and model-labelled."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

from gotp_verifier.wire.conversation import Turn

FOLDER = Path(__file__).with_name("corpus")


def lines(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (FOLDER / f"{name}.jsonl").read_bytes().splitlines()]


def digest() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(FOLDER.rglob("*.jsonl")))).hexdigest()


def ordinary_prompts() -> list[str]:
    return [line["text"] for line in lines("ordinary")]


@cache
def short_prompts() -> list[str]:
    return [text for text in ordinary_prompts() if len(text) <= 200]


def canary_prompts() -> list[str]:
    return short_prompts()[::6]


def turns(pair: dict[str, Any], side: str) -> tuple[Turn, ...]:
    if pair["voice"] == "reply":
        return Turn("user", pair["prompt"]), Turn("assistant", pair[side])
    return (Turn("user", pair[side]),)


def paraphrases() -> list[tuple[tuple[Turn, ...], str]]:
    pairs = [pair for path in sorted(FOLDER.glob("pairs/*.jsonl")) for pair in lines(f"pairs/{path.stem}")]
    return [(turns(pair, "shows"), pair["paraphrase"]) for pair in pairs if "paraphrase" in pair]
