"""Linear layers: weights packed into panels once, then int16 products over them."""

from typing import Any

import numpy as np

from gotp_verifier.model.arithmetic import BLOCK

from .compiling import kernel, step
from .rows import fit, quantise_row, share
from .simd import LANES, address, bits_as_floats, doubles, floats, ints, load, retyped, store
from .team import spread
from .tile import FETCHED, PANEL, ROWS, tile


@step
def _pack_panel(raw: Any, halves: bool, index: int, panels: Any, steps: Any, row: Any, pairs: Any) -> None:
    width, whole = len(row), retyped(address(pairs), np.int16)
    target = retyped(address(panels[index]), np.int32)
    for column in range(PANEL):
        output = index * PANEL + column
        if output < len(raw):
            source, singles = address(raw[output]), retyped(address(raw[output]), np.int32)
            for at in range(0, width, LANES):
                # A bfloat16 is the upper half of a binary32.
                bits = ints(load(source + at, width - at)) << 16 if halves else load(singles + at, width - at)
                store(address(row) + at, width - at, fit(bits_as_floats(bits)))
            steps[output] = quantise_row(address(row), width, whole)
        for pair in range(len(pairs)):
            target[pair * PANEL + column] = pairs[pair]


@step
def _pack_panels(raw: Any, halves: bool, panels: Any, steps: Any, rows: Any, pairs: Any, part: int, parts: int) -> None:
    for index in share(len(panels), part, parts):
        _pack_panel(raw, halves, index, panels, steps, rows[part], pairs[part])


@kernel
def pack(board: Any, raw: Any, halves: bool, panels: Any, steps: Any, rows: Any, pairs: Any) -> None:
    """`raw` holds bfloat16 or binary32 weights as int16. Columns past the last output are never read back."""
    spread(board, len(rows), _pack_panels, (raw, halves, panels, steps, rows, pairs))


@step
def _quantise_rows(x: Any, whole: Any, steps: Any, part: int, parts: int) -> None:
    for row in share(len(x), part, parts):
        steps[row] = quantise_row(address(x[row]), x.shape[1], address(whole[row]))


@step
def _multiply(
    whole: Any, steps: Any, panels: Any, scales: Any, out: Any, all_sums: Any, all_totals: Any, part: int, parts: int
) -> None:
    (count, width), sums, totals = whole.shape, address(all_sums[part]), address(all_totals[part])
    outputs, tiles = out.shape[1], (count + ROWS - 1) // ROWS
    for task in share(len(panels) * tiles, part, parts):
        index, first = task // tiles, task % tiles * ROWS
        rows, panel = min(ROWS, count - first), address(panels) + index * width * PANEL
        # Weights come from main memory, so the first four tiles of a panel fetch the next one.
        ahead = panel + (width * PANEL + task % tiles * (width // 2) * FETCHED if task % tiles < 4 else 0)
        for at in range(0, width, BLOCK):
            pairs, left = min(BLOCK, width - at) // 2, address(whole) + first * width + at
            tile(left, width, panel + at * PANEL, pairs, rows, sums, PANEL, ahead + at // 2 * FETCHED)
            if width > BLOCK:
                for lane in range(0, rows * PANEL, LANES):
                    total = doubles(load(sums + lane, LANES))
                    store(totals + lane, LANES, total + load(totals + lane, LANES) if at else total)
        for lane in range(0, min(PANEL, outputs - index * PANEL), LANES):
            column = index * PANEL + lane
            weight_step = load(address(scales[0]) + column, outputs - column)
            bias = load(address(scales[1]) + column, outputs - column)
            for row in range(rows):
                at = row * PANEL + lane
                dot = floats(load(totals + at, LANES)) if width > BLOCK else floats(load(sums + at, LANES))
                value = fit(dot * steps[first + row] * weight_step + bias)
                store(address(out) + (first + row) * outputs + column, outputs - column, value)


@kernel
def linear(
    board: Any, x: Any, panels: Any, scales: Any, out: Any, whole: Any, steps: Any, sums: Any, totals: Any
) -> None:
    """`scales` holds the weights' steps and the bias. `sums` and `totals` have a row for each part."""
    spread(board, len(sums) if len(x) >= 16 else 1, _quantise_rows, (x, whole, steps))
    spread(board, len(sums), _multiply, (whole, steps, panels, scales, out, sums, totals))
