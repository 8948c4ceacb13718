import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastensemble import GradientBoostingRegressor, RandomForestRegressor
from fastensemble.backends import has_gpu
from tests.cuda import shim
from tests.cuda.parity import assert_same_model, make_table

ESTIMATORS = [
    GradientBoostingRegressor(n_estimators=2, max_depth=3, random_state=0, device="cuda"),
    RandomForestRegressor(2, max_depth=3, random_state=0, device="cuda"),
]
on_the_shim = pytest.mark.parametrize("cupy", ["shim"], indirect=True)


@pytest.fixture
def pool(cupy):
    pool = cupy.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    yield pool
    pool.set_limit(size=0)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=type)
@pytest.mark.parametrize("allowed", [10_000, 100_000, 400_000])
def test_running_out_of_memory_says_how_much_and_frees_it(pool, estimator, allowed):
    before = pool.used_bytes()
    pool.set_limit(size=pool.total_bytes() + allowed)
    fresh = type(estimator)(**estimator.get_params())
    with pytest.raises(MemoryError, match=r"too little memory for .* allocating [\d,]+ bytes.*device='cpu'"):
        fresh.fit(*make_table(4000))
    gc.collect()
    assert pool.used_bytes() == before
    assert not hasattr(fresh, "model_")


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=type)
def test_a_fit_keeps_no_device_memory(pool, estimator):
    before = pool.used_bytes()
    gc.disable()
    try:
        estimator.fit(*make_table(500))
        assert pool.used_bytes() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=type)
def test_fits_in_several_threads_at_once(scale, estimator):
    table = make_table(300 * scale)
    with ThreadPoolExecutor(3) as threads:
        fits = list(threads.map(lambda _: type(estimator)(**estimator.get_params()).fit(*table), range(3)))
    for fitted in fits:
        assert_same_model(type(estimator)(**estimator.get_params() | {"device": "cpu"}).fit(*table), fitted)


@on_the_shim
def test_a_missing_gpu_is_an_error(cupy, monkeypatch):
    def fail():
        raise cupy.cuda.runtime.CUDARuntimeError("cudaErrorNoDevice")

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", fail)
    with pytest.raises(RuntimeError, match=r"needs an NVIDIA GPU.*cudaErrorNoDevice"):
        ESTIMATORS[0].fit(*make_table(50))


@on_the_shim
def test_an_array_on_another_gpu_is_an_error(cupy, monkeypatch):
    monkeypatch.setattr(shim.arrays.ndarray, "__dlpack_device__", lambda self: (2, 1))
    with pytest.raises(ValueError, match=r"on GPU 1, but the current one is GPU 0"):
        ESTIMATORS[0].fit(cupy.asarray(np.eye(3)), np.arange(3.0))


def test_a_model_from_the_gpu_predicts_without_cupy(cupy, monkeypatch, request):
    X, signal = make_table(200)
    fitted = ESTIMATORS[0].fit(X, signal)
    expected = fitted.predict(X)
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr("fastensemble.model.ensemble.DEVICE_WORK", 1)
    has_gpu.cache_clear()
    request.addfinalizer(has_gpu.cache_clear)
    np.testing.assert_array_equal(fitted.predict(X), expected)
    with pytest.raises(ImportError, match=r"device='cuda' needs CuPy. Run pip install 'fastensemble\[cuda12"):
        fitted.fit(X, signal)


def test_work_on_the_cpu_never_looks_for_cupy():
    script = """
import sys
class Refuse:
    def find_spec(self, name, *_):
        assert "cupy" not in name
sys.meta_path.insert(0, Refuse())
import fastensemble
fastensemble.RandomForestRegressor(2).fit([[0], [1]], [0, 1]).predict([[0]])
"""
    subprocess.run([sys.executable, "-c", f"import sys; sys.path = {sys.path!r}{script}"], check=True)
