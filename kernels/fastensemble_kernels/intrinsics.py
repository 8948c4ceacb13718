"""Scalar instructions that Numba does not offer: atomics, prefetch, bit counts and calls by address."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastensemble_kernels.structs import CACHE_LINE, PointerType

I1, I32 = ir.IntType(1), ir.IntType(32)
BYTES = ir.IntType(8).as_pointer()


@intrinsic
def atomic_add(_: Any, pointer: Any, value: Any) -> Any:
    """Returns the value from before."""
    return types.int64(pointer, types.int64), lambda c, b, s, args: b.atomic_rmw("add", *args, "seq_cst")


@intrinsic
def atomic_load(_: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda c, b, s, args: b.load_atomic(args[0], "acquire", 8)


@intrinsic
def compare_and_swap(_: Any, pointer: Any, old: Any, new: Any) -> Any:
    signature = types.boolean(pointer, types.int64, types.int64)
    return signature, lambda c, b, s, args: b.extract_value(b.cmpxchg(*args, "seq_cst"), 1)


def _prefetcher(locality: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [BYTES, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, of_data = I32(0), I32(1)
        builder.call(function, [builder.bitcast(args[0], BYTES), for_reading, I32(locality), of_data])
        return context.get_dummy_value()

    return intrinsic(lambda _, pointer: (types.void(pointer), emit))


prefetch = _prefetcher(3)
prefetch_for_later = _prefetcher(2)  # stops short of the first-level cache


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda c, b, s, args: b.ctpop(args[0])


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda c, b, s, args: b.cttz(args[0], I1(0))


@intrinsic
def choose(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """A conditional expression that stays free of branches, for conditions that follow no pattern."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = builder.select(*args)
        result.set_metadata("unpredictable", builder.module.add_metadata([]))
        return result

    kind = types.unliteral(chosen)
    return kind(types.boolean, kind, kind), emit


@intrinsic
def pointer_to(_: Any, address: Any, dtype: Any) -> Any:
    kind = PointerType(dtype.dtype)
    return kind(types.int64, dtype), lambda c, b, s, args: b.inttoptr(args[0], c.get_value_type(kind))


@intrinsic
def is_null(_: Any, pointer: Any) -> Any:
    return types.boolean(pointer), lambda c, b, s, args: cgutils.is_null(b, args[0])


@intrinsic
def address_of(_: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda c, b, s, args: b.ptrtoint(args[0], ir.IntType(64))


@intrinsic
def call(_: Any, address: Any, *arguments: Any) -> Any:
    """Call the C function at `address`, such as another kernel, and ignore its result."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)
        return context.get_dummy_value()

    return types.void(types.int64, types.StarArgTuple.from_types(arguments)), emit


@intrinsic(prefer_literal=True)
def on_stack(_: Any, count: Any, dtype: Any) -> Any:
    """Room for a constant number of values, not initialised, until the calling function returns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        room = cgutils.alloca_once(builder, context.get_data_type(dtype.dtype), size=count.literal_value)
        room.align = CACHE_LINE
        return room

    return PointerType(dtype.dtype)(count, dtype), emit
