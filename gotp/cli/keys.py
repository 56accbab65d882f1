"""`gotp keygen` and `gotp key ...`."""

from pathlib import Path
from typing import Annotated

import typer

from gotp_verifier.cli.terminal import JsonFlag, application, emit, say, tell

from ..attest import revoking
from ..attest.keys import SigningKey, key_files
from .options import KeyPath, existing_log, load_key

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
    new = (existing_log(log, key) if log else load_key(key)).rotate(out)
    private, public, line = key_files(out)
    key_id = new.public.id.hex()
    if as_json:
        emit({"key": str(private), "public": str(public), "rotations": str(line), "key_id": key_id})
    else:
        say(f"Wrote {private}, {public} and {line}; keep them together. Key id {key_id[:12]}.")
        say("Restart whatever signs with the old key: it signs nothing more.")


@app.command()
def revoke(
    revoked: Annotated[list[Path], typer.Argument(metavar="NAME.pub...", help="The keys to revoke.")],
    out: Annotated[Path, typer.Option(metavar="X.revocations")],
    key: KeyPath = None,
    pin: Annotated[
        list[Path] | None,
        typer.Option(metavar="X.checkpoint", help="A log's state from before the loss, which stays valid."),
    ] = None,
    days: Annotated[
        int, typer.Option(help="Once the list expires, its holders check nothing.")
    ] = revoking.DEFAULT_DAYS,
    as_json: JsonFlag = False,
) -> None:
    """Sign a list of revoked keys. It counts for those who trust its signer and are given the list."""
    listed = revoking.revoke(revoked, out, load_key(key), pins=pin or (), days=days)
    found = {"revocations": str(out), "keys": [key_id.hex() for key_id in listed.keys], "expires": listed.expires}
    tell(found, f"Wrote {out}, good for {days} days. Give it with --revocations, or name it in a policy.", as_json)
