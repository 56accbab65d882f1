"""Reading a policy from TOML. Paths in it are relative to the file."""

import json
import math
import time
import tomllib
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from ..reading.pack import Pack
from ..support import limits
from ..support.errors import InputError
from ..support.files import StrPath, read_bounded
from ..trust.keyring import Trusted
from ..trust.policy import Asking, Policy, Rules
from ..wire.keys import PublicKey
from .key_files import load_keyring

SCHEMA = Path(__file__).with_name("policy.schema.json")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a number that a rule can be compared with")
    return number


def _time(text: str) -> int:
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        raise ValueError(f"{text} needs an offset, as in 2027-01-01T00:00:00Z")
    return int(moment.timestamp())


def _validated(text: str) -> Any:
    import jsonschema

    settings = json.loads(json.dumps(tomllib.loads(text, parse_float=_finite), default=str))
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_bytes()))
    if error := jsonschema.exceptions.best_match(validator.iter_errors(settings)):
        raise ValueError(f"at {error.json_path.removeprefix('$.')}: {error.message}")
    return settings


def load_policy(path: StrPath, now: int | None = None) -> Policy:
    """Read a policy (spec/exchange.md), with the keys, lists and packs that it names.

    Args:
        path: A TOML file. Paths in it are relative to its folder.
        now: The time in seconds since 1970, for the expiry of revocation lists. By default, the clock's.

    Returns:
        The policy.

    Raises:
        InputError: A file cannot be read, or a setting is unknown or wrong.
        Unchecked: A revocation list has expired.
    """
    folder, now = Path(path).parent, int(time.time()) if now is None else now
    try:
        settings = _validated(read_bounded(path, limits.MAX_CONFIG_BYTES).decode("utf-8-sig"))
        named, domains = msgspec.convert(settings["rules"], dict[str, Rules]), settings.get("domains", {})
        keys, rules, supervisors = [], {}, set()
        for peer in settings["peers"]:
            key = PublicKey.load(folder / peer["key"])
            if (name := domains.get(peer["domain"]) if "domain" in peer else "default") not in named:
                raise ValueError(f"{peer['key']} has no rules: its domain must name a [rules.*] table in [domains]")
            if key.id in rules:
                raise ValueError(f"{peer['key']} is listed twice")
            period: dict[str, Any] = {edge: _time(peer[edge]) for edge in ("not_before", "not_after") if edge in peer}
            keys.append(Trusted(key, **period))
            rules[key.id] = named[name]
            supervisors |= {key.id} if peer.get("supervisor") else set()
        asking = msgspec.convert(settings.get("challenge", {}), Asking)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    rotations = [folder / name for peer in settings["peers"] for name in peer.get("rotations", ())]
    keyring = load_keyring(keys, rotations, [folder / name for name in settings.get("revocations", ())], now)
    packs = tuple(Pack.load(folder / name) for name in settings.get("pack_files", ()))
    return Policy(keyring, rules, frozenset(supervisors), asking, packs)
