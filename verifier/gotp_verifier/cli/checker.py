"""One verdict for each file: an attestation, a bundle, a transcript or another signed statement."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..api import verdicts
from ..api.verdicts import Json
from ..api.verifier import STATEMENTS, Verifier
from ..audit import bundle, transcript
from ..support import limits
from ..support.errors import InputError, Unchecked, VerificationError, attempt
from ..support.files import read_head
from ..trust.claims import Reproduced
from ..wire import cose
from .progress import track


def list_files(paths: list[Path]) -> list[Path]:
    files = []
    for path in paths:
        if path.is_file():
            files.append(path)
        elif not path.is_dir():
            raise InputError(f"{path} does not exist, or is not a plain file")
        elif found := sorted(path.glob("*.gotp")):
            files += found
        else:
            raise InputError(f"{path} holds no .gotp file")
    return files


def kind_of(file: Path) -> str:
    """A file named `.gotp` is held to be an attestation, so that nothing else can pass for one."""
    head = b"" if file.suffix == ".gotp" else read_head(file, limits.MAX_SIGNED_BYTES)
    if head.startswith(b"SQLite format 3"):
        raise InputError(f"{file} is a log; check it with `gotp audit`, or make a bundle with `gotp log export`")
    if kind := {bundle.MAGIC: "bundle", transcript.MAGIC: "transcript"}.get(head[:8]):
        return kind
    (envelope,) = attempt(cose.unseal, [head])
    return "statement" if isinstance(envelope, cose.Envelope) and envelope.media_type in STATEMENTS else "attestation"


@dataclass(frozen=True)
class Checker:
    verifier: Verifier
    signature_only: bool
    disclosure: Path | None
    earlier: Sequence[Path]
    checkpoint: Path | None
    seed: str | None
    sample: int

    def check(self, files: Sequence[Path]) -> Iterator[Json]:
        for kind, run in itertools.groupby(files, kind_of):
            group = list(run)
            if kind != "bundle" and (self.earlier or self.checkpoint or self.seed is not None):
                raise InputError(f"--earlier, --checkpoint and --seed go with a bundle, and {group[0]} is not one")
            if kind in ("bundle", "transcript") and self.signature_only:
                raise InputError(f"{group[0]} is a {kind}, which is always replayed; leave out --signature-only")
            others = {"bundle": self._bundle, "transcript": self._transcript, "statement": self._statement}
            results = attempt(others[kind], group) if kind in others else self._attestations(group)
            for file, result in zip(group, results):
                found = verdicts.failure(result) if isinstance(result, VerificationError) else result
                yield {"file": str(file), "kind": kind, "kernels": self.verifier.kernels, **found}

    def _attestations(self, files: list[Path]) -> Iterator[Json | VerificationError]:
        if self.signature_only:
            return attempt(lambda file: verdicts.of_signature(self.verifier.verify_signature(file)), files)
        results = track(self.verifier.verify_many((file, self.disclosure) for file in files), "Verifying", len(files))
        return (verdicts.of_attestation(result) if isinstance(result, Reproduced) else result for result in results)

    def _bundle(self, file: Path) -> Json:
        try:
            findings = self.verifier.verify_bundle(
                file, checkpoint=self.checkpoint, seed=self.seed, sample=self.sample, earlier=self.earlier, track=track
            )
        except VerificationError as error:
            if (findings := error.findings) is None:
                raise
        return verdicts.of_findings(findings, self.verifier.kernels)

    def _transcript(self, file: Path) -> Json:
        return verdicts.of_transcript(self.verifier.verify_transcript(file), self.verifier.kernels)

    def _statement(self, file: Path) -> Json:
        signed = self.verifier.verify_statement(file)
        if not self.signature_only:
            raise Unchecked(
                "no-disclosure", "the signature is good, and there is nothing to replay; add --signature-only"
            )
        return verdicts.of_statement(signed)
