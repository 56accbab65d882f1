"""Attention on the int16 tile. Numbers wider than 16 bits go through it as a high and a low slice.

Keys are stored as panels of slots, and values as panels of columns, so that both products are tiles.
"""

from typing import Any, NamedTuple

import numpy as np

from gotp_verifier.model.arithmetic import ATTENTION_UNIT, SOFTMAX_UNIT, WIDE, f32

from .compiling import kernel, step
from .rows import exp, fit, norm_row, quantise_row, row_ratio, share
from .simd import LANES, address, doubles, floats, ints, keep, lane_max, lane_sum, load, longs, maximum, store
from .team import spread
from .tile import PANEL, ROWS, tile

# Low slices lie within ±256 and values within ±32767, so this many of their products fit int32.
_SLOTS_A_TILE = 256
_LOWEST = f32(-3e38)


class Store(NamedTuple):
    keys: Any  # int16 [slice, head, slot, column], in panels
    values: Any  # int16 [head, panel, slot, PANEL]
    steps: Any  # float32 [key | value, head, slot]
    norms: Any  # float32 [query | key, gain | bias, column], empty when heads are not normalised


class Scratch(NamedTuple):
    queries: Any  # int16 [slice, key head, row and group member, column]
    query_steps: Any
    # The rest have a first axis of threads.
    heads: Any  # float32 [thread, column]
    slices: Any  # int16 [thread, slice, column]
    dots: Any  # int32 [thread, pair of slices, ROWS, slot]
    weights: Any  # float32 [thread, slot]
    shares: Any  # int16 [thread, slice, ROWS, slot]
    totals: Any  # float64 [thread, ROWS * PANEL]


@step
def _rotate_and_slice(head: Any, width: int, rotary: Any, pairs: int, wide: bool, high: Any, low: Any) -> Any:
    for at in range(0, pairs, LANES):
        left = pairs - at
        cos, sin = load(rotary + at, left), load(rotary + pairs + at, left)
        first, second = load(head + at, left), load(head + pairs + at, left)
        store(head + at, left, fit(first * cos - second * sin))
        store(head + pairs + at, left, fit(second * cos + first * sin))
    if not wide:
        return quantise_row(head, width, high)
    ratio = row_ratio(head, width) * WIDE
    for at in range(0, width, LANES):
        whole = ints(load(head + at, width - at) * ratio)
        store(high + at, width + (width & 1) - at, whole >> 8)
        store(low + at, width + (width & 1) - at, whole - ((whole >> 8) << 8))
    return f32(1) / ratio


