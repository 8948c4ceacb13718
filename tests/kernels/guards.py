"""Guard bytes round every buffer that kernels get."""

import sys
from contextlib import contextmanager

import numpy as np
import pytest

from fastensemble_kernels import structs

LINE, GUARD, PATTERN = structs.CACHE_LINE, 256, 0xA5


@contextmanager
def guarded_buffers():
    """No byte may change before a buffer, or beyond the spare line that `allocate` promises after it."""
    original, handed_out = structs.allocate, []

    def allocate(shape, dtype, zeroed=True):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        raw = original(GUARD + size + LINE + GUARD, np.uint8)
        raw[:] = 0 if zeroed else PATTERN
        raw[:GUARD] = raw[-GUARD:] = PATTERN
        handed_out.append((raw, sys._getframe(1).f_code.co_name, sys._getframe(1).f_lineno))
        return raw[GUARD : GUARD + size].view(dtype).reshape(shape)

    with pytest.MonkeyPatch.context() as patch:
        for name, module in list(sys.modules.items()):
            if name.startswith("fastensemble") and vars(module).get("allocate") is original:
                patch.setattr(module, "allocate", allocate)
        yield
    for raw, function, line in handed_out:
        assert (raw[:GUARD] == PATTERN).all(), f"write before the buffer from {function}, line {line}"
        assert (raw[-GUARD:] == PATTERN).all(), f"write beyond the buffer from {function}, line {line}"
