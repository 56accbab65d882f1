"""`gotp-verify`, and the body of `gotp verify`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from . import limits
from .errors import InputError, VerificationError
from .files import read_head
from .reading.library import Library
from .terminal import JsonFlag, application, emit, run, say
from .trust.keyring import Signed
from .trust.verifier import Reproduced, Verifier
from .wire.attestation import Attestation
from .wire.keys import PublicKey

Trust = Annotated[list[Path], typer.Option(metavar="NAME.pub", help="A public key to trust. May be repeated.")]
PinnedModel = Annotated[
    str | None, typer.Option("--model", help="Accept only this model: a Hugging Face id or a folder.")
]
PinnedPacks = Annotated[
    list[Path] | None, typer.Option("--pack", help="Accept only this pack, not the shipped ones. May be repeated.")
]


def _files(paths: list[Path]) -> list[Path]:
    files = []
    for path in paths:
        found = sorted(path.glob("*.gotp")) if path.is_dir() else [path] * path.exists()
        if not found:
            raise InputError(f"{path} holds no .gotp file" if path.is_dir() else f"{path} does not exist")
        files += found
    return files


def _disclosure(file: Path, given: Path | None) -> bytes | None:
    path = given or file.with_suffix(".disclosure")
    return read_head(path, limits.MAX_DISCLOSURE_BYTES) if given or path.exists() else None


def _signatures(verifier: Verifier, files: list[Path]) -> Iterator[Signed[Attestation] | VerificationError]:
    for file in files:
        try:
            yield verifier.verify_signature(read_head(file, limits.MAX_SIGNED_BYTES))
        except VerificationError as error:
            yield error


def verdict(result: Reproduced | Signed[Attestation] | VerificationError, kernels: str) -> dict[str, Any]:
    if isinstance(result, VerificationError):
        return {"verdict": result.verdict, "reason": result.reason, "message": str(result), "kernels": kernels}
    signed = result.signed if isinstance(result, Reproduced) else result
    signer = signed.signer.id.hex()
    common = {"reason": None, "signer": signer, "claimed_time": signed.context.time}
    if not isinstance(result, Reproduced):
        message = f"the key {signer[:12]} signed this; nothing was replayed, so its readings are only its word"
        return {"verdict": "signature-only", **common, "message": message, "kernels": None}
    generated = signed.payload.reply is not None
    message = (
        f"{signed.payload.model_name} {'wrote this reply and ' * generated}gives these {result.reading.table.size}"
        f" readings bit for bit ({result.kernels} kernels); signed by {signer[:12]}"
    )
    found = {"kernels": result.kernels, "generated": generated, "reading": result.reading.to_json()}
    return {"verdict": "reproduced", **common, "message": message, **found}


def verify_command(make_library: Callable[..., Library]) -> Callable[..., None]:
    def verify(
        paths: Annotated[list[Path], typer.Argument(metavar="X.gotp|FOLDER...")],
        trust: Trust,
        disclosure: Annotated[Path | None, typer.Option(help="By default X.disclosure, beside X.gotp.")] = None,
        signature_only: Annotated[bool, typer.Option("--signature-only", help="Do not replay.")] = False,
        model: PinnedModel = None,
        packs: PinnedPacks = None,
        as_json: JsonFlag = False,
    ) -> None:
        """Check attestations by running the model again and comparing every bit.

        Exit status: 0 accepted, 1 rejected, 2 wrong usage or unreadable input, 3 could not be checked.
        """
        files = _files(paths)
        if disclosure and (len(files) > 1 or signature_only):
            raise InputError("--disclosure goes with one attestation, and not with --signature-only")
        verifier = Verifier(map(PublicKey.load, trust), library=make_library(model, packs or ()))
        pairs = ((read_head(file, limits.MAX_SIGNED_BYTES), _disclosure(file, disclosure)) for file in files)
        results = _signatures(verifier, files) if signature_only else verifier.verify_many(pairs)
        statuses = set()
        for file, result in zip(files, results):
            found = {"file": str(file), **verdict(result, verifier.library.kernels_name)}
            if as_json:
                emit(found)
            else:
                reason = f" ({found['reason']})" if found["reason"] else ""
                say(f"{file}: {found['verdict']}{reason}: {found['message']}")
            statuses.add(result.exit_status if isinstance(result, VerificationError) else 0)
        raise typer.Exit(1 if 1 in statuses else max(statuses))

    return verify


def main() -> None:
    app = application()
    app.command()(verify_command(Library))
    run(app)
