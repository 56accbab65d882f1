"""Every set of kernels gives the same bits, whatever the machine is doing."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gotp
from gotp.conformance.primitives import PRIMITIVES
from gotp.conformance.runner import load_cases
from gotp.engine.loading import make_kernels
from gotp.engine.tuned.kernels import FastKernels
from gotp.research.fidelity import sample_tokens
from gotp_verifier import Unchecked
from gotp_verifier.model import selftest
from gotp_verifier.model.arithmetic import ACTIVATIONS, Arithmetic, f32, fit
from gotp_verifier.model.graph import Model
from gotp_verifier.model.kernels import Attention, Norm
from gotp_verifier.model.reference import ReferenceKernels
from gotp_verifier.model.rotary import Rotary
from gotp_verifier.model.sequences import KVCache
from gotp_verifier.reading.readout import to_fixed
from tools.vectors.kit import tiny_pack
from tools.vectors.models import CONFIGS

from .conftest import MODELS, ROOT

KERNELS = [ReferenceKernels(), FastKernels(threads=1), FastKernels(threads=3), make_kernels("torch")]
seeds, widths = st.integers(0, 2**32), st.integers(1, 70) | st.sampled_from([1023, 1024, 1025, 2100])


def rows(seed, count, width):
    """Each row is ordinary, spread over every size, zero, constant or at the limits."""
    random = np.random.default_rng(seed)
    normal = random.standard_normal((count, width))
    kinds = [
        normal,
        normal * 2.0 ** random.integers(-50, 50, (count, width)),
        0 * normal,
        0 * normal + 1,
        np.sign(normal) * 2.0**40,
    ]
    return fit(np.choose(random.integers(0, len(kinds), (count, 1)), kinds).astype(f32))


def agree(step):
    first, *others = (k.download(step(k)) for k in KERNELS)
    assert np.isfinite(first).all()
    assert [it.tobytes() == first.tobytes() for it in others] == [True] * len(others)


@given(seeds, st.integers(1, 20), widths, st.integers(1, 70))
def test_linear(seed, count, width, outputs):
    weight, bias = rows(seed + 1, outputs, width), rows(seed + 2, 1, outputs)[0]
    agree(lambda k: k.linear(k.upload(rows(seed, count, width)), k.matrix(weight, bias)))


@given(seeds, st.integers(1, 12), widths, st.booleans())
def test_norm(seed, count, width, centred):
    gain, bias = rows(seed + 1, 2, width)
    agree(
        lambda k: k.norm(k.upload(rows(seed, count, width)), Norm(k.upload(gain), k.upload(bias), f32(1e-6), centred))
    )


@given(seeds, widths, st.sampled_from(sorted(ACTIVATIONS)), st.booleans())
def test_activate(seed, width, name, gated):
    agree(lambda k: k.activate(k.upload(rows(seed, 9, 2 * width)), ACTIVATIONS[name], gated))


@given(seeds, widths, st.integers(1, 30))
def test_pool(seed, width, count):
    agree(lambda k: k.upload(k.pool(k.upload(rows(seed, count, width)), np.array([[0, count], [count // 2, count]]))))


@given(
    seeds,
    st.sampled_from([1, 2, 17, 64, 300]),
    st.integers(2, 70),
    st.integers(1, 3),
    st.integers(1, 400),
    st.booleans(),
    st.booleans(),
)
def test_attend(seed, count, head, group, window, wide, capped):
    attention = Attention(2 * group, 2, head, f32(0.2), f32(20 * capped), window, wide, None, None)
    qkv, table = rows(seed, count + 3, (2 * group + 4) * head), Rotary(1e4, (1.0,) * (head // 2)).table(512)
    segments = np.array([[0, 0, 3], [64, 0, count]])
    agree(lambda k: k.attend(k.upload(qkv), attention, k.upload(table), segments, k.store(384, attention)))


@pytest.mark.parametrize("kernels", KERNELS[1:], ids=lambda k: k.name)
def test_the_arithmetic_vectors(kernels):
    for case in load_cases("arithmetic"):
        assert PRIMITIVES[case["operation"]](kernels, case["input"]) == case["expect"], case["name"]


@pytest.mark.parametrize("k", KERNELS, ids=lambda k: k.name)
def test_the_example_in_the_spec(k):
    """Its numbers are read from the page, and worked out again."""
    text = (ROOT / "spec" / "packs.md").read_text().partition("*Example.*")[2].partition("\n\n")[0]
    numbers = np.array(re.findall(r"\d+\.\d+", text), f32)
    gram, h, folded, probes, causal, plain = (it.reshape(-1, 2) for it in np.split(numbers, [4, 6, 8, 12, 14]))

    def product(x, weight):
        return to_fixed(k.download(k.linear(k.upload(x), k.matrix(weight, np.zeros(2, f32))))).tolist()

    found = [product(h, gram), product(folded, probes), product(h, probes)]
    assert found == [to_fixed(it).tolist() for it in (folded, causal, plain)]


@pytest.mark.parametrize("name", CONFIGS)
def test_every_architecture_alone_batched_and_decoded(name):
    files, tokens = gotp.load_model(MODELS / name, "reference").files, np.arange(150) * 7 % 250
    expected = Model(files, KERNELS[0], resident=False).residuals(tokens)
    for kernels in KERNELS:
        model, cache = Model(files, kernels), KVCache([5, 150])
        *_, batched = model.run([tokens[3:40], tokens, tokens[:1]])
        steps = [list(model.run([(), part], cache))[-1] for part in np.split(tokens, [61, 62, 63, 64, 65, 130])]
        assert model.residuals(tokens).tobytes() == expected.tobytes()
        assert kernels.download(batched)[37:-1].tobytes() == expected[-1].tobytes()
        assert np.concatenate([kernels.download(step) for step in steps]).tobytes() == expected[-1].tobytes()
        assert model.logits(expected[-1]).tobytes() == Model(files, KERNELS[0]).logits(expected[-1]).tobytes()


def test_the_real_model_on_any_threads_and_with_flush_to_zero(real_model):
    tokens = sample_tokens(real_model.files, 70)
    expected = Model(real_model.files, ReferenceKernels(), resident=False).residuals(tokens).tobytes()
    assert real_model.residuals(tokens).tobytes() == expected
    assert torch.set_flush_denormal(True)
    try:
        assert f32(1e-38) / f32(100) == 0
        for kernels in KERNELS:
            selftest.check(kernels)
        for kernels in KERNELS[1:3]:
            assert Model(real_model.files, kernels, resident=False).residuals(tokens).tobytes() == expected
    finally:
        torch.set_flush_denormal(False)


def test_with_avx2_turned_off(real_model, tmp_path):
    plain = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": str(ROOT),
    }
    script = "import gotp, tools.digests; gotp.load_model().residuals(range(5, 45)).tofile('stream')"
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | plain, capture_output=True, text=True)
    assert "portable tile" in done.stdout, done.stderr
    assert (tmp_path / "stream").read_bytes() == real_model.residuals(range(5, 45)).tobytes()


def test_faulty_kernels_sign_nothing(tiny):
    class Fused(ReferenceKernels):
        def add(self, x, y, out):
            out[:] = np.nextafter(x + y, np.inf)

    with pytest.raises(Unchecked) as caught:
        gotp.Attester(Model(tiny.model.files, Fused()), tiny.pack)
    assert caught.value.reason == "kernel-fault"


def test_editing_a_step_or_a_constant_compiles_its_kernels_again(tmp_path):
    """On a copy of the source. Numba by itself notices only the file that a kernel stands in."""
    tuned, arithmetic = tmp_path / "tuned", tmp_path / "gotp_verifier" / "model" / "arithmetic.py"
    shutil.copytree(ROOT / "gotp" / "engine" / "tuned", tuned, ignore=shutil.ignore_patterns("__pycache__"))
    arithmetic.parent.mkdir(parents=True)
    (tmp_path / "gotp_verifier" / "__init__.py").touch()
    arithmetic.write_text("CONSTANT = 1")
    (tuned / "inner.py").write_text("from .compiling import step\ntwice = step(lambda x: 2 * x)")
    (tuned / "outer.py").write_text(
        "from gotp_verifier.model.arithmetic import CONSTANT\nfrom .compiling import kernel\nfrom .inner import twice\n"
        "@kernel\ndef run(): return twice(CONSTANT)"
    )

    def run():
        script = "from tuned.outer import run; print(run(), len(run.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-B", "-c", script], text=True).strip()

    assert [run(), run()] == ["2 0", "2 1"]
    (tuned / "inner.py").write_text("from .compiling import step\ntwice = step(lambda x: 3 * x)")
    assert run() == "3 0"
    arithmetic.write_text("CONSTANT = 5")
    assert run() == "15 0"


def test_an_arithmetic_is_a_value_that_reaches_the_attestation_and_the_verifier(tiny):
    class Nudged(ReferenceKernels):
        def add(self, x, y, out):
            out[:] = fit((x + y) * f32(1.01))

    other = Model(tiny.model.files, Nudged(Arithmetic("nudged/1", selftest.fingerprint(Nudged()))))
    attester = gotp.Attester(other, tiny_pack(other), tiny.key)
    attested = attester.attest("hello")
    pair = attested.attestation, attested.disclosure
    assert attested.reading.measurement.arithmetic == "nudged/1"
    assert attested.reading.values != tiny.read("hello").values
    assert gotp.Verifier(tiny.key.public, other, attester.pack).verify(*pair).reading == attested.reading
    with pytest.raises(Unchecked) as caught:
        gotp.Verifier(tiny.key.public, MODELS / "llama", attester.pack).verify(*pair)
    assert caught.value.reason == "unknown-arithmetic"
    with pytest.raises(gotp.InputError, match="needs the arithmetic"):
        gotp.Attester(other, tiny.pack)
