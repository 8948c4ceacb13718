"""C structs and raw pointers for kernels.

A kernel sees an `NDArray[dtype]` as a bare pointer: `p[i]` reads and writes without any check, `p + i` moves
it, and integers of every width are read as int64. A `Struct` bundles such pointers with numbers, and reaches
a kernel as one address, which keeps calls and compilation cheap.
"""

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import (
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)
from numpy.typing import DTypeLike, NDArray

NUMBER_KINDS = (types.Integer, types.Float)  # `isinstance` is slow on Numba's abstract types
CACHE_LINE = 64
FIELD_BYTES = 8


def allocate(shape: int | tuple[int, ...], dtype: DTypeLike, zeroed: bool = True) -> NDArray[Any]:
    """An array that starts on a cache line, followed by a spare line that a vector may run into."""
    size = math.prod(shape if isinstance(shape, tuple) else (shape,)) * np.dtype(dtype).itemsize
    raw = (np.zeros if zeroed else np.empty)(size + 2 * CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


class Struct:
    """Fields are annotated as int, float, `NDArray[dtype]`, another Struct or `Records`, and start as 0."""

    fields: ClassVar[dict[str, types.Type]]
    dtype: ClassVar[np.dtype[Any]]
    memory: NDArray[Any]
    address: int

    def __init_subclass__(cls) -> None:
        cls.fields = {name: numba_type(annotation) for name, annotation in cls.__annotations__.items()}
        cls.dtype = np.dtype(
            [(name, "f8" if kind == types.float64 else "i8") for name, kind in cls.fields.items()]
        )

    def __init__(self, **values: Any) -> None:
        memory = allocate(1, self.dtype)
        vars(self).update(memory=memory, address=memory.ctypes.data)
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        kind = self.fields[name]
        self.memory[name] = as_argument(value, kind)
        if type(kind) not in NUMBER_KINDS:
            vars(self)[name] = value  # keeps what the pointer refers to alive

    def __getattr__(self, name: str) -> Any:
        if name not in self.fields:
            raise AttributeError(name)
        return self.memory[name].item()


S = TypeVar("S", bound=Struct)


class Records(Generic[S]):
    """Structs side by side. A kernel indexes them; Python reads `memory` as a structured array."""

    def __init__(self, struct: type[S], count: int, zeroed: bool = True) -> None:
        self.memory = allocate(count, struct.dtype, zeroed)
        self.address: int = self.memory.ctypes.data
        self.members: Sequence[S] = ()

    @classmethod
    def of(cls, members: Sequence[S]) -> Self:
        """Gather finished structs, which live in the new memory from here on."""
        records = cls(type(members[0]), len(members))
        for index, member in enumerate(members):
            place = records.memory[index : index + 1]
            place[:] = member.memory
            vars(member).update(memory=place, address=place.ctypes.data)
        records.members = members
        return records

    def __getitem__(self, index: int) -> S:
        return self.members[index]

    if TYPE_CHECKING:  # kernels move it like a pointer

        def __add__(self, step: int) -> Self: ...


class PointerType(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype, self.numpy_dtype = dtype, np.dtype(dtype.name)
        super().__init__(f"Pointer[{dtype}]")


class StructType(types.Type):
    def __init__(self, struct: type[Struct]) -> None:
        self.struct = struct
        super().__init__(f"{struct.__module__}.{struct.__qualname__}")


class RecordsType(types.Type):
    def __init__(self, item: StructType) -> None:
        self.item = item
        super().__init__(f"Records[{item}]")


def numba_type(annotation: Any) -> types.Type:
    plain = {int: types.int64, bool: types.int64, float: types.float64, None: types.void}
    if annotation in plain:
        return plain[annotation]
    if get_origin(annotation) is Records:
        return RecordsType(StructType(get_args(annotation)[0]))
    if get_origin(annotation) is None:
        return StructType(annotation)
    while get_args(annotation):  # the element type is the innermost argument of an NDArray
        annotation = get_args(annotation)[-1]
    return PointerType(from_dtype(np.dtype(annotation)))


def as_argument(value: Any, kind: types.Type) -> int | float:
    """The number or address that stands for `value`. None is a null pointer."""
    if type(kind) in NUMBER_KINDS:
        return value
    if value is None:
        return 0
    if type(kind) is not PointerType:
        return value.address
    if value.dtype != kind.numpy_dtype or not value.flags.c_contiguous:
        raise TypeError(
            f"expected a contiguous {kind.dtype} array, got {value.dtype} with strides {value.strides}"
        )
    return value.ctypes.data


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: PointerType) -> None:
        super().__init__(manager, kind, manager.lookup(kind.dtype).get_data_type().as_pointer())


@register_model(StructType)
@register_model(RecordsType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: types.Type) -> None:
        super().__init__(manager, kind, ir.IntType(8).as_pointer())


def _read_as(dtype: types.Type) -> types.Type:
    # Numba turns a mix of signed and unsigned 64-bit integers into a float.
    return types.int64 if isinstance(dtype, types.Integer) else dtype


def _offset(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [context.cast(builder, args[1], signature.args[1], types.int64)])


@type_callable(operator.add)
def _type_move(context: Any) -> Any:
    return lambda base, step: base if isinstance(base, PointerType | RecordsType) else None


@type_callable(operator.getitem)
def _type_read(context: Any) -> Any:
    def typer(base: Any, index: Any) -> Any:
        if isinstance(base, PointerType):
            return _read_as(base.dtype)
        return base.item if isinstance(base, RecordsType) else None

    return typer


@type_callable(operator.setitem)
def _type_write(context: Any) -> Any:
    return lambda base, index, value: types.void if isinstance(base, PointerType) else None


lower_builtin(operator.add, PointerType, types.Integer)(_offset)


@lower_builtin(operator.getitem, PointerType, types.Integer)
def _read(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = builder.load(_offset(context, builder, signature, args), align=1)
    return context.cast(builder, value, signature.args[0].dtype, signature.return_type)


@lower_builtin(operator.setitem, PointerType, types.Integer, types.Any)
def _write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = context.cast(builder, args[2], signature.args[2], signature.args[0].dtype)
    builder.store(value, _offset(context, builder, signature, args))
    return context.get_dummy_value()


@lower_builtin(operator.add, RecordsType, types.Integer)
@lower_builtin(operator.getitem, RecordsType, types.Integer)
def _record(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    index = context.cast(builder, args[1], signature.args[1], types.int64)
    size = index.type(signature.args[0].item.struct.dtype.itemsize)
    return builder.gep(args[0], [builder.mul(index, size)])


@templates.infer_getattr
class _FieldTypes(templates.AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> types.Type | None:
        return kind.struct.fields.get(name)


def _field(context: Any, builder: Any, kind: StructType, struct: Any, name: str) -> Any:
    place = cgutils.gep(builder, struct, list(kind.struct.fields).index(name) * FIELD_BYTES)
    return builder.bitcast(place, context.get_value_type(kind.struct.fields[name]).as_pointer())


@lower_getattr_generic(StructType)
def _read_field(context: Any, builder: Any, kind: StructType, struct: Any, name: str) -> Any:
    return builder.load(_field(context, builder, kind, struct, name))


@lower_setattr_generic(StructType)
def _write_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    kind, given = signature.args
    value = context.cast(builder, args[1], given, kind.struct.fields[name])
    builder.store(value, _field(context, builder, kind, args[0], name))
