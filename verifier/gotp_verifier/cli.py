"""`gotp-verify`, and the body of `gotp verify`."""

import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from . import limits
from .audit.drift import shift_sentence
from .errors import InputError, Rejected
from .files import read_head
from .model.kernels import KernelsName
from .policy_file import load_keyring, load_policy
from .reading.library import shipped_packs
from .reading.pack import Pack
from .terminal import JsonFlag, application, emit, run, say
from .trust.keyring import Keyring, Trusted
from .trust.policy import Policy
from .trust.verifier import Verifier
from .verdicts import Checker, Verdict
from .wire.keys import PublicKey
from .wire.note import Note, read_note
from .wire.statements import Sample

Paths = list[Path] | None

Trust = Annotated[Paths, typer.Option(metavar="NAME.pub", help="A public key to trust. May be repeated.")]
PolicyFile = Annotated[
    Path | None, typer.Option("--policy", metavar="FILE.toml", help="Keys and rules, in place of --trust.")
]
Rotations = Annotated[Paths, typer.Option(metavar="NAME.rotations", help="Also trust a trusted key's successors.")]
RevocationLists = Annotated[Paths, typer.Option(metavar="X.revocations", help="A list of revoked keys.")]
PinnedModel = Annotated[
    str | None, typer.Option("--model", help="Accept only this model: a Hugging Face id or a folder.")
]
PinnedPacks = Annotated[
    Paths, typer.Option("--pack", help="Accept only this pack, not the shipped ones. May be repeated.")
]
Earlier = Annotated[
    Paths, typer.Option(metavar="X.checkpoint", help="An earlier checkpoint that the log must continue.")
]
Fixed = Annotated[
    Path | None,
    typer.Option("--checkpoint", metavar="X.checkpoint", help="The checkpoint fixed before the seed was told."),
]
AuditSeed = Annotated[str | None, typer.Option("--seed", metavar="TEXT", help="The auditor's seed for the sample.")]


SampleSize = Annotated[
    int, typer.Option("--sample", min=1, max=limits.MAX_SAMPLE, help="The size that the auditor chose.")
]
DEFAULT_SAMPLE = 300


class Replay(NamedTuple):
    """What to replay with, and where."""

    model: str | None
    packs: tuple[Pack, ...]
    kernels: KernelsName
    cluster: str | None


Opener = Callable[[Keyring, Replay], AbstractContextManager[Verifier]]


def load_trust(
    trust: Paths, policy: Path | None, rotations: Paths, revocations: Paths, now: int
) -> tuple[Keyring, Policy | None]:
    if bool(trust) == bool(policy) or (policy and (rotations or revocations)):
        raise InputError(
            "give either --trust NAME.pub or --policy FILE; a policy names its own rotations and revocations"
        )
    if policy:
        loaded = load_policy(policy, now)
        return loaded.keyring, loaded
    return load_keyring(
        [Trusted(PublicKey.load(path)) for path in trust or ()], rotations or (), revocations or (), now
    ), None


def accepted_packs(pinned: Paths, policy: Policy | None) -> tuple[Pack, ...]:
    if pinned:
        return tuple(map(Pack.load, pinned))
    return (*policy.packs, *shipped_packs()) if policy and policy.packs else ()


def load_note(path: Path) -> Note:
    try:
        return read_note(read_head(path, limits.MAX_CHECKPOINT_BYTES))
    except Rejected as error:
        raise InputError(f"{path}: {error}") from None


def sample_of(seed: str | None, size: int) -> Sample | None:
    if seed is not None and not (0 < len(seed) <= limits.MAX_NAME_CHARS and seed.isprintable()):
        raise InputError(f"a seed is 1 to {limits.MAX_NAME_CHARS} printable characters")
    return Sample(seed, size) if seed else None


def report(verdicts: Iterable[Verdict], as_json: bool) -> int:
    """Print the verdicts and return the exit status. A rejection outranks what could not be checked."""
    seen = set()
    for found in verdicts:
        reason = f" ({found['reason']})" if found["reason"] else ""
        emit(found) if as_json else say(f"{found['file']}: {found['verdict']}{reason}: {found['message']}")
        for moved in () if as_json else found.get("moved", ()):
            say(shift_sentence(moved))
        seen.add(found["verdict"])
    return 1 if "rejected" in seen else 3 if "unchecked" in seen else 0


def _files(paths: list[Path]) -> list[Path]:
    files = []
    for path in paths:
        found = sorted(path.glob("*.gotp")) if path.is_dir() else [path] * path.is_file()
        if not found:
            raise InputError(
                f"{path} holds no .gotp file" if path.is_dir() else f"{path} does not exist, or is not a plain file"
            )
        files += found
    return files


def verify_command(open_verifier: Opener, own_kernels: KernelsName) -> Callable[..., None]:
    core = own_kernels == "reference"

    def verify(
        paths: Annotated[list[Path], typer.Argument(metavar="X.gotp|FOLDER|BUNDLE|TRANSCRIPT...")],
        trust: Trust = None,
        policy: PolicyFile = None,
        disclosure: Annotated[Path | None, typer.Option(help="By default X.disclosure, beside X.gotp.")] = None,
        signature_only: Annotated[bool, typer.Option("--signature-only", help="Do not replay.")] = False,
        model: PinnedModel = None,
        packs: PinnedPacks = None,
        rotations: Rotations = None,
        revocations: RevocationLists = None,
        earlier: Earlier = None,
        fixed: Fixed = None,
        seed: AuditSeed = None,
        sample: SampleSize = DEFAULT_SAMPLE,
        kernels: Annotated[KernelsName, typer.Option(help="All give the same bits.", hidden=core)] = own_kernels,
        cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler.", hidden=core)] = None,
        as_json: JsonFlag = False,
    ) -> None:
        """Check attestations, bundles and transcripts by running the model again and comparing every bit.

        Exit status: 0 accepted, 1 rejected, 2 wrong usage or unreadable input, 3 could not be checked.
        """
        files, now = _files(paths), int(time.time())
        if disclosure and (len(files) > 1 or signature_only):
            raise InputError("--disclosure goes with one attestation, and not with --signature-only")
        if signature_only and (model or (packs and not policy)):
            raise InputError("--signature-only checks no model or pack; leave it out, or pin them in a --policy")
        keyring, rules = load_trust(trust, policy, rotations, revocations, now)
        notes, held = [load_note(path) for path in earlier or ()], load_note(fixed) if fixed else None
        with open_verifier(keyring, Replay(model, accepted_packs(packs, rules), kernels, cluster)) as verifier:
            status = report(
                Checker(verifier, now, rules, signature_only, disclosure, notes, held, sample_of(seed, sample)).check(
                    files
                ),
                as_json,
            )
        raise typer.Exit(status)

    return verify


def _on_reference_kernels(keyring: Keyring, replay: Replay) -> AbstractContextManager[Verifier]:
    if replay.cluster or replay.kernels != "reference":
        raise InputError("gotp-verify runs only its own reference kernels, on this machine; use `gotp verify`")
    return nullcontext(Verifier(keyring, replay.model, replay.packs))


def main() -> None:
    app = application()
    app.command()(verify_command(_on_reference_kernels, "reference"))
    run(app)
