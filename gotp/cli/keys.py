"""`gotp keygen` and `gotp key ...`."""

from pathlib import Path
from typing import Annotated

import typer

from gotp_verifier import PublicKey
from gotp_verifier.cli import load_note
from gotp_verifier.terminal import JsonFlag, application, emit, say
from gotp_verifier.wire.statements import Revocations

from ..attest.keys import SigningKey, now
from ..files import PUBLIC, write_new
from ..log.store import Log
from ..log.view import LogView
from .options import KeyPath

app = application(help="Rotate and revoke keys.")

Name = Annotated[Path, typer.Option(metavar="NAME", help="Writes NAME.key (private) and NAME.pub.")]


def keygen(out: Name, as_json: JsonFlag = False) -> None:
    """Make an Ed25519 signing key."""
    key = SigningKey()
    private, public = key.save(out)
    if as_json:
        emit({"key": str(private), "public": str(public), "key_id": key.public.id.hex()})
    else:
        say(f"Wrote {private} (keep it secret) and {public} (give it to verifiers). Key id {key.public.id.hex()[:12]}.")


@app.command()
def rotate(
    out: Name,
    key: KeyPath = None,
    log: Annotated[Path | None, typer.Option(metavar="LOG.db", help="Record the rotation in this log at once.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make the next key. Whoever trusts the old one follows, and what the old one signed until now stays valid."""
    old = SigningKey.load(key)
    if log:
        LogView(log)  # a mistyped name must not start a new log
        new = Log(log, old).rotate(out)
    else:
        (new := old.successor()).save(out)
    stem = str(out).removesuffix(".key")
    if as_json:
        emit(
            {
                "key": f"{stem}.key",
                "public": f"{stem}.pub",
                "rotations": f"{stem}.rotations",
                "key_id": new.public.id.hex(),
            }
        )
    else:
        say(
            f"Wrote {stem}.key, {stem}.pub and {stem}.rotations; keep them together. Key id {new.public.id.hex()[:12]}."
        )
        say("Restart whatever signs with the old key: from now on its signatures are refused.")


@app.command()
def revoke(
    revoked: Annotated[list[Path], typer.Argument(metavar="NAME.pub...", help="The keys to revoke.")],
    out: Annotated[Path, typer.Option(metavar="X.revocations")],
    key: KeyPath = None,
    pin: Annotated[
        list[Path] | None,
        typer.Option(metavar="X.checkpoint", help="A log's state from before the loss, which stays valid."),
    ] = None,
    days: Annotated[int, typer.Option(min=1, max=36500, help="Once the list expires, its holders check nothing.")] = 90,
    as_json: JsonFlag = False,
) -> None:
    """Sign a list of revoked keys. It counts for those who trust its signer and are given the list."""
    ids, pins = tuple(PublicKey.load(path).id for path in revoked), tuple(load_note(path).head for path in pin or ())
    listed = Revocations(ids, pins, now() + days * 86400)
    write_new(out, SigningKey.load(key).seal(listed), PUBLIC)
    if as_json:
        emit({"revocations": str(out), "keys": [it.hex() for it in ids], "expires": listed.expires})
    else:
        say(f"Wrote {out}, good for {days} days. Give it with --revocations, or name it in a policy.")
