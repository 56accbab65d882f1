"""Auditing a log: its history, a replayed sample or all of its entries, and its statements."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..support.errors import InputError, Rejected, Unchecked, VerificationError, attempt
from ..support.progress import Track, silent
from ..trust.claims import Disclosed, Replayer, Reproduced, disclose_in_full
from ..trust.keyring import Keyring, Signed
from ..trust.policy import Policy, Refused, Rules, refuse
from ..wire import cose
from ..wire.attestation import Attestation, LogPlace
from ..wire.cose import P, Payload
from ..wire.note import Note, read_note
from ..wire.statements import Alarm, Baseline, BundleHeader, Opening, Rotation, Sample, Summary
from . import merkle
from .bundle import Evidence, draws
from .findings import Findings
from .ledger import Ledger, is_summary_place, latest_summary_place
from .proofs import check_extends, check_included, entry_of
from .tally import observation_of

_IN_A_LOG: dict[str, type[Payload]] = {payload.kind: payload for payload in (Summary, Baseline, Alarm, Rotation)}


class Audit:
    """A fault in the log's structure raises. A fault in one entry is counted, and the audit goes on.

    `earlier` checkpoints are those that the auditor already held; `fixed` is the one it held before it
    `asked` for a sample. `observe` is shown each reproduced attestation and each summary.
    """

    def __init__(
        self,
        trusted: Keyring,
        replayer: Replayer,
        evidence: Evidence,
        earlier: Iterable[Note] = (),
        fixed: Note | None = None,
        asked: Sample | None = None,
        observe: Callable[[int, Reproduced | Summary], None] = lambda index, seen: None,
    ) -> None:
        self._replayer, self._evidence, self._observe = replayer, evidence, observe
        header, earlier = evidence.header, list(earlier)
        note = read_note(header.checkpoint.encode())
        self._keyring, self._anchored_size, operator = _establish(trusted, header, note, earlier)
        if fixed and fixed.head != note.head:
            raise Rejected("wrong-sample", "the bundle is not of the checkpoint that was fixed for this audit")
        # The size is the auditor's too, or the operator could stop just before a false entry.
        if header.sample and asked and header.sample != asked:
            told = f"{header.sample.size:,} drawn by {header.sample.seed!r}, not {asked.size:,} by {asked.seed!r}"
            raise Rejected("wrong-sample", f"the sample is {told}; check `seed` and `sample`")
        sizes = [held.head.size for held in earlier]
        self.findings = Findings(
            note.head,
            operator,
            sizes,
            bool(header.sample),
            asked.seed if asked and fixed else None,
            len(header.rotations),
        )
        self._last_summary: Summary | None = None
        self._baselines: dict[int, Baseline] = {}
        self._ledger = None if header.sample else Ledger(self._signed_baselines())

    def run(self, policy: Policy | None = None, track: Track = silent) -> Findings:
        """A policy's rules are applied to each attestation as of its own time, and then to the log."""
        findings = self.findings
        # The replayer reads ahead to fill a batch, so these are the entries that it has taken and not yet answered.
        indices = deque[int]()

        def attestations() -> Iterator[Opening]:
            for opening in self._sample() if findings.sampled else self._everything():
                if kind := statement_kind(opening):
                    self._statement(opening, kind)
                else:
                    indices.append(opening.index)
                    yield opening

        sample, rules = self._evidence.header.sample, policy and policy.rules[findings.operator]
        results = self._replayer.reproduce(attempt(self._attestation, attestations()))
        for result in track(
            results, "Replaying", min(findings.head.size, sample.size) if sample else findings.head.size
        ):
            index = indices.popleft()
            findings.drawn += 1
            if isinstance(result, VerificationError):
                findings.fail(index, result)
                continue
            findings.reproduced += 1
            self._observe(index, result)
            if rules and (breaches := rules.on_attestation(result.signed, result.reading, result.signed.context.time)):
                findings.fail(index, Refused(breaches))
        if not (findings.drawn or findings.failed):
            raise Unchecked("no-disclosure", "the log holds no attestation, so there is nothing to replay")
        if rules:
            self._apply_to_log(rules)
        if self._ledger:
            tests = self._ledger.tests.values()
            findings.drift_tested = sum(test.seen for _, test in tests)
            recomputed = [(baseline, shift) for baseline, test in tests for shift in test.shifts]
            # An alarm that could not be recomputed stays, on the operator's word.
            alarms = {
                (baseline.log.index, shift.term): (baseline, shift) for baseline, shift in findings.alarms + recomputed
            }
            findings.alarms = list(alarms.values())
        return findings

    def _apply_to_log(self, rules: Rules) -> None:
        place, summary = latest_summary_place(self.findings.head.size), self._last_summary
        if rules.max_age_seconds:
            self.findings.notes.append("The policy's max_age_seconds was not applied, since a log is history.")
        if rules.drift is None:
            return
        summary = summary if summary and summary.log.index == place else None
        used = [tally.pack for tally in summary.tallies if tally.side == rules.drift.side] if summary else []
        try:
            refuse([*rules.on_log(True, summary, [*map(self._replayer.pack, used)])])
        except VerificationError as error:
            self.findings.fail(place, error)

    def _everything(self) -> Iterator[Opening]:
        head, tree = self.findings.head, merkle.Frontier()
        for opening in self._evidence.openings():
            if opening.index != tree.size:
                raise Rejected("bad-inclusion", f"expected entry {tree.size}, but the bundle has {opening.index}")
            tree.append(merkle.leaf_hash(opening.digest))
            yield opening
        self.findings.whole = True
        if (tree.size, tree.root()) != (head.size, head.root):
            raise Rejected("bad-inclusion", f"the {tree.size:,} entries are not the {head.size:,} of the checkpoint")

    def _sample(self) -> Iterator[Opening]:
        """Draws go on until enough entries that are not statements have come up. The other statements follow."""
        head, sample, openings = self.findings.head, self._evidence.header.sample, self._evidence.openings()
        wanted, order = sample.size if sample else 0, draws(head, sample.seed if sample else "")
        while wanted and (index := next(order, None)) is not None:
            opening = next(openings, None)
            if opening is None or opening.index != index:
                raise Rejected("wrong-sample", f"the seed draws entry {index} next, but the bundle does not open it")
            check_included(head, opening)
            if kind := statement_kind(opening):
                self._open_statement(opening, kind)
            else:
                wanted -= 1
                yield opening
        self.findings.whole = bool(wanted) or self.findings.head.size == (sample and sample.size)
        last = -1
        for opening in openings:
            if opening.index <= last or not statement_kind(opening):
                raise Rejected("wrong-sample", f"entry {opening.index} is neither drawn nor the next statement")
            check_included(head, opening)
            last = opening.index
            yield opening

    def _signed(self, opening: Opening, kind: type[P]) -> Signed[P]:
        signed = self._keyring.open(entry_of(opening), kind, anchored=opening.index < self._anchored_size)
        place = LogPlace(self.findings.head.origin, opening.index)
        misplaced = getattr(signed.payload, "log", place) != place or is_summary_place(place.index) != (kind is Summary)
        if misplaced or signed.identity != self.findings.operator:
            raise Rejected("wrong-place", "it was signed for another place or log, or not by this log's operator")
        return signed

    def _attestation(self, opening: Opening) -> Disclosed:
        try:
            signed = self._signed(opening, Attestation)
            if opening.disclosure is None:
                raise Rejected("entry-withheld", "its disclosure was erased or is withheld")
            disclosed = disclose_in_full(self._replayer, signed, opening.disclosure)
        except VerificationError:
            if self._ledger:
                self._ledger.miss(opening.index)
            raise
        if self._ledger:
            for reading in disclosed.reading.by_pack:
                self._ledger.see(opening.index, observation_of(reading))
        return disclosed

    def _open_statement(self, opening: Opening, kind: type[Payload]) -> Payload | None:
        try:
            statement = self._signed(opening, kind).payload
            if self._ledger and isinstance(statement, Summary | Baseline | Alarm):
                self.findings.recomputed += self._ledger.check(statement)
        except VerificationError as error:
            self.findings.fail(opening.index, error)
            return None
        return statement

    def _statement(self, opening: Opening, kind: type[Payload]) -> None:
        self.findings.statements += kind is not Rotation
        statement = self._open_statement(opening, kind)
        if isinstance(statement, Summary):
            self._last_summary = statement
            self._observe(opening.index, statement)
        elif isinstance(statement, Baseline):
            self._baselines[opening.index] = statement
        elif isinstance(statement, Alarm) and statement.baseline in self._baselines:
            self.findings.alarms.append((self._baselines[statement.baseline], statement.shift))

    def _signed_baselines(self) -> Iterator[Baseline]:
        openings = (opening for opening in self._evidence.openings() if statement_kind(opening) is Baseline)
        found = attempt(lambda opening: self._signed(opening, Baseline).payload, openings)
        return (baseline for baseline in found if isinstance(baseline, Baseline))


