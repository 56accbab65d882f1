"""Memory and fidelity on a synthetic checkpoint as wide as Llama 3 8B, with outlier channels. It writes 2 GB."""

import resource
import sys
import tempfile
from pathlib import Path

import numpy as np

from tools.vectors.models import CONFIGS, tensors, write_model

from .common import peak_of_child, report

WIDE = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
WIDE |= {"vocab_size": 128256, "max_position_embeddings": 8192, "rope_theta": 500000.0}
OUTLIERS = [7, 1500, 3333]


def draw(name, *shape, spread):
    values = np.random.default_rng(list(name.encode())).standard_normal(shape, np.float32)
    values *= np.float32(0.4 if len(shape) == 1 else 0.06)
    if "embed" in name:
        values[:, OUTLIERS] *= 100
    elif "down_proj" in name:
        values[OUTLIERS] *= 100
    return values


def write(folder, layers):
    config = CONFIGS["llama"][1] | WIDE | {"num_hidden_layers": int(layers)}
    write_model(Path(folder), config, tensors(config, "BF16", draw=draw))


def audit(folder, count):
    """What the reference verifier does for a batch of replies: one pass, then their logits."""
    from gotp_verifier.model.graph import Model
    from gotp_verifier.model.model_files import ModelFiles
    from gotp_verifier.model.reference import ReferenceKernels
    from gotp_verifier.reading.pooling import Job, pool

    model = Model(ModelFiles(Path(folder)), ReferenceKernels(), resident=False)
    last = model.architecture.layers
    jobs = [
        Job(range(at, at + 128), [(0, 128)], (), range(120, 128), frozenset([last])) for at in range(0, int(count), 128)
    ]
    print(model.digest.hex(), model.logits(pool(model, jobs)[0].kept[last]).argmax())


def tuned(folder):
    import gotp

    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    model = gotp.load_model(folder)
    before, weights = resident(), model.files.weights - model.architecture.vocabulary * model.architecture.width
    model.residuals(range(128))
    print(
        f"Tuned kernels: {(resident() - before) / weights:.2f} bytes held for each weight of the layers",
        file=sys.stderr,
    )


def fidelity(folder):
    import gotp
    from gotp.research.fidelity import distance, stock_residuals

    model, tokens = gotp.load_model(folder), list(range(0, 25600, 100))
    text = "median {median:.1e}, worst layer {worst_layer:.1e}".format(
        **distance(model.residuals(tokens), stock_residuals(model.files, tokens))
    )
    print(f"Distance from transformers float32: {text}", file=sys.stderr)


def step(*arguments):
    return peak_of_child("-m", "benchmarks.wide_model", *arguments)


if __name__ == "__main__" and sys.argv[1:]:
    globals()[sys.argv[1]](*sys.argv[2:])
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for layers in (1, 3):
            step("write", folder, layers)
            report(f"Reference kernels, {layers} layers, 512 tokens", f"{step('audit', folder, 512):.0f} MB")
        step("tuned", folder)
        step("fidelity", folder)
