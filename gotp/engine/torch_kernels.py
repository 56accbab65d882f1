"""spec/arithmetic.md in eager torch, for CUDA and the CPU.

Eager operations are never fused. Torch may turn division by a Python number into multiplication, so
every division is between tensors. Exact products go through float64, which GPU tensor cores have.
"""

import os
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gotp_verifier import InputError
from gotp_verifier.model import arithmetic as constants
from gotp_verifier.model.arithmetic import EXACT_1, Arithmetic, Floats, Ints
from gotp_verifier.model.kernels import Attention, Norm
from gotp_verifier.model.reference import pieces

_SMALLEST, _LARGEST = float(constants.SMALLEST), float(constants.LARGEST)
_PIECE = 2**24

if hasattr(os, "register_at_fork"):
    # Torch's OpenMP threads do not survive a fork, and a child would wait for them.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class Matrix(NamedTuple):
    whole: Tensor
    step: Tensor
    bias: Tensor


def _divide(top: Any, bottom: Any) -> Tensor:
    like = top if isinstance(top, Tensor) else bottom
    top, bottom = (
        operand if isinstance(operand, Tensor) else like.new_full((1,), float(operand)) for operand in (top, bottom)
    )
    # On the CPU a divisor of one element counts as a scalar, unless it is spelt out in full.
    return torch.div(top, bottom + torch.zeros_like(top) if bottom.numel() == 1 else bottom)


def _sqrt(x: Tensor) -> Tensor:
    """Torch's roots can be one unit off, but one unit of float64 cannot move a float32 root's rounding."""
    return x.double().sqrt().float()


def _fit(x: Tensor) -> Tensor:
    return x.clamp(-_LARGEST, _LARGEST).masked_fill_(x.abs() < _SMALLEST, 0.0)


def _series(terms: Any, x: Tensor) -> Tensor:
    total = torch.full_like(x, float(terms[-1]))
    for term in reversed(terms[:-1]):
        total.mul_(x).add_(float(term))
    return total


def _exp(x: Tensor) -> Tensor:
    power = x.clamp(-float(constants.EXP_LIMIT), float(constants.EXP_LIMIT)) * float(constants.LOG2_E)
    whole = power.round()
    return _series(constants.EXP2_TERMS, power - whole) * ((whole.int() + 127) << 23).view(torch.float32)


def _ratio(unit: Any, x: Tensor, dim: int = -1) -> Tensor:
    return _divide(unit, x.abs().amax(dim, keepdim=True).clamp_min(_SMALLEST))


def _total(whole: Tensor, dim: int = -1) -> Tensor:
    return whole.sum(dim, keepdim=True, dtype=torch.float64).float()


def _quantise(x: Tensor, wide: bool = False) -> tuple[Tensor, Tensor]:
    ratio = _ratio(constants.INT16_MAX, x)
    squares = (x * ratio).round().double().square()
    largest = torch.stack([_total(block) for block in squares.split(constants.BLOCK, -1)]).amax(0)
    ratio = ratio * _divide(constants.NORM_LIMIT, _sqrt(largest).clamp_min(float(constants.NORM_LIMIT)))
    ratio = ratio * float(constants.WIDE) if wide else ratio
    return (x * ratio).round(), _divide(1, ratio)