def statement_kind(opening: Opening) -> type[Payload] | None:
    """None for an attestation, and for anything withheld or damaged: those all count towards the sample."""
    try:
        return _IN_A_LOG.get(cose.unseal(entry_of(opening)).kind)
    except Rejected:
        return None


class _Standing(NamedTuple):
    """The keys after the log's rotations, and its operator. Entries before `anchored_size` are proved to be older
    than a checkpoint that the auditor holds or a list pins, so they count even if their key was revoked since."""

    keyring: Keyring
    anchored_size: int
    operator: bytes


def _establish(trusted: Keyring, header: BundleHeader, note: Note, earlier: list[Note]) -> _Standing:
    head, keyring = note.head, trusted.copy()
    proofs = {extension.size: extension.proof for extension in header.extensions}
    pins = [pin for pin in keyring.pins if pin.origin == head.origin and (pin.size in proofs or pin.size >= head.size)]
    anchors = [held.head for held in earlier] + pins
    unproved = [
        held for held in anchors if held.origin == head.origin and 0 < held.size < head.size and held.size not in proofs
    ]
    try:
        for anchor in anchors:
            if anchor not in unproved:
                check_extends(anchor, head, proofs.get(anchor.size, ()))
    except Rejected:
        _check_genuine(keyring, header, [held for held in earlier if held.head == anchor])
        raise
    anchored_size = max((anchor.size for anchor in anchors), default=0)
    # A revoked key's rotation counts only under a pin, so that pin's proof is needed too.
    for opening in header.rotations:
        if opening.index >= anchored_size and keyring.is_revoked(cose.unseal(entry_of(opening)).key_id):
            unproved += [pin for pin in keyring.pins if pin.origin == head.origin and pin.size > opening.index]
    if unproved:
        raise Unchecked(
            "no-proof",
            f"the bundle has no proof that it continues the checkpoint at {unproved[0].size:,} entries;"
            " ask the operator to export it with that one as `earlier`",
        )
    for opening in header.rotations:
        check_included(head, opening)
    keyring.follow((entry_of(opening), opening.index < anchored_size) for opening in header.rotations)
    is_itself_anchored = head.size > 0 and anchored_size == head.size
    return _Standing(keyring, anchored_size, keyring.open_note(note, anchored=is_itself_anchored))


def _check_genuine(keyring: Keyring, header: BundleHeader, held: list[Note]) -> None:
    """Only a checkpoint that the operator signed is evidence against it."""
    keyring.follow((entry_of(opening), True) for opening in header.rotations)
    for note in held:
        try:
            keyring.open_note(note, anchored=True)
        except Rejected:
            raise InputError(
                f"the `earlier` checkpoint at {note.head.size:,} entries is damaged, or is not signed by a trusted key"
            ) from None
