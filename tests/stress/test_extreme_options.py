"""Parameters, weights and targets at the ends of their ranges are refused, or give a sound model."""

import warnings

import numpy as np

from fastensemble.storage.model_checks import check_ensemble, check_trees
from fastensemble.storage.registry import check_estimator
from tests.stress import properties
from tests.stress.cases import boosting_case, forest_case
from tests.stress.fences import SIDES, fenced
from tests.stress.mutations import allowing_plain_refusals
from tests.stress.sandbox import seeds
from tests.stress.tables import LAYOUTS, pick

MOST, AMOUNTS = 2**31 - 1, (5e-324, 1e-40, 1e25, 1e40, 1e308)
EXTREMES = {
    **dict.fromkeys(("learning_rate", "l1_regularization", "l2_regularization", "path_smoothing"), AMOUNTS),
    **dict.fromkeys(("min_child_weight", "min_split_gain", "min_impurity_decrease", "ccp_alpha"), AMOUNTS),
    **dict.fromkeys(("subsample", "colsample_bytree", "validation_fraction", "alpha"), (5e-324, 1 - 1e-16)),
    **dict.fromkeys(("min_samples_leaf", "min_samples_split", "max_features"), (MOST, 5e-324, 1.0)),
    **dict.fromkeys(("max_depth", "max_leaf_nodes"), (MOST, MOST - 1, 63, 64)),
    "max_samples": (5e-324,),
    "max_bins": (65_535,),
}


def extreme_case(rng):
    case = pick(rng, boosting_case, boosting_case, forest_case)(rng)
    rows = slice(pick(rng, 1, 2, 3, 40, *[300] * 8))
    case.X, case.y = case.X[rows, :8], case.y[rows]
    case.arguments, parameters = {}, case.estimator.get_params()
    names = rng.choice([name for name in EXTREMES if name in parameters], pick(rng, 0, 1, 1, 2)).tolist()
    changes = {name: pick(rng, *EXTREMES[name]) for name in names}
    changes.setdefault("min_samples_leaf", 1)
    changes |= dict.fromkeys(("interaction_cst", "categorical_features"))
    changes["monotonic_cst"] = parameters["monotonic_cst"] and parameters["monotonic_cst"][:8]
    case.estimator.set_params(**{name: value for name, value in changes.items() if name in parameters})
    if rng.random() < 0.4:
        sizes = pick(rng, [5e-324], [1e308], [1e-300, 1], [1, 1, 1, 1e300], [0, 0, 0, 1], [1e-30, 1, 1e30])
        case.arguments["sample_weight"] = rng.choice(sizes, len(case.X))
    if case.y.dtype.kind == "f" and rng.random() < 0.5:
        sizes = pick(rng, [0], [1e-300], [1e120], [1] * 30 + [1e120], [1e-300, 1], [0] * 30 + [1])
        case.y = case.y * rng.choice(sizes, case.y.shape)
    return case


def check_extremes(seed):
    rng = np.random.default_rng(seed)
    case, fitted = extreme_case(rng), None
    print(case, np.unique(case.arguments.get("sample_weight", 1)), np.abs(case.y).max(), flush=True)
    with warnings.catch_warnings(action="ignore"):
        with allowing_plain_refusals():
            fitted = case.fitted(case.X, n_jobs=1)
        if fitted is None:
            return
        check_trees(fitted.model_.trees)
        check_ensemble(fitted.model_)
        check_estimator(fitted)
        with fenced(pick(rng, *SIDES)):
            other = case.fitted(LAYOUTS[pick(rng, *LAYOUTS)](case.X), n_jobs=3)
            properties.assert_same_model(fitted, other)
            assert not np.isnan(properties.outputs(other, case.X)).any()
            assert not np.isnan(other.feature_importances_).any()
            raw = properties.summed_leaves(fitted, properties.walked_leaves(fitted, case.X[:5]))
            properties.check_shapley(other, case.X[:5], raw)
        if any(fitted.monotonic_cst or ()):
            properties.check_monotone(rng, case, fitted)


@seeds(30)
def test_an_extreme_fit_is_refused_or_sound(seed, sandbox):
    sandbox.run(check_extremes, seed)