class TorchKernels:
    name = "torch"
    chunk_rows = 2048

    def __init__(self, arithmetic: Arithmetic = EXACT_1, device: str | None = None) -> None:
        self.arithmetic = arithmetic
        try:
            self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
            torch.zeros(1, dtype=torch.float64, device=self.device)
        except (RuntimeError, AssertionError, TypeError) as error:
            raise InputError(f"torch cannot do float64 on the device {device!r}: {error!s:.120}") from None

    def upload(self, values: Floats) -> Tensor:
        return torch.tensor(np.ascontiguousarray(values), device=self.device)

    def download(self, values: Tensor) -> Floats:
        return values.cpu().numpy()

    def empty(self, rows: int, width: int) -> Tensor:
        return torch.empty((rows, width), dtype=torch.float32, device=self.device)

    def matrix(self, weight: Any, bias: Floats) -> Matrix:
        wholes, steps = [], []
        for rows in pieces(len(weight), weight.shape[1], _PIECE):
            stored = self.upload(weight[rows])
            whole, step = _quantise(
                _fit((stored.view(torch.bfloat16) if weight.dtype == np.uint16 else stored).float())
            )
            wholes.append(whole.short())
            steps.append(step[:, 0])
        return Matrix(torch.cat(wholes), torch.cat(steps), self.upload(bias))

    def linear(self, x: Tensor, matrix: Matrix) -> Tensor:
        whole, step = _quantise(x)
        left, blocks = whole.double(), matrix.whole.split(max(1, _PIECE // x.shape[1]))
        dots = torch.cat([(left @ block.double().T).float() for block in blocks], dim=1)
        return _fit(dots.mul_(step).mul_(matrix.step).add_(matrix.bias))

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        if norm.centred:
            ratio = _ratio(constants.INT16_MAX, x)
            x = _fit(x - _divide(_divide(_total((x * ratio).round()), x.shape[-1]), ratio))
        ratio = _ratio(constants.INT16_MAX, x)
        mean_square = _divide(_divide(_total((x * ratio).round().double().square()), x.shape[-1]), ratio * ratio)
        return _fit(x * _divide(1, _sqrt(mean_square + float(norm.epsilon))) * norm.gain + norm.bias)

    def add(self, x: Tensor, y: Tensor, out: Tensor) -> None:
        out.copy_(_fit(x + y))

    def activate(self, x: Tensor, terms: Floats, gated: bool) -> Tensor:
        x, gate = x.chunk(2, -1) if gated else (x, 1.0)
        logit = x * _series(terms, (x * x).clamp_max(float(constants.SQUARE_LIMIT)))
        return _fit(_fit(_divide(x, _exp(-logit) + 1.0)) * gate)

    def store(self, slots: int, attention: Attention) -> Tensor:
        """[key | value, head, slot, column]. The last column holds the step."""
        shape = (2, attention.kv_heads, slots, attention.head_dim + 1)
        return torch.empty(shape, dtype=torch.float32, device=self.device)

    def attend(self, qkv: Tensor, attention: Attention, rotary: Tensor, segments: Ints, store: Tensor) -> Tensor:
        a = attention
        query, key, value = qkv.view(len(qkv), -1, a.head_dim).split([a.heads, a.kv_heads, a.kv_heads], 1)
        if a.query_norm and a.key_norm:
            query, key = self.norm(query, a.query_norm), self.norm(key, a.key_norm)
        places = [(origin, first + row) for origin, first, count in segments.tolist() for row in range(count)]
        origins, positions = torch.tensor(places, device=self.device).T
        cos, sin = rotary[positions].split(1, 1)
        pairs = rotary.shape[2]

        def turned(heads: Tensor) -> Tensor:
            low, high, rest = heads.split([pairs, pairs, a.head_dim - 2 * pairs], -1)
            heads = torch.cat([_fit(low * cos - high * sin), _fit(high * cos + low * sin), rest], -1)
            return torch.cat(_quantise(heads, a.wide), -1).transpose(0, 1)

        store[0][:, origins + positions] = turned(key)
        store[1][:, origins + positions] = torch.cat(_quantise(value), -1).transpose(0, 1)
        queries, mixed, row = turned(query).unflatten(0, (a.kv_heads, -1)), [], 0
        for origin, first, count in segments.tolist():
            for piece in pieces(count, a.heads * (first + count), size=_PIECE):
                rows = slice(row + piece.start, row + piece.stop)
                start, end = max(0, first + piece.start + 1 - a.window), first + piece.stop
                age = positions[rows, None] - torch.arange(start, end, device=self.device)
                past = store[:, :, None, origin + start : origin + end]
                mixed.append(_mix(queries[:, :, rows], past, (age < 0) | (age >= a.window), a))
            row += count
        return torch.cat(mixed, 2).permute(2, 0, 1, 3).reshape(len(qkv), -1)

    def pool(self, x: Tensor, spans: Ints) -> Floats:
        means = []
        for start, end in spans.tolist():
            ratio = _ratio(constants.POOL_UNIT, x[start:end], 0)
            means.append(_divide(_divide(_total((x[start:end] * ratio).round(), 0), end - start), ratio))
        return self.download(_fit(torch.cat(means)))


def _mix(queries: Tensor, past: Tensor, hidden: Tensor, a: Attention) -> Tensor:
    (keys, values), (key_step, value_step) = past[..., :-1].double(), past[..., -1].unsqueeze(-2)
    score = (queries[..., :-1].double() @ keys.mT).float() * key_step * (queries[..., -1:] * float(a.scale))
    if a.cap:
        decay = _exp(score * float(np.float32(-2) / a.cap))
        score = _divide(1.0 - decay, 1.0 + decay) * float(a.cap)
    weight = _exp(score - score.masked_fill(hidden, -torch.inf).amax(-1, keepdim=True)).masked_fill_(hidden, 0.0)
    top_step = value_step.masked_fill(hidden, 0.0).amax(-1, keepdim=True)
    total = _total((weight * float(constants.SOFTMAX_UNIT)).round())
    share = (weight * value_step * _divide(constants.ATTENTION_UNIT * constants.SOFTMAX_UNIT, total * top_step)).round()
    return _fit((share.double() @ values).float() * _divide(top_step, constants.ATTENTION_UNIT))
