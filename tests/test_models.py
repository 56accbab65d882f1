"""The graph against `transformers`, and what a checkpoint must be."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import torch

import gotp
from gotp.research.fidelity import distance, load_stock, sample_tokens, stock_residuals
from gotp_verifier.model.architecture import Architecture
from gotp_verifier.model.identity import model_digest
from gotp_verifier.model.rotary import Rotary
from tools.vectors.models import CONFIGS, tensors, write_model

from .conftest import MODELS, TINY_PACK

LLAMA = CONFIGS["llama"][1]


@pytest.mark.parametrize("name", CONFIGS)
def test_each_family_matches_transformers(name):
    model, tokens = gotp.load_model(MODELS / name), (np.arange(150) ** 2 % 250).tolist()
    exact = model.residuals(tokens)
    assert distance(exact, stock_residuals(model.files, tokens))["worst_layer"] < 5e-4
    with torch.no_grad():
        logits = load_stock(model.files, attn_implementation="eager")(torch.tensor([tokens])).logits[0].numpy()
    assert np.linalg.norm(model.logits(exact[-1]) - logits) < 5e-4 * np.linalg.norm(logits)


@pytest.mark.parametrize("name", CONFIGS)
def test_saving_again_with_transformers_changes_no_bit(name, tmp_path):
    model = gotp.load_model(MODELS / name)
    load_stock(model.files).save_pretrained(tmp_path, max_shard_size="40KB")
    again = gotp.load_model(tmp_path)
    assert again.architecture == model.architecture
    assert again.residuals(range(20)).tobytes() == model.residuals(range(20)).tobytes()


@pytest.mark.parametrize(
    ("name", "count"), [(gotp.DEFAULT_MODEL, 2048), ("openai-community/gpt2", 1024), ("EleutherAI/pythia-160m", 2048)]
)
@pytest.mark.real
def test_real_models_stay_close_at_long_context(name, count):
    model = gotp.load_model(name)
    tokens = sample_tokens(model.files, count)
    found = distance(model.residuals(tokens), stock_residuals(model.files, tokens))
    assert len(tokens) == count
    assert found["median"] < 1e-3
    assert found["worst_layer"] < 2e-3


def test_the_digest_covers_all_that_matters_and_nothing_else(tmp_path, tiny_model):
    def digest(name, config=LLAMA, seed="", shards=1):
        return gotp.load_model(write_model(tmp_path / name, config, tensors(config, "BF16", seed), shards)).digest

    assert digest("moved", LLAMA | {"use_cache": False}, shards=4) == tiny_model.digest
    assert digest("weights", seed="x") != tiny_model.digest
    assert digest("theta", LLAMA | {"rope_theta": 501.0}) != tiny_model.digest
    with (tmp_path / "moved" / "tokenizer.json").open("a") as file:
        file.write(" ")
    assert gotp.load_model(tmp_path / "moved").digest != tiny_model.digest


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "mamba"}, "mamba"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}, "yarn"),
        ({"hidden_act": "relu2"}, "relu2"),
        ({"rms_norm_eps": None}, "rms_norm_eps"),
        ({"hidden_size": 64}, "shape"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
    ],
)
def test_unsupported_settings_are_refused_by_name(cli, tmp_path, changes, named):
    shutil.copytree(MODELS / "llama", "model")
    (tmp_path / "model" / "config.json").write_text(json.dumps(LLAMA | changes))
    assert named in cli("model", "check", "model", status=2).err


def test_adapters_pickles_and_damage_are_refused(cli, tmp_path):
    folder = shutil.copytree(MODELS / "llama", tmp_path / "model")
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    assert "fetch the model again" in cli("model", "check", folder, status=2).err
    weights.rename(folder / "pytorch_model.bin")
    assert "no pickles" in cli("model", "check", folder, status=2).err
    (folder / "adapter_config.json").write_text("{}")
    assert "merge it" in cli("model", "check", folder, status=2).err


def test_weights_replaced_under_a_loaded_model_are_not_signed(tmp_path):
    model = gotp.load_model(write_model(tmp_path, LLAMA, tensors(LLAMA, "BF16")))
    write_model(tmp_path, LLAMA, tensors(LLAMA, "F32", "other"))
    with pytest.raises(gotp.InputError, match="changed while"):
        model.residuals([1])


def test_model_check(cli):
    found = cli("model", "check", MODELS / "gemma2", "--json").json
    assert found["kernels"] == ["fast", "reference", "torch"]
    assert found["kernels_agree"]
    assert 0 < found["distance"]["median"] < 2e-4


def test_a_later_setting_changes_only_the_digests_of_models_that_use_it(tiny_model):
    files = tiny_model.files
    later_rotary = dataclasses.make_dataclass("R", [("ramp", float, 0.0)], bases=(Rotary,), frozen=True)
    later = dataclasses.make_dataclass("A", [("experts", int, 0)], bases=(Architecture,), frozen=True)

    def digest(ramp=0.0, experts=0):
        rotary = tuple(later_rotary(**vars(it), ramp=ramp) for it in files.architecture.rotary)
        settings = later(**vars(files.architecture) | {"rotary": rotary}, experts=experts)
        return model_digest(settings, files.hash_tensors(), files.tokenizer.digest)

    assert digest() == gotp.Pack.load(TINY_PACK).header.model
    assert len({digest(), digest(ramp=0.5), digest(experts=8)}) == 3
