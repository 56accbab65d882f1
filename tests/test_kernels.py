"""Every set of kernels gives the same bits, whatever the machine is doing."""

import os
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
from gotp.kernels import make_kernels
from gotp.kernels.tuned.kernels import FastKernels
from gotp.monitor.fidelity import sample_tokens
from gotp_verifier import Unchecked
from gotp_verifier.model import selftest
from gotp_verifier.model.arithmetic import ACTIVATIONS, f32, fit
from gotp_verifier.model.graph import Cache, Model
from gotp_verifier.model.kernels import Attention, Norm
from gotp_verifier.model.reference import ReferenceKernels
from gotp_verifier.model.rotary import Rotary
from tools.vectors.models import CONFIGS

from .conftest import MODELS, ROOT

KERNELS = [ReferenceKernels(), FastKernels(1), FastKernels(3), make_kernels("torch")]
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


def test_the_example_in_the_spec():
    cases = {case["name"]: case["expect"] for case in load_cases("arithmetic")}
    assert cases["linear-example-gram-times-h"]["fixed"] == [[1584, 117]]
    assert cases["linear-example-causal-readings"]["fixed"] == [[1437, 1291]]
    assert cases["linear-example-euclidean-readings"]["fixed"] == [[570, 540]]


@pytest.mark.parametrize("name", CONFIGS)
def test_every_architecture_alone_batched_and_decoded(name):
    checkpoint, tokens = gotp.load_model(MODELS / name, "reference").checkpoint, np.arange(150) * 7 % 250
    expected = Model(checkpoint, KERNELS[0], resident=False).residuals(tokens)
    for kernels in KERNELS:
        model, cache = Model(checkpoint, kernels), Cache([5, 150])
        *_, batched = model.run([tokens[3:40], tokens, tokens[:1]])
        steps = [list(model.run([(), part], cache))[-1] for part in np.split(tokens, [61, 62, 63, 64, 65, 130])]
        assert model.residuals(tokens).tobytes() == expected.tobytes()
        assert kernels.download(batched)[37:-1].tobytes() == expected[-1].tobytes()
        assert np.concatenate([kernels.download(step) for step in steps]).tobytes() == expected[-1].tobytes()
        assert model.logits(expected[-1]).tobytes() == Model(checkpoint, KERNELS[0]).logits(expected[-1]).tobytes()


def test_the_real_model_on_any_threads_and_with_flush_to_zero(real_model):
    tokens = sample_tokens(real_model.checkpoint, 70)
    expected = Model(real_model.checkpoint, ReferenceKernels(), resident=False).residuals(tokens).tobytes()
    assert real_model.residuals(tokens).tobytes() == expected
    assert torch.set_flush_denormal(True)
    try:
        assert f32(1e-38) / f32(100) == 0
        for kernels in KERNELS:
            selftest.check(kernels)
        for kernels in KERNELS[1:3]:
            assert Model(real_model.checkpoint, kernels, resident=False).residuals(tokens).tobytes() == expected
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
        gotp.Attester(Model(tiny.model.checkpoint, Fused()), tiny.pack)
    assert caught.value.reason == "kernel-fault"
