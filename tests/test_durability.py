"""No acknowledged entry is lost, and no two checkpoints conflict."""

import multiprocessing
import os
import random
import resource
import signal
import time

from gotp import InputError, Pack, SigningKey
from gotp.log.export import Export
from gotp.log.view import LogView
from gotp.log.writer import LogWriter
from gotp_verifier import Verifier
from gotp_verifier.wire import cbor
from gotp_verifier.wire.note import read_note

from .conftest import TINY_PACK

# Writers start in milliseconds from a server that has done the importing.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__])


def write(folder, measured, pipe, count, file_limit=None):
    if file_limit:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    pack, log = Pack.load(TINY_PACK), LogWriter(folder / "log.db", SigningKey.load(folder / "me.key"))
    try:
        for _ in range(count):
            index, attested = log.add([pack], measured)
            pipe.send((index, cbor.sha256(attested.attestation), log.checkpoint()))
    except InputError as error:
        pipe.send(str(error))


def start(tiny, folder, *arguments):
    ours, theirs = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=write, args=(folder, next(tiny.measure(["x"])), theirs, *arguments))
    process.start()
    theirs.close()
    return process, ours


def drain(pipe):
    received = []
    try:
        while True:
            received.append(pipe.recv())
    except EOFError:
        return received


def check(tiny, acknowledged):
    log = LogView("log.db")
    size = log.head().size
    assert len({index for index, _, _ in acknowledged}) == len(acknowledged)
    for index, digest, checkpoint in acknowledged:
        head = read_note(checkpoint.encode()).head
        assert (cbor.sha256(log.opening(index, size).entry), log.tree.root(head.size)) == (digest, head.root)
    findings = Verifier([tiny.key.public], tiny.model, [tiny.pack]).verify_bundle(Export(log, None))
    assert (findings.failures, findings.reproduced >= len(acknowledged)) == ([], True)


def test_200_kills_at_random_moments(tiny, tmp_path):
    acknowledged, chance = [], random.Random(0)
    for _ in range(200):
        process, pipe = start(tiny, tmp_path, 10**6)
        acknowledged.append(pipe.recv())
        time.sleep(chance.uniform(0, 0.01))
        os.kill(process.pid, signal.SIGKILL)
        acknowledged += drain(pipe)
    check(tiny, acknowledged)


def test_four_writers_at_once(tiny, tmp_path):
    writers = [start(tiny, tmp_path, 80) for _ in range(4)]
    acknowledged = [it for _, pipe in writers for it in drain(pipe)]
    assert len(acknowledged) == 320
    check(tiny, acknowledged)


def test_a_full_disk(tiny, tmp_path):
    """The file may grow no further, so that writes fail as they do on a full disk."""
    *acknowledged, error = drain(start(tiny, tmp_path, 10**6, 150_000)[1])
    assert (len(acknowledged) > 20, "cannot use" in error) == (True, True)
    check(tiny, acknowledged + drain(start(tiny, tmp_path, 5)[1]))
