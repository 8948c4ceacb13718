"""Arrays that live on a CUDA device. CuPy is imported only once such an array has been passed."""

from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.column import LARGEST_EXACT_INTEGER
from fastensemble.data.table import Table

DLPACK_CUDA_DEVICES = (2, 13)  # plain and managed memory
INSTALL_ADVICE = "Run pip install 'fastensemble[cuda12]', or [cuda13] if the driver has CUDA 13"


class DeviceMatrix:
    """A CuPy matrix of floats. Indexing downloads, so that code for the host can read any part of it."""

    def __init__(self, array: Any) -> None:
        self.array, self.dtype = array, array.dtype
        self.shape: tuple[int, int] = array.shape

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return self.array[index].get()


def is_on_device(values: Any) -> bool:
    try:
        return hasattr(values, "__dlpack_device__") and values.__dlpack_device__()[0] in DLPACK_CUDA_DEVICES
    except TypeError:  # PyArrow's answer for text, booleans and nulls
        return False


def import_cupy(subject: str) -> ModuleType:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(f"{subject} needs CuPy. {INSTALL_ADVICE}.") from error
    return cupy


def as_cupy(values: Any) -> Any:
    cupy = import_cupy("An array on a GPU")
    own, current = values.__dlpack_device__()[1], cupy.cuda.Device().id
    if own != current:
        raise ValueError(
            f"An array is on GPU {own}, but the current one is GPU {current}. "
            f"Make the call inside `with cupy.cuda.Device({own}):`."
        )
    return values if isinstance(values, cupy.ndarray) else cupy.from_dlpack(values)


def to_host(values: Any, n_threads: int = 1) -> Any:
    """Downloads an array that is on a GPU, and leaves anything else as it is."""
    if not is_on_device(values):
        return values
    array = as_cupy(values)
    from fastensemble.backends.cuda.memory import download

    return download(array, n_threads)


def download_labels(y: Any, n_threads: int) -> NDArray[Any]:
    """As bytes if those hold them, and then in pinned memory, which is quick to fill and to upload again."""
    array = as_cupy(y)
    narrow = array.astype(np.uint8) if array.dtype.kind in "iuf" and array.size else None
    if narrow is None or not (narrow == array).all():
        return to_host(array, n_threads)
    from cupyx import empty_pinned

    return narrow.ravel().get(out=empty_pinned((array.size,), np.uint8)).reshape(array.shape)


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The float that the kernels read a real dtype as."""
    return np.dtype(np.float32 if dtype.itemsize <= 2 or dtype == np.float32 else np.float64)


def device_matrix(X: Any) -> DeviceMatrix | NDArray[Any]:
    """What is no matrix that floats can hold is downloaded, to be read or refused like any NumPy array."""
    array = as_cupy(X)
    is_wide_integer = array.dtype.kind in "iu" and array.dtype.itemsize == 8
    if array.ndim != 2 or array.size == 0 or array.dtype.kind not in "biuf":
        return array.get()
    if is_wide_integer and max(-int(array.min()), int(array.max())) >= LARGEST_EXACT_INTEGER:
        return array.get()
    return DeviceMatrix(array.astype(float_type(array.dtype), copy=False))


def take_labels(classes: NDArray[Any], positions: Any) -> Any:
    """On the device, unless the classes are text, which CuPy cannot hold."""
    if classes.dtype.kind not in "biuf":
        return classes[positions.get()]
    return import_cupy("An array on a GPU").asarray(classes)[positions]


def on_host(table: Table, n_threads: int) -> Table:
    if not isinstance(table.matrix, DeviceMatrix):
        return table
    return replace(table, matrix=to_host(table.matrix.array, n_threads))
