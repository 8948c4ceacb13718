"""Seconds and held-out loss of one library on one case."""

import timeit
from functools import partial

import numpy as np
from sklearn import metrics

from ..benchmarks.cases import STRINGS, as_frame_of, predictor_of
from ..benchmarks.datasets import with_categories
from .libraries import OURS, QUANTILE, TWEEDIE_POWER

REGRESSION_LOSSES = {
    None: metrics.root_mean_squared_error,
    "absolute_error": metrics.mean_absolute_error,
    "huber": metrics.mean_absolute_error,  # the libraries choose Huber's delta in different ways
    "quantile": partial(metrics.mean_pinball_loss, alpha=QUANTILE),
    "poisson": metrics.mean_poisson_deviance,
    "gamma": metrics.mean_gamma_deviance,
    "tweedie": partial(metrics.mean_tweedie_deviance, power=TWEEDIE_POWER),
}


def fastest(call, repeats):
    return min(timeit.repeat(call, number=1, repeat=repeats))


def held_out_loss(case, model, X, y):
    if case.kind == "Regressor":
        return REGRESSION_LOSSES[case.parameters.get("loss")](y, model.predict(X))
    if case.family == "AdaBoost":  # its probabilities are not calibrated
        return metrics.zero_one_loss(y, model.predict(X))
    probabilities, is_true = model.predict_proba(X), y[:, None] == model.classes_
    if case.family == "GradientBoosting":
        return -np.log(probabilities[is_true], dtype=float).mean()
    return ((probabilities - is_true) ** 2).sum(axis=1).mean()  # a forest may predict exactly 0


def measure(case, model, data, repeats):
    X, y, weights, *_ = case.data(scale=0)
    model.fit(X, y, sample_weight=weights)  # leaves out imports and compilation
    fit = fastest(partial(model.fit, data.X, data.y, sample_weight=data.weights), repeats)
    predict = predictor_of(model)
    return {
        "fit": fit,
        "batch": fastest(partial(predict, data.X_test), repeats + 2),
        "row": fastest(partial(predict, data.X_test[:1]), 50),
        "loss": float(held_out_loss(case, model, data.X_test, data.y_test)),
    }


def measure_strings(library, frame_library, data, threads, repeats):
    """From a frame of strings to bins. fastensemble has no public call for that, so it fits a stump too."""
    frame = as_frame_of(frame_library, data.X)

    def build_dataset():
        import lightgbm

        categories = with_categories(frame if frame_library == "pandas" else frame.to_pandas())
        lightgbm.Dataset(categories, data.y, params={"num_threads": threads, "verbose": -1}).construct()

    call = partial(STRINGS.model(threads).fit, frame, data.y) if library == OURS else build_dataset
    return {"fit": fastest(call, repeats + 1)}
