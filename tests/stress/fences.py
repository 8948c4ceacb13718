"""NumPy arrays that lie against a forbidden page, so that a stray read or write ends the process.

This replaces NumPy's allocator, and so covers the user's input and every array that a kernel is given.
A mapping has a page with the array's size, a forbidden page, the array's pages, and another forbidden page.
"""

import ctypes
import math
import mmap
import sys
import threading
from contextlib import contextmanager
from functools import cache

import numba
import numpy as np
import pytest
from numba.types import CPointer, ExternalFunction, int32, int64, void
from numpy._core import _multiarray_umath

from fastensemble.backends.cpu import harvest
from fastensemble_kernels import structs

PAGE, LINE = mmap.PAGESIZE, structs.CACHE_LINE
FORBIDDEN, USABLE = 0, mmap.PROT_READ | mmap.PROT_WRITE
PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
MOST_POISONED = 2**22  # bytes of an array that is not zeroed
SET_HANDLER = 304  # the place of PyDataMem_SetHandler in NumPy's C API
SIDES = ("start", "end")

_map = ExternalFunction("mmap", int64(int64, int64, int32, int32, int32, int64))
_protect = ExternalFunction("mprotect", int32(int64, int64, int32))
_unmap = ExternalFunction("munmap", int32(int64, int64))
_fill = ExternalFunction("memset", int64(int64, int32, int64))
_copy = ExternalFunction("memcpy", int64(int64, int64, int64))
_pointer = ExternalFunction("labs", CPointer(int64)(int64))  # an address is its own absolute value


@numba.njit
def _new(at_end, size):
    room = (size + PAGE - 1) // PAGE * PAGE
    base = _map(0, room + 3 * PAGE, FORBIDDEN, PRIVATE, -1, 0)
    if base == -1:
        return 0
    if _protect(base, PAGE, USABLE) or _protect(base + 2 * PAGE, room, USABLE):
        _unmap(base, room + 3 * PAGE)
        return 0
    _pointer(base)[0] = size
    return base + 2 * PAGE + at_end * (room - size)


@numba.cfunc(int64(int64, int64))
def _malloc(at_end, size):
    """Each side has its own rubbish, so a result that depends on it differs between them."""
    address = _new(at_end, size)
    return address and _fill(address, 0xFF if at_end else 0x5A, min(size, MOST_POISONED))


@numba.cfunc(int64(int64, int64, int64))
def _calloc(at_end, count, size):
    return _new(at_end, count * size)


@numba.cfunc(void(int64, int64, int64))
def _free(at_end, address, size):
    if address:
        base = (address // PAGE - 2) * PAGE
        _unmap(base, _pointer(base)[0] + 3 * PAGE)


@numba.cfunc(int64(int64, int64, int64))
def _realloc(at_end, address, size):
    moved = _new(at_end, size)
    if address and moved:
        _copy(moved, address, min(size, _pointer((address // PAGE - 2) * PAGE)[0]))
        _free(at_end, address, 0)
    return moved


class _Handler(ctypes.Structure):
    """NumPy's PyDataMem_Handler."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


def _python_api(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


@cache
def _handler(side):
    """In the C heap, because arrays may outlive this module."""
    functions = [each.address for each in (_malloc, _calloc, _realloc, _free)]
    handler = _Handler(b"mem_handler", 1, SIDES.index(side), *functions)
    kept = _python_api("PyMem_RawMalloc", ctypes.c_void_p, ctypes.c_size_t)(ctypes.sizeof(handler))
    ctypes.memmove(kept, ctypes.byref(handler), ctypes.sizeof(handler))
    return _python_api("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)(kept, kept, None)


def _set_handler(handler):
    """For this thread. Returns the one before."""
    open_capsule = _python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    api = ctypes.cast(open_capsule(_multiarray_umath._ARRAY_API, None), ctypes.POINTER(ctypes.c_void_p))
    return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(api[SET_HANDLER])(handler)


def _allocate_tightly(shape, dtype, zeroed=True):
    """With no more than the spare line that `allocate` promises."""
    size = math.prod(shape if isinstance(shape, tuple) else (shape,)) * np.dtype(dtype).itemsize
    raw = (np.zeros if zeroed else np.empty)(size + -size % LINE + LINE, np.uint8)
    return raw[:size].view(dtype).reshape(shape)


@contextmanager
def fenced(side):
    """Arrays that are made meanwhile, also by new threads, have a forbidden page at their start or end."""
    run, allocate = threading.Thread.run, structs.allocate

    def run_fenced(thread):
        _set_handler(_handler(side))
        run(thread)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading.Thread, "run", run_fenced)
        patch.setattr(harvest, "_mapped", lambda shape, dtype, *_, **__: np.zeros(shape, dtype))
        for name, module in list(sys.modules.items()):
            if name.startswith("fastensemble") and vars(module).get("allocate") is allocate:
                patch.setattr(module, "allocate", _allocate_tightly)
        before = _set_handler(_handler(side))
        try:
            yield
        finally:
            _set_handler(before)
