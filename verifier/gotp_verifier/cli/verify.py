"""`gotp-verify`, and the body of `gotp verify`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from ..api.checking import verify_files
from ..api.verifier import Verifier
from ..model.kernels import KernelsName
from ..support.arguments import refuse_unused
from ..support.errors import InputError
from .options import (
    AuditSeed,
    Earlier,
    FixedCheckpoint,
    PinnedModel,
    PinnedPacks,
    PolicyFile,
    RevocationLists,
    RotationFiles,
    SampleSize,
    TrustedKeys,
    check_one_trust,
)
from .progress import track
from .terminal import JsonFlag, application, run
from .wording import report


def verify_command(make_verifier: Callable[..., Verifier], own_kernels: KernelsName) -> Callable[..., None]:
    """`make_verifier` takes the arguments of `Verifier`, with `kernels` and `cluster`."""
    core = own_kernels == "reference"

    def verify(
        paths: Annotated[list[Path], typer.Argument(metavar="X.gotp|FOLDER|BUNDLE|TRANSCRIPT...")],
        trust: TrustedKeys = None,
        policy: PolicyFile = None,
        disclosure: Annotated[Path | None, typer.Option(help="By default X.disclosure, beside X.gotp.")] = None,
        signature_only: Annotated[
            bool, typer.Option("--signature-only", help="Do not replay. A receipt needs this.")
        ] = False,
        reply: Annotated[str | None, typer.Option(help="Reject an attestation of any other reply than this.")] = None,
        with_text: Annotated[bool, typer.Option("--with-text", help="Show the attested text too.")] = False,
        model: PinnedModel = None,
        packs: PinnedPacks = None,
        rotations: RotationFiles = None,
        revocations: RevocationLists = None,
        earlier: Earlier = None,
        checkpoint: FixedCheckpoint = None,
        seed: AuditSeed = None,
        sample: SampleSize = None,
        kernels: Annotated[KernelsName | None, typer.Option(help="All give the same bits.", hidden=core)] = None,
        cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler.", hidden=core)] = None,
        as_json: JsonFlag = False,
    ) -> None:
        """Check attestations, bundles and transcripts by running the model again and comparing every bit.

        Exit status: 0 accepted, 1 rejected, 2 wrong usage or unreadable input, 3 could not be checked.
        """
        if signature_only:
            if model or (packs and not policy):
                raise InputError("--signature-only checks no model or pack; leave it out, or pin them in a --policy")
            refuse_unused("with --signature-only", kernels=kernels, cluster=cluster)
        check_one_trust(trust, policy)
        keys = {"policy": policy, "rotations": rotations, "revocations": revocations}
        with make_verifier(trust, model, packs, kernels=kernels or own_kernels, cluster=cluster, **keys) as verifier:
            asked: dict[str, Any] = {"earlier": earlier, "checkpoint": checkpoint, "seed": seed, "sample": sample}
            asked |= {"reply": reply, "with_text": with_text}
            verdicts = verify_files(
                paths, verifier, signature_only=signature_only, disclosure=disclosure, track=track, **asked
            )
            status = report(verdicts, as_json)
        raise typer.Exit(status)

    return verify


def _on_reference_kernels(*arguments: Any, kernels: str, cluster: str | None, **settings: Any) -> Verifier:
    if cluster or kernels != "reference":
        raise InputError("gotp-verify runs only its own reference kernels, on this machine; use `gotp verify`")
    return Verifier(*arguments, **settings)


def main() -> None:
    app = application()
    app.command()(verify_command(_on_reference_kernels, "reference"))
    run(app)
