"""Sixteen-lane vectors and raw pointers for Numba.

LLVM maps the lanes to whatever registers the CPU has. No instruction carries a fast-math flag, so a
multiply and an add are never fused or reordered.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
I32, I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def broadcast(builder: Any, value: Any, lanes: int = LANES) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    first = builder.insert_element(empty, value, I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(I32, lanes), None))


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _first_lanes(builder: Any, count: Any) -> Any:
    index = ir.Constant(ir.VectorType(I32, LANES), list(range(LANES)))
    return builder.icmp_signed("<", index, broadcast(builder, builder.trunc(count, I32)))


def _whole_or_part(builder: Any, count: Any, whole: Callable[[], Any], part: Callable[[Any], Any]) -> Any:
    """Only a row's last vector pays for a mask."""
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), likely=True) as (full, short):
        with full:
            first = (whole(), builder.block)
        with short:
            second = (part(_first_lanes(builder, count)), builder.block)
    if isinstance(first[0].type, ir.VoidType):
        return None
    merged = builder.phi(first[0].type)
    merged.add_incoming(*first)
    merged.add_incoming(*second)
    return merged


@intrinsic
def address(_: Any, array: Any) -> Any:
    """The caller must keep the array alive, so only a kernel's own arguments are given to this."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def retyped(_: Any, pointer: Any, element: Any) -> Any:
    result = types.CPointer(element.instance_type)
    return result(pointer, element), lambda c, builder, s, v: builder.bitcast(v[0], c.get_value_type(result))


@intrinsic
def _advance(_: Any, pointer: Any, count: Any) -> Any:
    return pointer(pointer, types.int64), lambda c, builder, s, values: builder.gep(values[0], values[1:])


@overload(operator.add, strict=False)
def _pointer_add(pointer: Any, count: Any) -> Any:
    return (lambda pointer, count: _advance(pointer, count)) if isinstance(pointer, types.CPointer) else None


@intrinsic
def load(_: Any, pointer: Any, count: Any) -> Any:
    """Up to sixteen elements; lanes past `count` are zero."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        source, name = builder.bitcast(values[0], vector.as_pointer()), f"llvm.masked.load.{_suffix(vector)}.p0"
        return _whole_or_part(
            builder,
            values[1],
            lambda: builder.load(source, align=1),
            lambda mask: call(builder, name, vector, source, I32(1), mask, vector(None)),
        )

    return Vector(pointer.dtype)(pointer, types.int64), emit


@intrinsic
def store(_: Any, pointer: Any, count: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _cast(context, builder, values[2], vector, Vector(pointer.dtype))
        target, name = builder.bitcast(values[0], lanes.type.as_pointer()), _suffix(lanes.type)
        _whole_or_part(
            builder,
            values[1],
            lambda: builder.store(lanes, target, align=1),
            lambda mask: call(builder, f"llvm.masked.store.{name}.p0", ir.VoidType(), lanes, target, I32(1), mask),
        )
        return context.get_dummy_value()

    return types.none(pointer, types.int64, vector), emit


@intrinsic
def keep(_: Any, vector: Any, count: Any, filler: Any) -> Any:
    """Replace the lanes past `count`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rest = _cast(context, builder, values[2], filler, vector)
        return _whole_or_part(builder, values[1], lambda: values[0], lambda m: builder.select(m, values[0], rest))

    return vector(vector, types.int64, filler), emit


def _cast(context: Any, builder: Any, value: Any, source: Any, target: Vector) -> Any:
    """Scalars fill every lane. Floats become integers by rounding to nearest, ties to even."""
    if not isinstance(source, Vector):
        return broadcast(builder, context.cast(builder, value, source, target.dtype))
    kind = context.get_value_type(target)
    if source == target:
        return value
    wider = target.dtype.bitwidth > source.dtype.bitwidth
    if isinstance(source.dtype, types.Float):
        if isinstance(target.dtype, types.Float):
            return builder.fpext(value, kind) if wider else builder.fptrunc(value, kind)
        return call(builder, f"llvm.lrint.{_suffix(kind)}.{_suffix(value.type)}", kind, value)
    if isinstance(target.dtype, types.Float):
        return builder.sitofp(value, kind)
    return builder.sext(value, kind) if wider else builder.trunc(value, kind)


def _converter(dtype: Any) -> Any:
    def convert(_: Any, value: Any) -> Any:
        return Vector(dtype)(value), lambda c, builder, s, v: _cast(c, builder, v[0], value, Vector(dtype))

    return intrinsic(convert)


floats, doubles, ints, longs = map(_converter, (types.float32, types.float64, types.int32, types.int64))


@intrinsic
def bits_as_floats(_: Any, vector: Any) -> Any:
    result = Vector(types.float32)
    return result(vector), lambda c, builder, s, v: builder.bitcast(v[0], c.get_value_type(result))


@intrinsic
def magnitude(_: Any, vector: Any) -> Any:
    return vector(vector), lambda c, b, s, v: call(b, f"llvm.fabs.{_suffix(v[0].type)}", v[0].type, v[0])


@intrinsic
def zero_below(_: Any, vector: Any, size: Any, floor: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        small = builder.fcmp_ordered("<", values[1], broadcast(builder, values[2]))
        return builder.select(small, values[0].type(None), values[0])

    return vector(vector, vector, vector.dtype), emit


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[0].type
        return call(builder, f"llvm.vector.reduce.add.{_suffix(kind)}", kind.element, values[0])

    return vector.dtype(vector), emit


@intrinsic
def lane_max(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = values[0]
        for distance in (8, 4, 2, 1):
            order = ir.Constant(ir.VectorType(I32, LANES), [lane ^ distance for lane in range(LANES)])
            lanes = _pick(">")(builder, lanes, builder.shuffle_vector(lanes, lanes, order))
        return builder.extract_element(lanes, I32(0))

    return vector.dtype(vector), emit


def _pick(order: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(order, a, b), a, b)


def _binary(on_floats: Any, on_integers: Any = None) -> Any:
    def apply(_: Any, left: Any, right: Any) -> Any:
        result = left if isinstance(left, Vector) else right
        operation = on_floats if isinstance(result.dtype, types.Float) else on_integers

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return operation(builder, *(_cast(context, builder, *kind, result) for kind in zip(values, (left, right))))

        return result(left, right), emit

    return intrinsic(apply)


def _define(symbol: Any, operation: Any) -> None:
    @overload(symbol, strict=False)
    def _(left: Any, right: Any) -> Any:
        ours = isinstance(left, Vector) or isinstance(right, Vector)
        return (lambda left, right: operation(left, right)) if ours else None


maximum, minimum = _binary(_pick(">")), _binary(_pick("<"))
_define(operator.add, _binary(ir.IRBuilder.fadd, ir.IRBuilder.add))
_define(operator.sub, _binary(ir.IRBuilder.fsub, ir.IRBuilder.sub))
_define(operator.mul, _binary(ir.IRBuilder.fmul, ir.IRBuilder.mul))
_define(operator.truediv, _binary(ir.IRBuilder.fdiv))
_define(operator.lshift, _binary(None, ir.IRBuilder.shl))
_define(operator.rshift, _binary(None, ir.IRBuilder.ashr))
