"""One verdict for each file: an attestation, a bundle, a transcript or another signed statement."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..api import verdicts
from ..api.verdicts import Json
from ..api.verifier import Verifier
from ..sources.finding import find_files
from ..sources.given import Stored, as_sample
from ..support.arguments import expect, refuse_unused, several
from ..support.errors import InputError, Unchecked, VerificationError, attempt
from ..support.files import StrPath, as_path
from ..support.progress import Track, silent
from ..trust.claims import Reproduced
from ..wire import cbor
from ..wire.statements import AuditReport


def verify_files(
    paths: StrPath | Iterable[StrPath],
    verifier: Verifier,
    *,
    signature_only: bool = False,
    disclosure: Stored | None = None,
    earlier: Stored | Iterable[Stored] = (),
    checkpoint: Stored | None = None,
    seed: str | None = None,
    sample: int | None = None,
    track: Track = silent,
) -> Iterator[Json]:
    """Verify files of any kind, and all that folders hold, as the command does.

    Args:
        paths: Attestations, bundles, transcripts, audit reports and folders.
        verifier: Whom and what to accept.
        signature_only: Replay nothing.
        disclosure: For one attestation, its disclosure. By default, the one beside it.
        earlier: For a bundle, as in `Verifier.verify_bundle`.
        checkpoint: Likewise.
        seed: Likewise.
        sample: Likewise.
        track: Shows progress.

    Returns:
        For each file, as you iterate, an object that fits spec/schemas/verdict.schema.json. Look at its `verdict`.

    Raises:
        InputError: A file cannot be read, or an argument does not go with these files.
    """
    files, earlier = find_files(map(as_path, several(paths))), several(earlier)
    kinds = [kind for _, kind in files]
    if kinds != ["attestation"] or signature_only:
        refuse_unused("unless one attestation is replayed", disclosure=disclosure)
    if "bundle" not in kinds:
        refuse_unused("except on a bundle", earlier=earlier, checkpoint=checkpoint, seed=seed, sample=sample)
    if signature_only and kinds and set(kinds) <= {"bundle", "transcript"}:
        raise InputError(f"a {kinds[0]} is always replayed; leave out `signature_only`")
    as_sample(seed, sample)
    expect(verifier, Verifier, "verifier")
    return _Checker(verifier, signature_only, disclosure, earlier, checkpoint, seed, sample, track).check(files)


@dataclass(frozen=True)
class _Checker:
    verifier: Verifier
    signature_only: bool
    disclosure: Stored | None
    earlier: list[Stored]
    checkpoint: Stored | None
    seed: str | None
    sample: int | None
    track: Track

    def check(self, files: Sequence[tuple[Path, str]]) -> Iterator[Json]:
        others = {"bundle": self._bundle, "transcript": self._transcript, "statement": self._statement}
        for kind, run in itertools.groupby(files, lambda found: found[1]):
            group = [file for file, _ in run]
            results = self._attestations(group) if kind == "attestation" else attempt(others.get(kind, _other), group)
            for file, result in zip(group, results):
                found = verdicts.failure(result) if isinstance(result, VerificationError) else result
                if isinstance(result, VerificationError) and isinstance(result.findings, AuditReport):
                    found["statement"] = cbor.to_json(result.findings)
                yield {"file": str(file), "kind": kind, "kernels": self.verifier.kernels, **found}

    def _attestations(self, files: list[Path]) -> Iterator[Json | VerificationError]:
        if self.signature_only:
            return attempt(lambda file: verdicts.of_signature(self.verifier.verify_signature(file)), files)
        results = self.track(
            self.verifier.verify_many((file, self.disclosure) for file in files), "Verifying", len(files)
        )
        return (verdicts.of_attestation(result) if isinstance(result, Reproduced) else result for result in results)

    def _refuse_unreplayed(self) -> None:
        if self.signature_only:
            raise Unchecked("no-disclosure", "this is always replayed; leave out `signature_only`")

    def _bundle(self, file: Path) -> Json:
        self._refuse_unreplayed()
        try:
            findings = self.verifier.verify_bundle(
                file,
                checkpoint=self.checkpoint,
                seed=self.seed,
                sample=self.sample,
                earlier=self.earlier,
                track=self.track,
            )
        except VerificationError as error:
            if (findings := error.findings) is None:
                raise
        return verdicts.of_findings(findings, self.verifier.kernels)

    def _transcript(self, file: Path) -> Json:
        self._refuse_unreplayed()
        return verdicts.of_transcript(self.verifier.verify_transcript(file), self.verifier.kernels)

    def _statement(self, file: Path) -> Json:
        found = verdicts.of_statement(self.verifier.verify_statement(file))
        if self.verifier.policy:
            found["message"] += ". Only the policy's keys apply to this, and none of its rules"
        if not self.signature_only:
            raise Unchecked("no-disclosure", f"{found['message']}. To accept that, ask for `signature_only`")
        return found


def _other(path: Path) -> Json:
    if path.is_dir():
        raise Unchecked("no-disclosure", "this link to a folder was not followed; name it to check it")
    if path.suffix == ".disclosure":
        raise Unchecked("no-disclosure", "this disclosure has no attestation beside it")
    if not path.is_file():
        raise Unchecked("no-disclosure", "this is not a plain file")
    raise Unchecked("no-disclosure", "this is a database; if it is a log, audit it")
