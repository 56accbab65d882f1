"""The core's verifier for long runs: on any kernels, here or on a cluster, and able to resume."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import gotp_verifier
from gotp_verifier import Pack, Reproduced, VerificationError
from gotp_verifier.model.graph import Model
from gotp_verifier.model.kernels import KernelsName
from gotp_verifier.reading.pooling import BATCH_TOKENS, batches
from gotp_verifier.sources.given import Trust
from gotp_verifier.sources.library import Library
from gotp_verifier.sources.replayer import LocalReplayer, replay_all
from gotp_verifier.support.errors import attempt
from gotp_verifier.support.files import StrPath
from gotp_verifier.trust.claims import Claim, Disclosed
from gotp_verifier.trust.policy import Policy
from gotp_verifier.wire import cbor
from gotp_verifier.wire.attestation import Attestation

from ..engine.loading import kernels_for, library_on
from .journal import Journal
from .workers import Workers, check_portable


def _replay(library: Library, tasks: list[Claim | Attestation | None]) -> list[VerificationError | None]:
    """An attestation alone stands for a claim that was reproduced before: only its model is still to be checked."""
    groups = batches(
        (task for task in tasks if isinstance(task, tuple)), lambda claim: len(claim[1].tokens), BATCH_TOKENS
    )
    faults = (fault for group in groups for fault in replay_all(library, group))

    def fault_of(task: Claim | Attestation | None) -> VerificationError | None:
        if isinstance(task, Attestation):
            (reader,) = attempt(library.reader, [task])
            return reader if isinstance(reader, VerificationError) else None
        return task and next(faults)

    return [fault_of(task) for task in tasks]


def _name(item: Disclosed) -> bytes:
    # The payload binds the model, the pack and the disclosure, which has been checked against it.
    return cbor.digest("gotp/replayed/1", item.signed.payload)


class _BulkReplayer(LocalReplayer):
    """Signatures and disclosures are checked here. Workers only replay, and are trusted to."""

    def __init__(self, workers: Workers[Library], journal: Journal | None) -> None:
        super().__init__(workers.context)
        self._workers, self._journal = workers, journal

    def reproduce(self, items: Iterable[Disclosed | VerificationError]) -> Iterator[Reproduced | VerificationError]:
        journal = self._journal

        def work(item: Disclosed | VerificationError) -> Claim | Attestation | None:
            if not isinstance(item, Disclosed):
                return None
            return item.signed.payload if journal and journal.has(_name(item)) else item.claim

        for item, fault in self._workers.map(_replay, items, work):
            if journal and isinstance(item, Disclosed) and fault is None:
                journal.add(_name(item))
            yield self.conclude(item, fault) if isinstance(item, Disclosed) else item

    def close(self, finished: bool) -> None:
        self._workers.close()
        if self._journal:
            self._journal.close(keep=not finished)


class Verifier(gotp_verifier.Verifier):
    """Checks attestations, bundles and transcripts by running the model again and comparing every bit.

    It gives the verdicts of `gotp_verifier.Verifier`, several times faster. Success returns what was verified, and
    anything else raises. With `cluster` or `resume`, use it in a `with` block.

    Args:
        trust: The public keys to trust, or their `.pub` files; or a policy.
        model: The only model to accept: a Hugging Face id, a folder, or a loaded model, which keeps its own
            kernels. By default, the one that the pack names is fetched.
        packs: The only packs to accept, or their files. By default, the shipped ones and the policy's. Among others,
            "default" stands for the shipped ones.
        policy: Keys and rules, or their TOML file, in place of `trust`. Its rules apply to all that is verified.
        rotations: `.rotations` files, which extend trust to a key's successors.
        revocations: `.revocations` files, which withdraw it.
        clock: Gives the time, in seconds since 1970.
        kernels: "fast" (the default), "reference" or "torch". All give the same bits.
        cluster: The address of a Dask scheduler whose workers replay. They are trusted to.
        resume: A name for this run. If it is interrupted, the next of that name skips what it had reproduced.

    Raises:
        InputError: A key, a policy or a pack cannot be read.
        Unchecked: A revocation list has expired.
        Unavailable: The cluster cannot be reached.
    """

    def __init__(
        self,
        trust: Trust | None = None,
        model: Model | StrPath | None = None,
        packs: Pack | StrPath | Iterable[Pack | StrPath] = (),
        *,
        policy: Policy | StrPath | None = None,
        rotations: StrPath | Iterable[StrPath] = (),
        revocations: StrPath | Iterable[StrPath] = (),
        clock: Callable[[], float] = time.time,
        kernels: KernelsName | None = None,
        cluster: str | None = None,
        resume: str | None = None,
    ) -> None:
        check_portable(model, cluster)
        self._kernels, self._cluster, self._resume = kernels_for(model, kernels), cluster, resume
        super().__init__(trust, model, packs, policy=policy, rotations=rotations, revocations=revocations, clock=clock)

    def _make_replayer(self, model: Model | StrPath | None, packs: list[Pack], also: Iterable[Pack]) -> LocalReplayer:
        journal = None if self._resume is None else Journal(cbor.sha256(ascii(self._resume).encode()))
        return _BulkReplayer(Workers(partial(library_on, self._kernels, model, packs, also), self._cluster), journal)
