"""The two-layer MLP that stands beside linear probes, and its weights as plain data."""

import warnings
from typing import Any

import msgspec
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ...support.stats import Array


def make_mlp(seed: int, hidden: int = 64, penalty: float = 10.0, passes: int = 25) -> Any:
    network = MLPRegressor(hidden_layer_sizes=(hidden,), alpha=penalty, max_iter=passes, random_state=seed)
    return make_pipeline(StandardScaler(), network)


def fit_quietly(estimator: Any, x: Array, y: Array) -> Any:
    """Stopping after few passes is the regulariser, so it is not worth a warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return estimator.fit(x, y)


class Network(msgspec.Struct, frozen=True):
    """relu(x · hidden + hidden_bias) · output + output_bias, with the scaling of x folded in."""

    hidden: list[list[float]]
    hidden_bias: list[float]
    output: list[float]
    output_bias: float

    @staticmethod
    def of(fitted: Any) -> "Network":
        scaler, network = fitted
        hidden = network.coefs_[0] / scaler.scale_[:, None]
        bias = network.intercepts_[0] - scaler.mean_ @ hidden
        return Network(
            hidden.tolist(), bias.tolist(), network.coefs_[1][:, 0].tolist(), float(network.intercepts_[1][0])
        )

    @property
    def parameters(self) -> int:
        return (len(self.hidden) + 2) * len(self.output) + 1

    def __call__(self, x: Array) -> Array:
        scores: Array = np.maximum(x @ np.array(self.hidden) + self.hidden_bias, 0) @ self.output + self.output_bias
        return scores


class LayerNetwork(msgspec.Struct, frozen=True):
    """A network that reads one layer of the model with this digest."""

    model: str
    layer: int
    network: Network
