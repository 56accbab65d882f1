"""One verdict for each file: an attestation, a bundle, a transcript or another signed statement."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..api import verdicts
from ..api.verdicts import Json
from ..api.verifier import Verifier
from ..sources.finding import GIVEN_AS, find_files
from ..sources.given import Stored, as_sample, stored_bytes, with_disclosure
from ..support import limits
from ..support.arguments import expect, refuse_unused, several
from ..support.errors import InputError, Unchecked, VerificationError, attempt
from ..support.files import StrPath, as_path
from ..support.progress import Track, silent
from ..trust.claims import Reproduced
from ..wire import cbor
from ..wire.disclosure import Disclosure, Receipt, is_receipt, shown_input
from ..wire.statements import AuditReport


def verify_files(
    paths: StrPath | Iterable[StrPath],
    verifier: Verifier,
    *,
    signature_only: bool = False,
    disclosure: Stored | None = None,
    reply: str | None = None,
    with_text: bool = False,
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
        signature_only: Replay nothing. This is what accepts a receipt.
        disclosure: For one attestation, its disclosure. By default, the one beside it.
        reply: For one attestation, the text that its reply must be.
        with_text: Whether to give each attestation's `turns`, and if it is replayed, all that was `seen_by_model`.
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
    if kinds != ["attestation"]:
        refuse_unused("except on one attestation", disclosure=disclosure)
        if reply is not None:
            raise InputError("`reply` is compared with one attestation, so give only that")
    if "attestation" not in kinds:
        refuse_unused("except on attestations", with_text=with_text)
    if "bundle" not in kinds:
        refuse_unused("except on a bundle", earlier=earlier, checkpoint=checkpoint, seed=seed, sample=sample)
    if signature_only and kinds and set(kinds) <= {"bundle", "transcript"}:
        raise InputError(f"a {kinds[0]} is always replayed; leave out `signature_only`")
    as_sample(seed, sample)
    expect(verifier, Verifier, "verifier")
    asked = (earlier, checkpoint, seed, sample)
    return _Checker(verifier, signature_only, disclosure, reply, with_text, *asked, track).check(files)


@dataclass(frozen=True)
class _Checker:
    verifier: Verifier
    signature_only: bool
    disclosure: Stored | None
    reply: str | None
    with_text: bool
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
            return attempt(self._unreplayed, files)
        if self.reply is None:
            results = self.verifier.verify_many((file, self.disclosure) for file in files)
        else:
            results = attempt(lambda file: self.verifier.verify(file, self.disclosure, reply=self.reply), files)
        tracked = self.track(results, "Verifying", len(files))
        return (self._reproduced(result) if isinstance(result, Reproduced) else result for result in tracked)

    def _unreplayed(self, file: Path) -> Json:
        asks_for_more = self.with_text or self.reply is not None or self.disclosure is not None
        if not (asks_for_more or _has_receipt(file)):
            return verdicts.of_signature(self.verifier.verify_signature(file))
        result = self.verifier.verify_receipt(file, self.disclosure, reply=self.reply)
        return self._with_text(verdicts.of_receipt(result), result.opened)

    def _reproduced(self, result: Reproduced) -> Json:
        found = self._with_text(verdicts.of_attestation(result), result.disclosure)
        return found | ({"seen_by_model": self.verifier.seen_by_model(result)} if self.with_text else {})

    def _with_text(self, found: Json, opened: Disclosure | Receipt) -> Json:
        found = found if self.reply is None else verdicts.with_matching_reply(found)
        return found | (shown_input(opened) if self.with_text else {})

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


def _has_receipt(file: Path) -> bool:
    beside = with_disclosure(file)[1]
    return beside is not None and is_receipt(stored_bytes(beside, limits.MAX_DISCLOSURE_BYTES))


def _other(path: Path) -> Json:
    if path.is_dir():
        raise Unchecked("no-disclosure", "this link to a folder was not followed; name it to check it")
    if path.suffix == ".disclosure":
        raise Unchecked("no-disclosure", "this disclosure has no attestation beside it")
    if not path.is_file():
        raise Unchecked("no-disclosure", "this is not a plain file")
    if option := GIVEN_AS.get(path.suffix):
        raise Unchecked(
            "no-disclosure", f"this is nothing to verify by itself; where it is needed, give it as `{option}`"
        )
    raise Unchecked("no-disclosure", "this is a database; if it is a log, audit it")
