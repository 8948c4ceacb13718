import pickle

import numpy as np
import pytest

from fastensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.cuda.parity import classes_of, make_table

X, SIGNAL = make_table(600)
LAST_BITS = 1e-14  # CUDA's exp is not the host's
ESTIMATORS = {
    "binary": lambda: GradientBoostingClassifier(n_estimators=5).fit(X, SIGNAL > 0),
    "exponential": lambda: GradientBoostingClassifier(n_estimators=5, loss="exponential").fit(X, SIGNAL > 0),
    "softmax": lambda: GradientBoostingClassifier(n_estimators=5).fit(X, 10 * classes_of(SIGNAL, 3)),
    "poisson": lambda: GradientBoostingRegressor(n_estimators=5, loss="poisson").fit(X, np.exp(SIGNAL)),
    "constant": lambda: GradientBoostingRegressor(n_estimators=2).fit(X, np.ones(len(X))),
    "forest": lambda: RandomForestRegressor(4).fit(X, SIGNAL),
    "forest of classes": lambda: RandomForestClassifier(4).fit(X, classes_of(SIGNAL, 3)),
}
METHODS = "predict", "predict_proba", "predict_log_proba", "decision_function", "apply", "staged_predict"


@pytest.fixture(params=ESTIMATORS)
def fitted(request):
    return ESTIMATORS[request.param]()


def outputs(estimator, rows):
    for method in [method for method in METHODS if hasattr(estimator, method)]:
        out = getattr(estimator, method)(rows)
        yield from out if method.startswith("staged") else [out]


def test_predictions_for_device_arrays_stay_on_the_device(cupy, constant, fitted):
    constant("predictor.BATCH_CELLS", 1000)
    for own, expected in zip(outputs(fitted, cupy.asarray(X)), outputs(fitted, X), strict=True):
        assert isinstance(own, cupy.ndarray)
        np.testing.assert_allclose(own.get(), expected, rtol=LAST_BITS, atol=LAST_BITS, strict=True)


def test_large_host_batches_go_to_the_gpu_and_get_the_same_bits(cupy, monkeypatch, fitted):
    monkeypatch.setattr("fastensemble.model.ensemble.DEVICE_WORK", 1)
    expected = list(outputs(fitted, X))
    assert not fitted.model_.uploaded
    for own, on_host in zip(outputs(fitted.set_params(device="cuda"), X), expected, strict=True):
        np.testing.assert_array_equal(own, on_host, strict=True)
    assert fitted.model_.uploaded
    assert not pickle.loads(pickle.dumps(fitted)).model_.uploaded


def test_text_labels_come_back_to_the_host(cupy):
    fitted = GradientBoostingClassifier(n_estimators=5).fit(X, np.where(SIGNAL > 0, "up", "down"))
    np.testing.assert_array_equal(fitted.predict(cupy.asarray(X)), fitted.predict(X), strict=True)


def test_rounded_integers_are_refused_only_beside_a_threshold(cupy, monkeypatch):
    monkeypatch.setattr("fastensemble.model.ensemble.DEVICE_WORK", 1)
    steps = np.arange(0, 2048, 16)
    ids = 2**60 + steps[:, None]
    fitted = RandomForestClassifier(1, bootstrap=False).fit(ids, steps > 1024).set_params(device="cuda")
    is_clear = abs(steps - 1024) > 256
    np.testing.assert_array_equal(fitted.predict(ids[is_clear].astype(float)), steps[is_clear] > 1024)
    assert fitted.model_.uploaded
    with pytest.raises(ValueError, match="held integers beyond"):
        fitted.predict(ids.astype(float))
