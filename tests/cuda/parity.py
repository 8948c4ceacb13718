"""Fitting on both devices and comparing the models."""

from dataclasses import fields

import numpy as np
from sklearn.base import clone

from fastensemble.data.features import Features
from fastensemble.model.trees import Trees

SCORES = "train_score_", "validation_score_", "oob_score_"


def make_table(n_rows, n_columns=5, seed=0):
    """Smooth, coarse and duplicated columns with missing values, and a signal with interactions."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns), dtype=np.float32)
    signal = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, -2] / 2 + rng.standard_normal(n_rows) / 3
    X[:, 1] = np.round(X[:, 1])
    X[:, -1] = X[:, 1]
    X[(rng.random(n_rows) < 0.2) & (signal > 0), 2] = np.nan
    X[rng.random(n_rows) < 0.01, 0] = np.nan
    return X, signal


def classes_of(signal, n_classes):
    return np.digitize(signal, np.quantile(signal, np.arange(1, n_classes) / n_classes))


def assert_same_model(cpu, gpu):
    cpu_model, gpu_model = (getattr(each, "model_", None) or each._members for each in (cpu, gpu))
    for part, kind in (("features", Features), ("trees", Trees)):
        for field in fields(kind):
            own, expected = (getattr(getattr(model, part), field.name) for model in (gpu_model, cpu_model))
            np.testing.assert_array_equal(own, expected, err_msg=f"{part}.{field.name}", strict=True)
    np.testing.assert_array_equal(gpu_model.baseline, cpu_model.baseline)
    for name in SCORES:
        np.testing.assert_array_equal(getattr(gpu, name, 0), getattr(cpu, name, 0), err_msg=name)


def fit_both(estimator, *arguments, **named):
    """Asserts that the models are equal, and returns the GPU's."""
    cpu, gpu = (
        clone(estimator).set_params(device=device, random_state=7).fit(*arguments, **named)
        for device in ("cpu", "cuda")
    )
    assert_same_model(cpu, gpu)
    return gpu
