"""Whatever the bytes, a decoder gives a value or a documented error."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tools.decoders import DECODERS, attempt, samples

from .conftest import ROOT

edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=4)), min_size=1, max_size=3)


@pytest.mark.parametrize("name", DECODERS)
@settings(max_examples=300)
@given(st.integers(0, 999), edits)
def test_edited_objects(name, which, changes):
    data = samples(name)[which % len(samples(name))]
    for share, removed, added in changes:
        at = int(share**3 * len(data))  # most often near the start, where the structure is
        data = data[:at] + added + data[at + removed :]
    assert attempt(name, data) in (None, "malformed", "too-large")


@pytest.mark.parametrize("name", DECODERS)
def test_the_samples_are_sound(name):
    assert {attempt(name, data) for data in samples(name)} == {None}


def test_bombs_are_refused_under_a_cap_on_memory_and_time():
    script = r"""
import resource
from tools.decoders import DECODERS, attempt
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
huge = b"\xff" * 7
bombs = [b"\x81" * 10**5, b"\xc6" * 10**5, b"\x9b\x00" + huge, b"\x5b\x00" + huge, b"\xbb\x00" + huge]
bombs += [b"\x9f" + b"\x80" * 10**5]
bombs += [b"\xd8\x1c\x82\xd8\x1d\x00\xd8\x1d\x00", b"\xc2\x5a\x00\x01\x00\x00" + b"\xff" * 2**16, bytes(2**23)]
for name in DECODERS:
    for bomb in bombs:
        framed = len(bomb).to_bytes(4, "little") + bomb
        for data in (bomb, b"\xd2" + bomb, b"GOTPPACK" + framed, b"GOTPBNDL" + framed):
            assert attempt(name, data) in ("malformed", "too-large"), (name, data[:20])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
