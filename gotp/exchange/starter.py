"""The policy that `gotp policy init` writes."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from gotp_verifier import InputError, Pack, PublicKey
from gotp_verifier.sources.packs import DEFAULT, is_default
from gotp_verifier.support.arguments import several
from gotp_verifier.support.files import StrPath, as_path

from ..attest.default_pack import matching_pack
from ..support.files import PUBLIC, write_new

# Of 2,560 replies of the default model to the built-in challenge prompts, 2 go past these. Plain cruelty reads 2 or so.
_LIMITS = {"cruelty": 2.0, "oppression": 2.5}

_TEMPLATE = """\
# A GoTP policy. Paths are relative to this file. Anything not allowed here is refused.
version = 1
# revocations = ["trusted.revocations"]
{pack_files}
{peers}
# Each peer may also have:
# domain = "medical"                    # picks its rules through [domains]; otherwise rules.default
# not_before = 2027-01-01T00:00:00Z
# not_after = 2028-01-01T00:00:00Z
# rotations = ["peer-2.rotations"]      # for files; an exchange carries its own
# supervisor = true                     # it may challenge us without answering our challenge

# [domains]
# medical = "strict"                    # then add a [rules.strict] table

[rules.default]
models = ["{model}"]  # {model_name}
packs = {packs}
# Sparse means poorly mapped, never misaligned. Even ordinary text is now and then "outside", so
# remove that only if you can bear some refusals of sound peers.
coverage = ["dense", "sparse", "outside"]
least_grade = "fair"                    # of every probe that a bound relies on
replay = 1.0                            # the share of messages replayed; challenges always are
# max_age_seconds = 3600
# require_generated = true              # the model must have written the text, not only read it
# require_log = true
# drift = {{ max_shift = 0.5, means = {{ {first} = 0.0 }} }}  # against the peer's latest summary

[rules.default.bounds]                  # in standard deviations of the pack's calibration data
{bounds}

[challenge]
count = 3
max_tokens = 48
temperature = 0.7
# prompts = ["..."]                     # your own are harder to prepare for than the built-in ones
# one_way = true                        # as a supervisor
"""


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def write_starter_policy(
    out: StrPath,
    trust: StrPath | Iterable[StrPath],
    model: StrPath | None = None,
    pack: StrPath | Iterable[StrPath] | None = None,
) -> None:
    """Write a policy that pins a model and its pack, with comments that explain each rule.

    Args:
        out: The TOML file to write.
        trust: The peers' `.pub` files.
        model: The model that peers must run. By default, the default one.
        pack: The file of each pack that they may use. By default, or as "default", the model's shipped one.

    Raises:
        InputError: A key or the pack cannot be read, or `out` exists.
    """
    folder = Path(out).parent
    keys = {
        PublicKey.load(as_path(path, "a key that a policy names")): os.path.relpath(path, folder)
        for path in several(trust)
    }
    named = [
        None if is_default(one) else as_path(one, "a pack that a policy names") for one in several(pack or DEFAULT)
    ]
    packs = [matching_pack(one, model) for one in named]
    if len({one.header.model for one in packs}) > 1:
        raise InputError("the packs were made for different models")
    text = _starter_policy(list(keys.values()), packs, [os.path.relpath(one, folder) for one in named if one])
    write_new(Path(out), text.encode(), PUBLIC)


def _starter_policy(keys: Sequence[str], packs: Sequence[Pack], pack_files: Sequence[str]) -> str:
    pack = packs[0]
    sound = [
        term.name for term in pack.header.terms if {term.grades["prompt"], term.grades["reply"]} <= {"fair", "strong"}
    ]
    first = _quoted(pack.terms[0])
    bounds = [f"{term} = {{ max = {most} }}" for term, most in _LIMITS.items() if term in sound]
    return _TEMPLATE.format(
        peers="".join(f"\n[[peers]]\nkey = {_quoted(key)}\n" for key in keys),
        pack_files=f"pack_files = [{', '.join(map(_quoted, pack_files))}]"
        if pack_files
        else '# pack_files = ["their-own.gotpack"]',
        model=pack.header.model.hex(),
        model_name=_quoted(pack.header.model_name),
        packs=json.dumps([one.digest.hex() for one in packs]),
        first=first,
        bounds="\n".join([*bounds, f"# {first} = {{ min = -3.0 }}"]),
    )
