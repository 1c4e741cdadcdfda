"""A 64-byte vector type for Numba kernels.

Rows of tag scores are too short for LLVM's loop vectorizer, which leaves most of such a row to its scalar remainder
loop. With explicit vectors a row of 17 tags is two instructions. LLVM splits them for processors with narrower ones.

Arrays must be C-contiguous, and are indexed flat, without bounds checks.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

LANES_32, LANES_64 = 16, 8  # float32 and float64 values in one vector
_Lowered = tuple[Any, Callable[..., Any]]
intrinsic: Callable[[Callable[..., _Lowered]], Callable[..., Any]] = extending.intrinsic


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, 512 // dtype.bitwidth
        self.llvm = ir.VectorType(ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), self.lanes)
        self.suffix = f"v{self.lanes}f{dtype.bitwidth}"
        super().__init__(name=f"Vector({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), lanes), None))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _Vector(array_type.dtype).llvm.as_pointer())


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    positions = ir.Constant(ir.VectorType(ir.IntType(32), lanes), list(range(lanes)))
    return builder.icmp_signed("<", positions, _repeat(builder, builder.trunc(count, ir.IntType(32)), lanes))


@intrinsic
def splat(_: Any, value: Any) -> _Lowered:
    """`value` in every lane."""
    vector = _Vector(value)
    return vector(value), lambda context, builder, signature, args: _repeat(builder, args[0], vector.lanes)


@intrinsic
def load(_: Any, array: Any, index: Any) -> _Lowered:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=1)

    return _Vector(array.dtype)(array, types.intp), lower


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> _Lowered:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=1)

    return types.void(array, types.intp, _Vector(array.dtype)), lower


@intrinsic
def load_first(_: Any, array: Any, index: Any, count: Any) -> _Lowered:
    """Reads only the first `count` lanes; the others are 0."""
    vector = _Vector(array.dtype)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, *args[:2])
        mask = _first_lanes(builder, args[2], vector.lanes)
        name, zeros = f"llvm.masked.load.{vector.suffix}.p0", ir.Constant(vector.llvm, None)
        return _call(builder, name, vector.llvm, address, ir.IntType(32)(1), mask, zeros)

    return vector(array, types.intp, types.intp), lower


@intrinsic
def store_first(_: Any, array: Any, index: Any, count: Any, value: Any) -> _Lowered:
    vector = _Vector(array.dtype)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, *args[:2])
        mask = _first_lanes(builder, args[2], vector.lanes)
        name = f"llvm.masked.store.{vector.suffix}.p0"
        _call(builder, name, ir.VoidType(), args[3], address, ir.IntType(32)(1), mask)

    return types.void(array, types.intp, types.intp, vector), lower


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> _Lowered:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return left(left, left), lower


@intrinsic
def sqrt(_: Any, value: Any) -> _Lowered:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.sqrt.{value.suffix}", value.llvm, *args)

    return value(value), lower


def _halving(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (lanes := vector.type.count // 2) > 0:
        picks = ir.VectorType(ir.IntType(32), lanes)
        halves = (ir.Constant(picks, list(range(first, first + lanes))) for first in (0, lanes))
        vector = combine(*(builder.shuffle_vector(vector, vector, half) for half in halves))
    return builder.extract_element(vector, ir.IntType(32)(0))


@intrinsic
def total(_: Any, value: Any) -> _Lowered:
    return value.dtype(value), lambda context, builder, signature, args: _halving(builder, args[0], builder.fadd)


@intrinsic
def argmax(_: Any, value: Any) -> _Lowered:
    """The largest value, and the first lane that holds it."""
    result = types.Tuple([value.dtype, types.intp])

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        top = _halving(builder, args[0], lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
        holds = builder.fcmp_unordered("==", args[0], _repeat(builder, top, value.lanes))
        lane = builder.cttz(builder.bitcast(holds, ir.IntType(value.lanes)), ir.IntType(1)(1))
        return context.make_tuple(builder, result, [top, builder.zext(lane, context.get_value_type(types.intp))])

    return result(value), lower


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> _Lowered:
    """Starts fetching an element from memory, so that a later read does not wait."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        read, keep, data = (ir.IntType(32)(flag) for flag in (0, 3, 1))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(address, cgutils.voidptr_t), read, keep, data)

    return types.void(array, types.intp), lower


@intrinsic
def load_word(_: Any, array: Any, index: Any) -> _Lowered:
    """Eight bytes of a byte array, as one little-endian number."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(array, types.intp), lower


@intrinsic
def store_word(_: Any, array: Any, index: Any, value: Any) -> _Lowered:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        builder.store(args[2], builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.void(array, types.intp, types.uint64), lower


@intrinsic
def trailing_zeros(_: Any, value: Any) -> _Lowered:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(0))


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> _Lowered:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=["contract"])

        return left(left, left), lower

    @extending.overload(operation, inline="always")
    def _(left, right):  # type: ignore[no-untyped-def]  # Numba wants the two signatures to be identical
        return (lambda left, right: apply(left, right)) if isinstance(left, _Vector) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
