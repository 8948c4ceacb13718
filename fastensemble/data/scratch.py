"""Memory for bins, which may be a mapped file."""

import math
import mmap
import os
import tempfile

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.structs import CACHE_LINE, allocate

Directory = str | os.PathLike[str] | None
BLOCK_BYTES = 2**22


def checked_directory(directory: Directory) -> str | None:
    if directory is not None and not os.path.isdir(directory):
        raise NotADirectoryError(f"directory={os.fspath(directory)!r} is not a folder. Create it first.")
    return None if directory is None else os.path.abspath(directory)


def allocate_bins(shape: tuple[int, ...], directory: Directory) -> NDArray[np.uint8]:
    """Zeros, as from `allocate`. Their file has no name, so even a killed process leaves nothing behind."""
    if directory is None:
        return allocate(shape, np.uint8)
    n_cells = math.prod(shape)
    size, zeros = n_cells + CACHE_LINE, memoryview(bytes(BLOCK_BYTES))
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            # A write reports a full disk, whereas touching a mapped hole would end the process with SIGBUS.
            for first in range(0, size, BLOCK_BYTES):
                file.write(zeros[: size - first])
            file.flush()
            mapped = mmap.mmap(file.fileno(), size)
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot write a scratch file of {size:,} bytes for the bins ({error.strerror}). "
            "Make room in this folder, or choose another directory",
            os.fspath(directory),
        ) from error
    return np.frombuffer(mapped, np.uint8, n_cells).reshape(shape)
