"""Device arrays. Like CuPy's they never turn into NumPy arrays unasked, and fresh memory holds litter."""

import weakref
from types import SimpleNamespace

import numpy as np

CAPACITY, GUARD = 2**32, 256
LITTER = 0xA5


class OutOfMemoryError(MemoryError):
    pass


class Pool:
    """Counts the bytes in use, and checks the guards round each block when it is freed."""

    def __init__(self):
        self.limit = self.used = self.n_overruns = 0

    def allocate(self, size):
        if self.used + size > (self.limit or CAPACITY):
            raise OutOfMemoryError(
                f"Out of memory allocating {size:,} bytes (allocated so far: {self.used:,} bytes)."
            )
        raw = np.full(size + 3 * GUARD, LITTER, np.uint8)
        start = GUARD + -raw.ctypes.data % GUARD
        block = np.frombuffer(memoryview(raw)[start : start + size], np.uint8)
        self.used += size
        weakref.finalize(block, self._release, raw, start, size)
        return block

    def _release(self, raw, start, size):
        self.used -= size
        self.n_overruns += bool((raw[:start] != LITTER).any() or (raw[start + size :] != LITTER).any())

    def set_limit(self, size):
        self.limit = size

    def used_bytes(self):
        return self.used

    total_bytes = used_bytes

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass


POOL = Pool()


def _unwrapped(value):
    if isinstance(value, tuple):
        return tuple(map(_unwrapped, value))
    return value.host if isinstance(value, ndarray) else value


class ndarray:
    device = SimpleNamespace(id=0)

    def __init__(self, host):
        self.host = np.asarray(host)

    def __getattr__(self, name):
        if name not in ("shape", "dtype", "ndim", "size", "nbytes", "strides", "flags", "fill", "sort"):
            raise AttributeError(name)
        return getattr(self.host, name)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs):
        return ndarray(getattr(ufunc, method)(*_unwrapped(inputs)))

    def __array_function__(self, function, types, arguments, named):
        return ndarray(function(*_unwrapped(arguments), **named))

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self):
        return self

    def __len__(self):
        return len(self.host)

    def __eq__(self, other):
        return ndarray(self.host == other.host)

    def __bool__(self):
        return bool(self.host)

    def __int__(self):
        return int(self.host)

    def __getitem__(self, index):
        return ndarray(self.host[_unwrapped(index)])

    def __setitem__(self, index, value):
        assert isinstance(value, ndarray) or np.isscalar(value)
        self.host[_unwrapped(index)] = _unwrapped(value)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.host.ctypes.data)

    @property
    def T(self):
        return ndarray(self.host.T)

    def get(self, out=None):
        if out is None:
            return self.host.copy()
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self.host
        return out

    def set(self, values):
        assert (values.shape, values.dtype, self.host.flags.c_contiguous) == (self.shape, self.dtype, True)
        self.host[...] = values


def _forward(name):
    quietly = np.errstate(invalid="ignore")  # CuPy casts NaN without a warning
    method = quietly(getattr(np.ndarray, name))
    setattr(ndarray, name, lambda self, *given, **named: ndarray(method(self.host, *given, **named)))


for _name in ("astype", "reshape", "ravel", "argmax", "min", "max", "all", "view"):
    _forward(_name)


def empty(shape, dtype=float):
    return ndarray(POOL.allocate(int(np.prod(shape)) * np.dtype(dtype).itemsize).view(dtype).reshape(shape))


def zeros(shape, dtype=float):
    out = empty(shape, dtype)
    out.fill(0)
    return out


def asarray(values):
    if isinstance(values, ndarray):
        return values
    out = empty(values.shape, values.dtype)
    out.set(values)
    return out


def from_dlpack(foreign):
    return foreign.__dlpack__()


def get_default_memory_pool():
    return POOL


empty_pinned = np.empty
