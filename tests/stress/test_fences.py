import ctypes
import errno
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.stress.fences import fenced


def is_readable(address):
    """The system reports a forbidden address instead of ending the process."""
    return (
        ctypes.CDLL(None, use_errno=True).access(ctypes.c_void_p(address), 0) == 0
        or ctypes.get_errno() != errno.EFAULT
    )


def readable_bytes(side):
    """Before an array, its first and last, and after it: in a thread that the fences did not start in."""
    with fenced(side), ThreadPoolExecutor(1) as pool:
        array = pool.submit(np.zeros, 100, np.uint8).result()
    return [is_readable(array.ctypes.data + at) for at in (-1, 0, 99, 100)]


@pytest.mark.parametrize(("side", "expected"), [("start", [0, 1, 1, 1]), ("end", [1, 1, 1, 0])])
def test_the_byte_next_to_an_array_is_forbidden(side, expected, sandbox):
    assert sandbox.run(readable_bytes, side) == expected
