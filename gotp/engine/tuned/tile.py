"""The one integer micro-kernel, behind every product in the linear layers and in attention.

It multiplies up to ROWS rows of int16 by a *panel*: PANEL columns stored as [pair of inputs, column, 2].
Sums wrap in int32, and callers keep the true sums within it.
"""

from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import intrinsic

from .compiling import step
from .simd import I32, I64, broadcast, call


class Target(NamedTuple):
    name: str
    lanes: int
    vectors: int
    rows: int
    instruction: str


def _target() -> Target:
    """The tile is as large as the CPU's registers can hold."""
    chosen = numba.config.CPU_FEATURES
    features = (codegen.get_host_cpu_features() if chosen is None else chosen).split(",")
    if "+avx512vnni" in features and "+avx512bw" in features:
        return Target("avx512-vnni", 16, 4, 6, "llvm.x86.avx512.vpdpwssd.512")
    if "+avx512bw" in features:
        return Target("avx512", 16, 4, 6, "llvm.x86.avx512.pmaddw.d.512")
    if "+avx2" in features:
        return Target("avx2", 8, 2, 5, "llvm.x86.avx2.pmadd.wd")
    return Target("portable", 4, 4, 3, "")


TARGET = _target()
ROWS = TARGET.rows
PANEL = TARGET.lanes * TARGET.vectors
_SUMS = ir.VectorType(I32, TARGET.lanes)
_PAIRS = ir.VectorType(ir.IntType(16), 2 * TARGET.lanes)
# The tile prefetches this many int16 for each pair of inputs, so four tiles fetch the next panel.
FETCHED = PANEL // 2


def _multiply_add(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    if TARGET.name == "avx512-vnni":
        return call(builder, TARGET.instruction, _SUMS, sums, left, right)
    if TARGET.instruction:
        return builder.add(sums, call(builder, TARGET.instruction, _SUMS, left, right))
    # LLVM turns this pattern into pmaddwd on SSE2 and into widening multiplies on NEON.
    wide = ir.VectorType(I32, _PAIRS.count)
    products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
    even, odd = (
        builder.shuffle_vector(products, products, _SUMS(list(range(first, wide.count, 2)))) for first in (0, 1)
    )
    return builder.add(sums, builder.add(even, odd))


def _emit_rows(builder: Any, rows: int, values: Any) -> None:
    left, left_stride, panel, pairs, _, out, out_stride, ahead = values

    def at(pointer: Any, offset: Any, kind: Any) -> Any:
        return builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer())

    sums = [[cgutils.alloca_once_value(builder, _SUMS(None)) for _ in range(TARGET.vectors)] for _ in range(rows)]
    starts = [builder.gep(left, [builder.mul(left_stride, I64(row))]) for row in range(rows)]
    with cgutils.for_range(builder, pairs) as loop:
        soon = at(ahead, builder.mul(loop.index, I64(FETCHED)), ir.IntType(8))
        call(builder, "llvm.prefetch.p0", ir.VoidType(), soon, I32(0), I32(2), I32(1))
        line = builder.gep(panel, [builder.mul(loop.index, I64(2 * PANEL))])
        columns = [builder.load(at(line, I64(v * _PAIRS.count), _PAIRS), align=2) for v in range(TARGET.vectors)]
        for start, row_sums in zip(starts, sums):
            pair = builder.load(at(start, builder.mul(loop.index, I64(2)), I32), align=2)
            repeated = builder.bitcast(broadcast(builder, pair, TARGET.lanes), _PAIRS)
            for total, column in zip(row_sums, columns):
                builder.store(_multiply_add(builder, builder.load(total), repeated, column), total)
    for row, row_sums in enumerate(sums):
        for vector, total in enumerate(row_sums):
            offset = builder.add(builder.mul(out_stride, I64(row)), I64(vector * TARGET.lanes))
            builder.store(builder.load(total), at(out, offset, _SUMS), align=4)


@intrinsic
def _tile(
    _: Any, left: Any, stride: Any, panel: Any, pairs: Any, rows: Any, out: Any, out_stride: Any, ahead: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for count in range(1, ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", values[4], I64(count))):
                _emit_rows(builder, count, values)
        return context.get_dummy_value()

    size = types.int64
    return types.none(left, size, panel, size, size, out, size, ahead), emit


@step
def tile(left: Any, stride: int, panel: Any, pairs: int, rows: int, out: Any, out_stride: int, ahead: Any) -> None:
    _tile(left, stride, panel, pairs, rows, out, out_stride, ahead)
