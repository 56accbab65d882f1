"""Where GoTP is deployed: beside other work, after a fork, and with nothing writable."""

import multiprocessing
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import gotp
from gotp.engine.tuned.kernels import FastKernels
from gotp_verifier.model.reference import ReferenceKernels
from gotp_verifier.model.selftest import noise

from .conftest import MODELS, logged_texts

X, WEIGHT, BIAS = noise("x", 40, 256), noise("w", 200, 256), noise("b", 200)


def product(kernels):
    return kernels.linear(X, kernels.matrix(WEIGHT, BIAS)).tobytes()


def test_no_part_is_lost_whether_the_helpers_spin_sleep_or_never_come():
    expected, pauses = product(ReferenceKernels()), np.random.default_rng(0).choice([0, 0, 5e-5, 2e-4, 1e-3], 600)
    for parts in (2, 7):
        kernels = FastKernels(threads=parts)
        for pause in pauses:
            assert product(kernels) == expected
            time.sleep(pause)


def test_idle_helpers_sleep():
    """One that went on spinning would take a core from whatever else runs."""
    product(FastKernels())
    helpers = [it for it in threading.enumerate() if it.name == "gotp-kernels"]
    if not helpers or sys.platform != "linux":
        pytest.skip("this needs Linux and two cores")

    def states():
        return {open(f"/proc/self/task/{it.native_id}/stat").read().rpartition(")")[2].split()[0] for it in helpers}  # noqa: PTH123

    deadline = time.monotonic() + 30
    while states() != {"S"} and time.monotonic() < deadline:
        time.sleep(0.01)
    assert states() == {"S"}


def in_a_child(_):
    return product(FastKernels())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_the_kernels():
    expected = product(FastKernels())
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(in_a_child, range(4)).get(60) == [expected] * 4


def test_the_kernels_run_where_nothing_can_be_written(tiny_model):
    """Root may write anywhere, so the refusal comes from an audit hook."""
    script = """
import errno, os, sys
def refuse(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise OSError(errno.EROFS, "Read-only file system")
sys.addaudithook(refuse)
import gotp
import gotp
from gotp.engine.tuned import linear
print(gotp.load_model(sys.argv[1]).residuals([5, 6]).sum(), len(linear.linear.stats.cache_misses))
"""
    done = subprocess.run([sys.executable, "-B", "-c", script, MODELS / "llama"], capture_output=True, text=True)
    assert done.stdout.split() == [str(tiny_model.residuals([5, 6]).sum()), "0"], done.stderr


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_waits_for_a_log_that_is_being_written(tiny):
    log, writing = gotp.Log("log.db", tiny.key), threading.Event()

    def write():
        with log.writer.writing():
            writing.set()
            time.sleep(0.1)

    threading.Thread(target=write).start()
    writing.wait()
    child = multiprocessing.get_context("fork").Process(target=log.attest, args=(tiny, "hi"), daemon=True)
    child.start()
    child.join(60)
    assert logged_texts() == ["hi"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_the_torch_kernels():
    model, tokens = gotp.load_model(MODELS / "llama", "torch"), [7] * 400
    model.residuals(tokens)
    child = multiprocessing.get_context("fork").Process(target=model.residuals, args=(tokens,), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
