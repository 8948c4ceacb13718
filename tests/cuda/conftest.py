import gc
import importlib
import shutil
import sys

import pytest

import fastensemble.backends
from fastensemble.backends import has_gpu
from tests.cuda import shim

pytest.register_assert_rewrite("tests.cuda.parity")


def _forget_back_end():
    for name in [name for name in sys.modules if name.startswith("fastensemble.backends.cuda")]:
        del sys.modules[name]
    vars(fastensemble.backends).pop("cuda", None)
    has_gpu.cache_clear()


@pytest.fixture(scope="module", params=["shim", pytest.param("gpu", marks=pytest.mark.gpu)])
def cupy(request):
    """CuPy, or its stand-in, which the CUDA back end then uses too."""
    if request.param == "gpu":
        if not has_gpu():
            pytest.skip("needs CuPy and a CUDA device")
        yield importlib.import_module("cupy")
        return
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("the stand-in for CuPy needs Linux and g++")
    with pytest.MonkeyPatch.context() as patch:
        for name, module in shim.MODULES.items():
            patch.setitem(sys.modules, name, module)
        _forget_back_end()
        yield shim.arrays
        _forget_back_end()
    gc.collect()
    assert shim.arrays.POOL.n_overruns == 0, "a kernel wrote outside its buffer"


@pytest.fixture
def scale(cupy):
    """Multiplies rows and rounds. A real GPU needs enough work for its blocks to race."""
    return 1 if cupy is shim.arrays else 20


@pytest.fixture
def constant(cupy, monkeypatch):
    """Sets a constant of the back end, to reach a path that only huge inputs take."""

    def set_constant(path, value):
        module, name = path.split(".")
        monkeypatch.setattr(importlib.import_module(f"fastensemble.backends.cuda.{module}"), name, value)

    return set_constant
