"""How kernels are compiled, cached and called.

`@kernel` marks an entry point: one C function, typed by its annotations, compiled on first use and called
without the GIL, from Python or (by its address) from another kernel. `@inner` and `@inline` mark the
functions that kernels call. None of them may allocate or raise.
"""

import contextlib
import ctypes
import hashlib
import logging
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import platformdirs
from numba import types
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock

from fastensemble_kernels.structs import as_argument, numba_type

F = TypeVar("F", bound=Callable[..., Any])
OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_rewrites": True}
DIGEST_BYTES = 32
_declared: list["Kernel"] = []
_families: list[tuple[Callable[..., Any], tuple[tuple[Any, ...], ...]]] = []


def cache_folder() -> Path:
    return Path(os.environ.get("FASTENSEMBLE_CACHE_DIR") or platformdirs.user_cache_dir("fastensemble"))


@cache
def _source_digest() -> bytes:
    """Covers every kernel source, since a kernel's code includes that of its callees."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


@cache
def announce_compilation() -> None:
    logging.getLogger("fastensemble").warning(
        "fastensemble is compiling kernels for this machine. That takes some seconds, once."
    )


def read_cached(path: Path) -> bytes | None:
    """What `write_cached` stored, or None if it is absent or damaged."""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[DIGEST_BYTES:]).digest() == stored[:DIGEST_BYTES]:
            return stored[DIGEST_BYTES:]
    return None


def write_cached(path: Path, payload: bytes) -> None:
    """Atomically and with a checksum, if the folder can be written to."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(path)


class _DiskCache:
    """One file per kernel. Any failure is a miss."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _path(self, codegen: Any) -> Path:
        build = (
            sys.version,
            numba.__version__,
            llvmlite.__version__,
            codegen.magic_tuple(),
            _source_digest(),
        )
        return cache_folder() / hashlib.sha256(repr(build).encode()).hexdigest()[:24] / self.name

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        context.refresh()
        with contextlib.suppress(Exception):
            if payload := read_cached(self._path(context.codegen())):
                return CompileResult._rebuild(context, *pickle.loads(payload))
        announce_compilation()
        return None

    def save_overload(self, signature: Any, compiled: CompileResult) -> None:
        write_cached(self._path(compiled.codegen), pickle.dumps(compiled._reduce()))


def _name_variant(function: Any) -> None:
    """Name a closure after what it captures: loaded code is linked by name, so names must not clash."""
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    if captured:
        names = [
            (value.__module__, value.__qualname__) if callable(value) else value
            for value in (function, *captured)
        ]
        function.__qualname__ = f"{function.__name__}_{hashlib.sha256(repr(names).encode()).hexdigest()[:12]}"


class Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        _name_variant(function)
        self.function = function
        _declared.append(self)
        *self.parameters, self.result = map(numba_type, function.__annotations__.values())

    @cached_property
    def compiled(self) -> CFunc:
        with global_compiler_lock:
            compiled = CFunc(self.function, (self.parameters, self.result), {}, dict(OPTIONS))
            compiled._cache = _DiskCache(f"{self.function.__module__}.{self.function.__qualname__}")
            compiled.compile()
        return compiled

    @cached_property
    def address(self) -> int:
        return self.compiled.address

    @cached_property
    def unchecked(self) -> Callable[..., Any]:
        """The C function itself, which takes addresses in place of arrays and structs."""
        c_types: dict[Any, Any] = {
            types.int64: ctypes.c_int64,
            types.float64: ctypes.c_double,
            types.void: None,
        }
        signature = [c_types.get(kind, ctypes.c_void_p) for kind in (self.result, *self.parameters)]
        return ctypes.CFUNCTYPE(*signature)(self.address)

    def __call__(self, *values: Any) -> Any:
        return self.unchecked(*map(as_argument, values, self.parameters))


kernel = Kernel


def variants(*arguments: tuple[Any, ...]) -> Callable[[F], F]:
    """Marks a function that makes a kernel, with every tuple of arguments that it can be given."""

    def declare(make: F) -> F:
        cached = cache(make)
        _families.append((cached, arguments))
        return cast(F, cached)

    return declare


def compile_declared_kernels() -> None:
    for make, arguments in _families:
        for variant in arguments:
            make(*variant)
    for declared in _declared:
        declared.compiled  # noqa: B018


def _callee(function: F, **options: bool) -> F:
    _name_variant(function)
    dispatcher = numba.njit(function, no_cfunc_wrapper=True, **OPTIONS, **options)
    resolve = dispatcher.get_call_template
    # Numba would compile a copy for each constant argument; LLVM specialises them after inlining anyway.
    dispatcher.get_call_template = lambda args, named: resolve(tuple(map(types.unliteral, args)), named)
    return cast(F, dispatcher)


def inner(function: F) -> F:
    return _callee(function)


def inline(function: F) -> F:
    return _callee(function, forceinline=True)
