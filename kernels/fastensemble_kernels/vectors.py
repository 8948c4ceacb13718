"""Fixed-width SIMD vectors for kernels, in target-neutral LLVM IR.

Operators work lane by lane and keep the element type; a scalar operand is converted to it. Comparisons give
masks. LLVM splits a vector into whatever the processor has, and never fuses or reorders float operations, so
results are the same everywhere. Lane counts must be compile-time constants.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector: TypeAlias = Any
I32, I64 = ir.IntType(32), ir.IntType(64)


class VectorType(types.Type):
    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector[{dtype} x {lanes}]")

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def is_signed(self) -> bool:
        return getattr(self.dtype, "signed", False)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def _operation(define: Callable[..., Any]) -> Any:
    """An intrinsic. `define` maps argument types to a result type and `emit(context, builder, *values)`."""

    def typer(_: Any, *kinds: Any) -> Any:
        result, emit = define(*kinds)

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(context, builder, *cgutils.unpack_tuple(builder, args[0]))

        return result(types.StarArgTuple.from_types(kinds)), lower

    typer.__name__ = typer.__qualname__ = define.__name__
    return intrinsic(prefer_literal=True)(typer)


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(picks)), picks))


def _spread(context: Any, builder: Any, value: Any, given: types.Type, kind: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    blank = context.get_value_type(kind)(ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, given, kind.dtype), I32(0))
    return _shuffle(builder, first, blank, [0] * kind.lanes)


def _common(*kinds: types.Type) -> Any:
    vectors = {kind for kind in kinds if isinstance(kind, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _llvm(builder: Any, name: str, kind: VectorType, result: Any, *args: Any) -> Any:
    suffix = f"v{kind.lanes}{'f' if kind.is_float else 'i'}{kind.dtype.bitwidth}"
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, args)


def _compare(builder: Any, symbol: str, kind: VectorType, left: Any, right: Any) -> Any:
    if kind.is_float:
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, left, right)
    return (builder.icmp_signed if kind.is_signed else builder.icmp_unsigned)(symbol, left, right)


def _pick(symbol: str) -> Callable[..., Any]:
    return lambda builder, kind, a, b: builder.select(_compare(builder, symbol, kind, a, b), a, b)


def _instruction(for_floats: str, for_signed: str, for_unsigned: str = "") -> Callable[..., Any]:
    def emit(builder: Any, kind: VectorType, left: Any, right: Any) -> Any:
        name = for_floats if kind.is_float else for_signed if kind.is_signed else for_unsigned or for_signed
        return getattr(builder, name)(left, right)

    return emit


def _define_binary(function: Any, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    def typer(left: Any, right: Any) -> Any:
        kind = _common(left, right)
        return VectorType(types.boolean, kind.lanes) if kind and gives_mask else kind

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _common(*signature.args)
        operands = [_spread(context, builder, *pair, kind) for pair in zip(args, signature.args, strict=True)]
        return emit(builder, kind, *operands)

    type_callable(function)(lambda context: typer)
    for operands in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *operands)(lower)


def minimum(left: Vector, right: Vector) -> Vector:
    """`left` where it is smaller, else `right`."""


def maximum(left: Vector, right: Vector) -> Vector:
    """`left` where it is larger, else `right`."""


def _define_operators() -> None:
    arithmetic = {
        "add": ("fadd", "add"),
        "sub": ("fsub", "sub"),
        "mul": ("fmul", "mul"),
        "truediv": ("fdiv", ""),
        "and": ("", "and_"),
        "or": ("", "or_"),
        "xor": ("", "xor"),
        "lshift": ("", "shl"),
        "rshift": ("", "ashr", "lshr"),
    }
    for name, instructions in arithmetic.items():
        for method in (f"__{name}__", f"__i{name}__"):
            _define_binary(getattr(operator, method), _instruction(*instructions))
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
        _define_binary(getattr(operator, name), lambda b, k, x, y, s=symbol: _compare(b, s, k, x, y), True)
    _define_binary(minimum, _pick("<"))
    _define_binary(maximum, _pick(">"))


_define_operators()


@_operation
def load(pointer: Any, lanes: Any) -> Any:
    kind = VectorType(pointer.dtype, lanes.literal_value)
    return kind, lambda c, b, place, _: b.load(b.bitcast(place, c.get_value_type(kind).as_pointer()), align=1)


@_operation
def store(pointer: Any, vector: Any) -> Any:
    if pointer.dtype != vector.dtype:
        raise TypeError(f"cannot store {vector} through {pointer}")

    def emit(context: Any, builder: Any, place: Any, value: Any) -> Any:
        builder.store(value, builder.bitcast(place, value.type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.void, emit


@_operation
def copy_one(target: Any, source: Any) -> Any:
    """`target[0] = source[0]`, in a form that the compiler does not turn into slow gather instructions."""

    def emit(context: Any, builder: Any, to: Any, origin: Any) -> Any:
        one_lane = ir.VectorType(context.get_value_type(source.dtype), 1).as_pointer()
        value = builder.load(builder.bitcast(origin, one_lane), align=1)
        builder.store(value, builder.bitcast(to, one_lane), align=1)
        return context.get_dummy_value()

    return (types.void, emit) if target.dtype == source.dtype else None


@_operation
def gather(table: Any, indices: Any, lanes: Any) -> Any:
    """`table[indices[i]]` for each lane, by scalar loads, which mostly beat gather instructions."""
    kind = VectorType(table.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, base: Any, places: Any, _: Any) -> Any:
        result = context.get_value_type(kind)(ir.Undefined)
        for lane in range(kind.lanes):
            stored = builder.load(cgutils.gep(builder, places, lane))
            index = context.cast(builder, stored, indices.dtype, types.int64)
            result = builder.insert_element(result, builder.load(builder.gep(base, [index])), I32(lane))
        return result

    return kind, emit


@_operation
def permute(vector: Any, picks: Any) -> Any:
    """`vector[picks[i]]` for each lane. A pick beyond the vector gives a lane that must not be used.

    Sixteen bytes take one instruction on x86 and ARM, if the picks change with each turn of the nearest loop.
    """
    kind = VectorType(vector.dtype, picks.lanes)

    def emit(context: Any, builder: Any, source: Any, control: Any) -> Any:
        result = context.get_value_type(kind)(ir.Undefined)
        for lane in map(I32, range(kind.lanes)):
            picked = builder.extract_element(source, builder.extract_element(control, lane))
            result = builder.insert_element(result, picked, lane)
        return result

    return kind, emit


@_operation
def full(lanes: Any, value: Any, dtype: Any) -> Any:
    kind = VectorType(dtype.dtype, lanes.literal_value)
    return kind, lambda c, b, _, scalar, __: _spread(c, b, scalar, value, kind)


@_operation
def arange(lanes: Any, dtype: Any) -> Any:
    kind = VectorType(dtype.dtype, lanes.literal_value)
    return kind, lambda c, b, *_: c.get_value_type(kind)(list(range(kind.lanes)))


@_operation
def where(mask: Any, chosen: Any, otherwise: Any) -> Any:
    kind = _common(chosen, otherwise)

    def emit(context: Any, builder: Any, flags: Any, first: Any, second: Any) -> Any:
        first = _spread(context, builder, first, chosen, kind)
        return builder.select(flags, first, _spread(context, builder, second, otherwise, kind))

    return kind, emit


@_operation
def convert(vector: Any, dtype: Any) -> Any:
    """The same values in another type. Floats round toward zero, and must fit."""
    kind = VectorType(dtype.dtype, vector.lanes)
    grows = kind.dtype.bitwidth > getattr(vector.dtype, "bitwidth", 1)
    if vector.is_float:
        name = ("fpext" if grows else "fptrunc") if kind.is_float else "fptosi"
    elif kind.is_float:
        name = "sitofp" if vector.is_signed else "uitofp"
    else:
        name = ("sext" if vector.is_signed else "zext") if grows else "trunc"
    return kind, lambda c, b, value, _: getattr(b, name)(value, c.get_value_type(kind))


@_operation
def reinterpret(vector: Any, dtype: Any) -> Any:
    """The same bits in another type."""
    kind = VectorType(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)
    return kind, lambda c, b, value, _: b.bitcast(value, c.get_value_type(kind))


@_operation
def floor(vector: Any) -> Any:
    return vector, lambda c, b, value: _llvm(b, "floor", vector, value.type, value)


@_operation
def absolute(vector: Any) -> Any:
    return vector, lambda c, b, value: _llvm(b, "fabs", vector, value.type, value)


@_operation
def bits(mask: Any) -> Any:
    """A mask of up to 64 lanes as an integer, with lane 0 in the lowest bit."""
    return types.int64, lambda c, b, value: b.zext(b.bitcast(value, ir.IntType(mask.lanes)), I64)


@_operation
def lane(vector: Any, index: Any) -> Any:
    return vector.dtype, lambda c, b, value, at: b.extract_element(value, at)


@_operation
def interleave(even: Any, odd: Any) -> Any:
    picks = [side * even.lanes + index for index in range(even.lanes) for side in (0, 1)]
    kind = VectorType(even.dtype, 2 * even.lanes)
    return kind, lambda c, b, first, second: _shuffle(b, first, second, picks)


@_operation
def every(vector: Any, step: Any, start: Any) -> Any:
    """`vector[start::step]`."""
    picks = list(range(start.literal_value, vector.lanes, step.literal_value))
    return VectorType(vector.dtype, len(picks)), lambda c, b, value, *_: _shuffle(b, value, value, picks)


@_operation
def running_total(vector: Any) -> Any:
    def emit(context: Any, builder: Any, value: Any) -> Any:
        for shift in (1 << level for level in range(vector.lanes.bit_length() - 1)):
            picks = list(range(vector.lanes - shift, 2 * vector.lanes - shift))
            shifted = _shuffle(builder, value.type(None), value, picks)
            value = _instruction("fadd", "add")(builder, vector, value, shifted)
        return value

    return vector, emit


def _reduction(name: str, combine: Callable[..., Any]) -> Any:
    """Fold the upper half of the lanes onto the lower half until one is left."""

    def define(vector: Any) -> Any:
        def emit(context: Any, builder: Any, value: Any) -> Any:
            while (half := value.type.count // 2) > 0:
                halves = [_shuffle(builder, value, value, list(range(at, at + half))) for at in (0, half)]
                value = combine(builder, vector, *halves)
            return builder.extract_element(value, I32(0))

        return vector.dtype, emit

    define.__name__ = name
    return _operation(define)


total = _reduction("total", _instruction("fadd", "add"))
largest = _reduction("largest", _pick(">"))
smallest = _reduction("smallest", _pick("<"))