@step
def _prepare_row(source: Any, row: int, slot: int, rotary: Any, epsilon: Any, kv: Any, scratch: Any, part: int) -> None:
    slices, kv_heads, _, padded = kv.keys.shape
    head, width = address(scratch.heads[part]), kv.norms.shape[2]
    heads = len(source) // width - 2 * kv_heads
    group, wide, spare = heads // kv_heads, slices == 2, scratch.slices[part]
    for index in range(heads + kv_heads):
        start, is_key = address(source) + index * width, index >= heads
        if len(kv.norms):
            gain = address(kv.norms[np.int64(is_key)])
            norm_row(start, width, gain, gain + width, epsilon, False, head)
        else:
            for at in range(0, width, LANES):
                store(head + at, width - at, load(start + at, width - at))
        owner, member = (index - heads, 0) if is_key else (index // group, row * group + index % group)
        high = address(spare[0]) if is_key else address(scratch.queries[0, owner, member])
        low = address(spare[1]) if is_key else address(scratch.queries[slices - 1, owner, member])
        head_step = _rotate_and_slice(head, width, address(rotary), rotary.shape[1], wide, high, low)
        if not is_key:
            scratch.query_steps[owner, member] = head_step
            continue
        kv.steps[0, owner, slot] = head_step
        for piece in range(slices):
            target = address(kv.keys[piece, owner, slot - slot % PANEL]) + slot % PANEL * 2
            for at in range(0, padded, 2):
                target[at * PANEL], target[at * PANEL + 1] = spare[piece, at], spare[piece, at + 1]
        kv.steps[1, owner, slot] = quantise_row(start + kv_heads * width, width, high)
        for first in range(0, width, PANEL):
            target = address(kv.values[owner, first // PANEL, slot - slot % 2]) + slot % 2
            for at in range(min(PANEL, width - first)):
                target[2 * at] = high[first + at]


@step
def _prepare(qkv: Any, rotary: Any, segments: Any, epsilon: Any, kv: Any, scratch: Any, part: int, parts: int) -> None:
    segment, base = 0, 0
    for row in share(len(qkv), part, parts):
        while row >= base + segments[segment, 2]:
            base, segment = base + segments[segment, 2], segment + 1
        position = segments[segment, 1] + row - base
        _prepare_row(qkv[row], row, segments[segment, 0] + position, rotary[position], epsilon, kv, scratch, part)


@step
def _soften(
    dots: Any, plane: int, count: int, steps: Any, scale: Any, cap: Any, weights: Any, high: Any, low: Any
) -> Any:
    """One row's softmax, from its dot products to the slices of its shares. Returns a share's step."""
    key_steps, value_steps = steps
    top, top_step = floats(_LOWEST), floats(0)
    for at in range(0, count, LANES):
        left = count - at
        if plane:
            middle = doubles(load(dots + plane + at, left) + load(dots + 2 * plane + at, left))
            upper = doubles(load(dots + at, left)) * 256 + middle
            dot = floats(upper * 256 + doubles(load(dots + 3 * plane + at, left)))
        else:
            dot = floats(load(dots + at, left))
        score = dot * load(key_steps + at, left) * scale
        if cap:
            decay = exp(score * (f32(-2) / cap))
            score = (f32(1) - decay) / (f32(1) + decay) * cap
        store(weights + at, LANES, score)
        top, top_step = maximum(keep(score, left, _LOWEST), top), maximum(load(value_steps + at, left), top_step)
    best, best_step, total = lane_max(top), lane_max(top_step), longs(0)
    for at in range(0, count, LANES):
        weight = keep(exp(load(weights + at, LANES) - best), count - at, 0)
        total = total + longs(ints(weight * SOFTMAX_UNIT))
        store(weights + at, LANES, weight * load(value_steps + at, count - at))
    ratio = ATTENTION_UNIT * SOFTMAX_UNIT / (f32(lane_sum(total)) * best_step)
    for at in range(0, count, LANES):
        whole = ints(load(weights + at, LANES) * ratio)
        upper_slice = (whole + 256) >> 9
        store(high + at, LANES, upper_slice)
        store(low + at, LANES, whole - (upper_slice << 9))
    return best_step / ATTENTION_UNIT


@step
def _attend_tile(
    place: Any, head: int, first: int, rows: int, settings: Any, kv: Any, scratch: Any, part: int, out: Any
) -> None:
    """Rows `first` to `first + rows` of a key head's queries, which all belong to one sequence."""
    (origin, shift), (scale, cap, window, _) = place, settings
    slices, kv_heads, _, padded = kv.keys.shape
    width = kv.norms.shape[2]
    group = out.shape[1] // (width * kv_heads)
    start = max(0, first // group + shift + 1 - window) // PANEL * PANEL
    length = (first + rows - 1) // group + shift + 1 - start
    dots, shares, stride = scratch.dots[part], scratch.shares[part], scratch.dots.shape[3]

    for pair in range(slices * slices):
        queries = address(scratch.queries[pair // slices, head, first])
        keys = address(kv.keys[pair % slices, head, origin + start])
        for at in range(0, length, PANEL):
            panel = keys + at * padded
            tile(queries, padded, panel, padded // 2, rows, address(dots[pair]) + at, stride, panel)

    share_steps = address(scratch.heads[part])
    for row in range(rows):
        end = (first + row) // group + shift + 1 - start
        begin = max(0, end - window)
        high, low = address(shares[0, row]), address(shares[1, row])
        for at in range(0, begin, LANES):
            store(high + at, LANES, ints(0))
            store(low + at, LANES, ints(0))
        slot = origin + start + begin
        share_steps[row] = _soften(
            address(dots[0, row]) + begin,
            (slices - 1) * ROWS * stride,
            end - begin,
            (address(kv.steps[0, head]) + slot, address(kv.steps[1, head]) + slot),
            scratch.query_steps[head, first + row] * scale,
            cap,
            address(scratch.weights[part]),
            high + begin,
            low + begin,
        )
        store(high + end, LANES, ints(0))
        store(low + end, LANES, ints(0))

    upper, totals = address(dots), address(scratch.totals[part])
    lower = upper + ROWS * PANEL
    for column in range(0, width, PANEL):
        for at in range(0, length, _SLOTS_A_TILE):
            panel = address(kv.values[head, column // PANEL, origin + start + at])
            pairs = (min(_SLOTS_A_TILE, length - at) + 1) // 2
            tile(address(shares[0]) + at, stride, panel, pairs, rows, upper, PANEL, panel)
            tile(address(shares[1]) + at, stride, panel, pairs, rows, lower, PANEL, panel)
            for lane in range(0, rows * PANEL, LANES):
                total = doubles(load(upper + lane, LANES)) * 512 + doubles(load(lower + lane, LANES))
                store(totals + lane, LANES, total + load(totals + lane, LANES) if at else total)
        for row in range(rows):
            target = address(out[(first + row) // group]) + (head * group + (first + row) % group) * width
            for lane in range(0, min(PANEL, width - column), LANES):
                mixed = floats(load(totals + row * PANEL + lane, LANES)) * share_steps[row]
                store(target + column + lane, width - column - lane, fit(mixed))


@step
def _attend(segments: Any, settings: Any, kv: Any, scratch: Any, out: Any, part: int, parts: int) -> None:
    group, task, base = scratch.query_steps.shape[1] // len(out), 0, 0
    for segment in range(len(segments)):
        place, end = (segments[segment, 0], segments[segment, 1] - base), base + segments[segment, 2]
        for head in range(kv.keys.shape[1]):
            for first in range(base * group, end * group, ROWS):
                # Later rows see more keys, so threads take turns rather than halves.
                if task % parts == part:
                    _attend_tile(place, head, first, min(ROWS, end * group - first), settings, kv, scratch, part, out)
                task += 1
        base = end


@kernel
def attend(
    board: Any, qkv: Any, rotary: Any, segments: Any, out: Any, scale: Any, cap: Any, window: int, epsilon: Any,
    keys: Any, values: Any, steps: Any, norms: Any,
    queries: Any, query_steps: Any, heads: Any, slices: Any, dots: Any, weights: Any, shares: Any, totals: Any,
) -> None:  # fmt: skip
    # Numba takes in arrays much faster than tuples of them, so they are put together again here.
    kv = Store(keys, values, steps, norms)
    scratch = Scratch(queries, query_steps, heads, slices, dots, weights, shares, totals)
    spread(board, len(heads), _prepare, (qkv, rotary, segments, epsilon, kv, scratch))
    spread(board, len(heads), _attend, (segments, (scale, cap, window, epsilon), kv, scratch, out))
