"""Reading a policy from TOML. Paths in it are relative to the file."""

import json
import logging
import math
import time
import tomllib
from collections.abc import Iterable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ..reading.pack import Pack
from ..support import limits
from ..support.arguments import several
from ..support.errors import InputError
from ..support.files import StrPath, as_path, read_bounded
from ..trust.keyring import Trusted
from ..trust.policy import Asking, Policy, Rules
from ..wire.keys import PublicKey
from .key_files import load_keyring

SCHEMA = Path(__file__).with_name("policy.schema.json")


_logger = logging.getLogger(__name__)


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
        if unused := [
            name for name in named if name != "default" and not any(named[name] is used for used in rules.values())
        ]:
            _logger.warning("%s: no peer's domain names [rules.%s], so those rules apply to nobody.", path, unused[0])
        asking = msgspec.convert(settings.get("challenge", {}), Asking)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    rotations = [folder / name for peer in settings["peers"] for name in peer.get("rotations", ())]
    revocations, packs = ([folder / name for name in settings.get(key, ())] for key in ("revocations", "pack_files"))
    keyring = load_keyring(keys, rotations, revocations, now)
    named_files = [Path(path), *(folder / peer["key"] for peer in settings["peers"]), *rotations, *revocations, *packs]
    files = tuple(file.absolute() for file in named_files)
    loaded = tuple(map(Pack.load, packs))
    return Policy(keyring, rules, frozenset(supervisors), asking, loaded, files, partial(load_policy, files[0]))


def trusting_files(keys: StrPath | Iterable[StrPath], revocations: StrPath | Iterable[StrPath] = ()) -> Policy:
    """Accept whatever some keys sign, so long as it replays and they are not revoked. A `Party` follows the files.

    Args:
        keys: `.pub` files.
        revocations: `.revocations` files.

    Returns:
        A policy with no further rule.

    Raises:
        InputError: A file cannot be read.
        Unchecked: A revocation list has expired.
    """
    key_files, lists = ([as_path(path).absolute() for path in several(given)] for given in (keys, revocations))
    loaded = [PublicKey.load(path) for path in key_files]
    return Policy(
        load_keyring(map(Trusted, loaded), (), lists, int(time.time())),
        {key.id: Rules() for key in loaded},
        files=(*key_files, *lists),
        reload=partial(trusting_files, key_files, lists),
    )
