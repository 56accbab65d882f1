"""A model's tensors, prepared for one set of kernels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..support import limits
from . import layout
from .arithmetic import Floats, f32, fit, widen
from .kernels import Attention, Kernels, Norm
from .model_files import ModelFiles


@dataclass(frozen=True)
class Layer:
    attention: Attention
    norms: dict[str, Norm]
    matrices: dict[str, Any]


def stacked(files: ModelFiles, role: str, part: layout.Part) -> tuple[Any, Floats]:
    """A part's weight, with a row for each output, and its fitted bias (zero if it has none)."""
    a = files.architecture
    pieces = [files.tensor(name) for name in part.weights]
    if len({piece.dtype for piece in pieces}) > 1:
        pieces = [widen(piece) for piece in pieces]
    weight = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    if layout.is_transposed(a, role):
        weight = weight.T
    biases = [widen(files.tensor(name)) for name in part.biases]
    bias = np.concatenate(biases) if biases else np.zeros(len(weight), f32)
    if a.family == "gpt_neox" and role == "qkv":
        # Saved head by head; the graph takes all queries, then all keys, then all values.
        order = np.arange(len(weight)).reshape(a.heads, 3, a.head_dim).swapaxes(0, 1).ravel()
        return weight[order], bias[order]
    return weight, bias


def load_norm(files: ModelFiles, kernels: Kernels, role: str, part: layout.Part) -> Norm:
    a = files.architecture
    weight, bias = stacked(files, role, part)
    gain = fit(widen(weight) + f32(a.gain_offset))
    return Norm(kernels.upload(gain), kernels.upload(bias), f32(a.epsilon), a.centred)


def load_layer(files: ModelFiles, kernels: Kernels, index: int) -> Layer:
    a, norms, matrices = files.architecture, {}, {}
    for role, part in files.layers[index].items():
        if role.endswith("norm"):
            norms[role] = load_norm(files, kernels, role, part)
        else:
            matrices[role] = kernels.matrix(*stacked(files, role, part))
    attention = Attention(
        heads=a.heads,
        kv_heads=a.kv_heads,
        head_dim=a.head_dim,
        scale=f32(a.score_scale),
        cap=f32(a.score_cap),
        window=a.windows[index] or limits.MAX_TOKENS,
        # A bias can dwarf the rest of a query or key. Without one, 16 bits lose less than the product did.
        wide="qkv" in a.biased,
        query_norm=norms.get("query_norm"),
        key_norm=norms.get("key_norm"),
    )
    return Layer(attention, norms, matrices)
