"""Arrays as compressed blocks.

A block holds the first byte of every number, then the second, and so on. That puts the signs, exponents and
high bytes, which hardly vary, next to each other.
"""

import math
import re
import sys
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.storage.errors import ModelFileError, is_int_in, require
from fastensemble.threads import map_in_threads, thread_count

BLOCK_BYTES = 2**20
MOST_INFLATION = 1032  # no deflate stream expands by more
PLAIN_DTYPE = re.compile(r"[<>|]([biufSU][1-9][0-9]{0,8}|[Mm]8(\[\w+\])?)")


def has_plain_dtype(array: NDArray[Any]) -> bool:
    return PLAIN_DTYPE.fullmatch(array.dtype.str) is not None


def _blocks_of(array: NDArray[Any]) -> list[NDArray[np.uint8]]:
    """Views of a contiguous array's bytes, each as (numbers, bytes of a number)."""
    flat, width = array.reshape(-1).view(np.uint8), math.gcd(array.itemsize, 8)
    return [flat[at : at + BLOCK_BYTES].reshape(-1, width) for at in range(0, len(flat), BLOCK_BYTES)]


def _deflate(block: NDArray[np.uint8]) -> bytes:
    # Searching for repeats other than runs takes longer, and finds little in numbers.
    compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return compressor.compress(block.T.tobytes()) + compressor.flush()


def _inflate(task: tuple[memoryview, NDArray[np.uint8]]) -> None:
    (stored, block), decompressor = task, zlib.decompressobj()
    try:
        planes = decompressor.decompress(stored, block.size + 1)
    except zlib.error as error:
        raise ModelFileError(f"a block of an array is damaged ({error})") from None
    is_whole = len(planes) == block.size and decompressor.eof and not decompressor.unused_data
    require(is_whole, "a block of an array does not have its stated size")
    for byte, plane in enumerate(np.frombuffer(planes, np.uint8).reshape(block.shape[::-1])):
        block[:, byte] = plane


def compress(array: NDArray[Any]) -> list[bytes]:
    return map_in_threads(_deflate, _blocks_of(np.ascontiguousarray(array)), thread_count(None))


def decompress(dtype: str, shape: list[int], blocks: list[memoryview]) -> NDArray[Any]:
    require(PLAIN_DTYPE.fullmatch(dtype), f"an array has the unknown dtype {dtype!r:.40}")
    require(
        len(shape) <= 64 and all(is_int_in(length, 0, sys.maxsize) for length in shape),
        f"an array has the shape {shape!r:.80}",
    )
    size = math.prod(shape) * np.dtype(dtype).itemsize
    require(
        len(blocks) == -(-size // BLOCK_BYTES) and size <= MOST_INFLATION * sum(map(len, blocks)),
        f"an array's stated size of {size} bytes does not fit its blocks",
    )
    array = np.empty(shape, dtype)
    map_in_threads(_inflate, list(zip(blocks, _blocks_of(array), strict=True)), thread_count(None))
    if array.dtype.kind == "U":
        code_points = array.reshape(-1).view(f"{dtype[0]}u4")
        require(code_points.max(initial=0) <= sys.maxunicode, "an array of text is not Unicode")
    return array
