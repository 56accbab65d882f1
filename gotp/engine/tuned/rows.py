"""Steps that work on one row at a time, and the kernels that spread them over threads."""

from typing import Any

import numpy as np

from gotp_verifier.model.arithmetic import (
    BLOCK,
    EXP2_TERMS,
    EXP_LIMIT,
    INT16_MAX,
    LARGEST,
    LOG2_E,
    NORM_LIMIT,
    POOL_UNIT,
    SMALLEST,
    SQUARE_LIMIT,
    f32,
)

from .compiling import kernel, step
from .simd import (
    LANES,
    address,
    bits_as_floats,
    floats,
    ints,
    lane_max,
    lane_sum,
    load,
    longs,
    magnitude,
    maximum,
    minimum,
    store,
    zero_below,
)
from .team import spread


@step
def share(total: int, part: int, parts: int) -> Any:
    return range(total * part // parts, total * (part + 1) // parts)


@step
def fit(x: Any) -> Any:
    return zero_below(minimum(maximum(x, -LARGEST), LARGEST), magnitude(x), SMALLEST)


@step
def exp(x: Any) -> Any:
    power = minimum(maximum(x, -EXP_LIMIT), EXP_LIMIT) * LOG2_E
    whole = ints(power)
    f, c = power - floats(whole), EXP2_TERMS
    series = ((((f * c[5] + c[4]) * f + c[3]) * f + c[2]) * f + c[1]) * f + c[0]
    return series * bits_as_floats((whole + 127) << 23)


@step
def _coarse_ratio(x: Any, width: int) -> Any:
    top = floats(SMALLEST)
    for at in range(0, width, LANES):
        top = maximum(magnitude(load(x + at, width - at)), top)
    return INT16_MAX / lane_max(top)


@step
def _square_sum(x: Any, width: int, ratio: Any) -> Any:
    total = longs(0)
    for at in range(0, width, LANES):
        whole = ints(load(x + at, width - at) * ratio)
        total = total + longs(whole * whole)
    return f32(lane_sum(total))


@step
def row_ratio(x: Any, width: int) -> Any:
    """What a row is multiplied by before it is rounded to int16."""
    ratio, largest = _coarse_ratio(x, width), f32(0)
    for at in range(0, width, BLOCK):
        largest = max(largest, _square_sum(x + at, min(BLOCK, width - at), ratio))
    return ratio * (NORM_LIMIT / max(np.sqrt(largest), NORM_LIMIT))


@step
def quantise_row(x: Any, width: int, out: Any) -> Any:
    """Write the row as int16, padded with a zero to an even length, and return its step."""
    ratio = row_ratio(x, width)
    for at in range(0, width, LANES):
        store(out + at, width + (width & 1) - at, ints(load(x + at, width - at) * ratio))
    return f32(1) / ratio


@step
def norm_row(x: Any, width: int, gain: Any, bias: Any, epsilon: Any, centred: bool, out: Any) -> None:
    if centred:
        ratio, total = _coarse_ratio(x, width), longs(0)
        for at in range(0, width, LANES):
            total = total + longs(ints(load(x + at, width - at) * ratio))
        mean = f32(lane_sum(total)) / f32(width) / ratio
        for at in range(0, width, LANES):
            store(out + at, width - at, fit(load(x + at, width - at) - mean))
        x = out
    ratio = _coarse_ratio(x, width)
    scale = f32(1) / np.sqrt(_square_sum(x, width, ratio) / f32(width) / (ratio * ratio) + epsilon)
    for at in range(0, width, LANES):
        left = width - at
        store(out + at, left, fit(load(x + at, left) * scale * load(gain + at, left) + load(bias + at, left)))


@step
def _activate_row(x: Any, width: int, terms: Any, count: int, gated: bool, out: Any) -> None:
    for at in range(0, width, LANES):
        value = load(x + at, width - at)
        square, series = minimum(value * value, SQUARE_LIMIT), floats(terms[count - 1])
        for index in range(count - 2, -1, -1):
            series = series * square + terms[index]
        value = fit(value / (exp(value * series * f32(-1)) + f32(1)))
        store(out + at, width - at, fit(value * load(x + width + at, width - at)) if gated else value)


@step
def _norm_rows(x: Any, gain: Any, bias: Any, epsilon: Any, centred: bool, out: Any, part: int, parts: int) -> None:
    for row in share(len(x), part, parts):
        norm_row(address(x[row]), len(gain), address(gain), address(bias), epsilon, centred, address(out[row]))


@kernel
def norm(board: Any, x: Any, gain: Any, bias: Any, epsilon: Any, centred: bool, out: Any, parts: int) -> None:
    spread(board, parts, _norm_rows, (x, gain, bias, epsilon, centred, out))


@step
def _add_rows(x: Any, y: Any, out: Any, part: int, parts: int) -> None:
    for row in share(len(x), part, parts):
        first, second, target = address(x[row]), address(y[row]), address(out[row])
        for at in range(0, x.shape[1], LANES):
            left = x.shape[1] - at
            store(target + at, left, fit(load(first + at, left) + load(second + at, left)))


@kernel
def add(board: Any, x: Any, y: Any, out: Any, parts: int) -> None:
    spread(board, parts, _add_rows, (x, y, out))


@step
def _activate_rows(x: Any, terms: Any, gated: bool, out: Any, part: int, parts: int) -> None:
    for row in share(len(x), part, parts):
        _activate_row(address(x[row]), out.shape[1], address(terms), len(terms), gated, address(out[row]))


@kernel
def activate(board: Any, x: Any, terms: Any, gated: bool, out: Any, parts: int) -> None:
    spread(board, parts, _activate_rows, (x, terms, gated, out))


@kernel
def pool(x: Any, spans: Any, out: Any) -> None:
    width, source = x.shape[1], address(x)
    for index in range(len(spans)):
        start, end = spans[index, 0], spans[index, 1]
        for at in range(0, width, LANES):
            top, total, left = floats(SMALLEST), longs(0), width - at
            for row in range(start, end):
                top = maximum(magnitude(load(source + row * width + at, left)), top)
            ratio = POOL_UNIT / top
            for row in range(start, end):
                total = total + longs(ints(load(source + row * width + at, left) * ratio))
            store(address(out) + index * width + at, left, fit(floats(total) / f32(end - start) / ratio))
