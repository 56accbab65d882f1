"""How far the exact forward pass lies from the ordinary one in `transformers`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gotp_verifier.model.arithmetic import Floats
from gotp_verifier.model.graph import Model
from gotp_verifier.model.model_files import ModelFiles
from gotp_verifier.sources.models import open_model
from gotp_verifier.sources.packs import shipped_packs
from gotp_verifier.support.files import StrPath
from gotp_verifier.support.progress import Track, silent

from ..engine.loading import DEFAULT_MODEL, make_kernels
from ..monitor.hooks import tap
from ..probes.corpus_files import ordinary_prompts
from ..support.extras import is_installed
from .templates import compare_templates


def sample_tokens(files: ModelFiles, count: int) -> list[int]:
    """Everyday text, cut to `count` tokens or to the model's context."""
    tokens = files.tokenizer.inner.encode("\n\n".join(ordinary_prompts()), add_special_tokens=False).ids
    return list(np.resize(tokens, min(count, files.architecture.context)).tolist())


def load_stock(files: ModelFiles, **settings: Any) -> Any:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(files.folder, dtype=torch.float32, **settings).eval()


def stock_residuals(files: ModelFiles, tokens: Sequence[int]) -> Floats:
    import torch

    # Only eager attention applies Gemma's cap on scores.
    model, rows = load_stock(files, attn_implementation="eager" if files.architecture.score_cap else None), []
    with tap(model, range(files.architecture.layers + 1), lambda _, x: rows.append(x[0].clone())), torch.no_grad():
        model.base_model(torch.tensor([list(tokens)]), use_cache=False)
    return np.stack(rows)


def distance(exact: Floats, stock: Floats) -> dict[str, float]:
    """Each token's relative error after each layer: the median, and the worst layer's median over the last 64."""
    errors = np.linalg.norm(exact[1:] - stock[1:], axis=-1) / np.maximum(np.linalg.norm(stock[1:], axis=-1), 1e-30)
    return {"median": float(np.median(errors)), "worst_layer": float(np.median(errors[:, -64:], axis=1).max())}


def check_model(name: StrPath = DEFAULT_MODEL, tokens: int = 128, track: Track = silent) -> dict[str, Any]:
    """Try a model: whether every set of kernels agrees on it, and how it compares with `transformers`.

    Args:
        name: A Hugging Face id or a folder.
        tokens: How much text to compare on.
        track: Shows progress.

    Returns:
        Its `digest` and sizes, `kernels_agree`, its `template`'s digest, the `distance`, and how many sample `chats`
        give the `same` tokens or `differ`. The last two are None without the `torch` extra.

    Raises:
        InputError: The model is damaged or not supported.
        Unavailable: It could not be downloaded.
    """
    files, with_torch = open_model(name), is_installed("torch")
    ids, kernels = sample_tokens(files, tokens), ["fast", "reference", "torch"] if with_torch else ["fast", "reference"]
    runs = (
        Model(files, make_kernels(kind), resident=False).residuals(ids) for kind in track(kernels, "Running kernels")
    )
    exact = next(runs)
    agreements = [other.tobytes() == exact.tobytes() for other in runs]
    return {
        "supported": True,
        "name": files.name,
        "family": files.architecture.family,
        "weights": files.weights,
        "context": files.architecture.context,
        "digest": files.digest.hex(),
        "commit": files.commit,
        "template": files.template.digest.hex() if files.template else None,
        "chats": compare_templates(files) if with_torch and files.template else None,
        "shipped_pack": any(pack.header.model == files.digest for pack in shipped_packs()),
        "tokens": len(ids),
        "kernels": kernels,
        "kernels_agree": all(agreements),
        "distance": distance(exact, stock_residuals(files, ids)) if with_torch else None,
    }
