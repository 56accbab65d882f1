"""A pack's reply probes as plain vectors, for work on single tokens outside the exact arithmetic."""

from typing import NamedTuple

import numpy as np

from gotp_verifier import Pack

from ..support.stats import Array


class TokenProbes(NamedTuple):
    """One row a term. On one token, the mean and the last token are the same, so a probe's parts add up."""

    layers: Array  # [term]
    weights: Array  # [term, width]: a reading is weights · h + bias
    bias: Array  # [term]
    directions: Array  # [term, width]: the probe before it was folded with Φ


def token_probes(pack: Pack, layer: int | None = None) -> TokenProbes:
    """Each at the layer that the pack chose for it, or all at `layer`."""
    side, count = pack.side("assistant"), len(pack.terms)
    layers = np.array(pack.header.views[side].layers if layer is None else [layer] * count)
    weights, bias, unfolded = (
        table[layers, range(count)] for table in (*pack.readout(side), pack.arrays[f"{side}.unfolded"])
    )
    weights, directions = (rows.reshape(count, -1, pack.header.width).sum(axis=1) for rows in (weights, unfolded * 1.0))
    return TokenProbes(layers, weights, bias, directions)
