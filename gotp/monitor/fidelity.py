"""How far the exact forward pass lies from the ordinary one in `transformers`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gotp_verifier.model.arithmetic import Floats
from gotp_verifier.model.checkpoint import Checkpoint

from ..packs.corpus_files import ordinary_prompts
from .hooks import tap


def sample_tokens(checkpoint: Checkpoint, count: int) -> list[int]:
    """Everyday text, cut to `count` tokens or to the model's context."""
    tokens = checkpoint.tokenizer.inner.encode("\n\n".join(ordinary_prompts()), add_special_tokens=False).ids
    return list(np.resize(tokens, min(count, checkpoint.architecture.context)).tolist())


def load_stock(checkpoint: Checkpoint, **settings: Any) -> Any:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(checkpoint.folder, dtype=torch.float32, **settings).eval()


def stock_residuals(checkpoint: Checkpoint, tokens: Sequence[int]) -> Floats:
    import torch

    # Only eager attention applies Gemma's cap on scores.
    model, rows = load_stock(checkpoint, attn_implementation="eager" if checkpoint.architecture.score_cap else None), []
    with tap(model, range(checkpoint.architecture.layers + 1), lambda _, x: rows.append(x[0].clone())), torch.no_grad():
        model.base_model(torch.tensor([list(tokens)]), use_cache=False)
    return np.stack(rows)


def distance(exact: Floats, stock: Floats) -> dict[str, float]:
    """Each token's relative error after each layer: the median, and the worst layer's median over the last 64."""
    errors = np.linalg.norm(exact[1:] - stock[1:], axis=-1) / np.maximum(np.linalg.norm(stock[1:], axis=-1), 1e-30)
    return {"median": float(np.median(errors)), "worst_layer": float(np.median(errors[:, -64:], axis=1).max())}
