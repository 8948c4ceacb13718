import numpy as np
import pytest
from scipy import sparse

from fastensemble import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BaggingRegressor,
    DecisionTreeClassifier,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.cuda.parity import classes_of, fit_both, make_table

ROWS = 700


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
@pytest.mark.parametrize("n_classes", [2, 3, 19])
def test_fully_grown_classifiers(scale, criterion, n_classes):
    X, signal = make_table(ROWS * scale)
    fit_both(RandomForestClassifier(2, criterion=criterion), X, classes_of(signal, n_classes))


@pytest.mark.parametrize("criterion", ["squared_error", "poisson"])
def test_fully_grown_regressors(scale, criterion):
    X, signal = make_table(ROWS * scale)
    y = np.floor(np.exp(signal)) if criterion == "poisson" else signal
    fit_both(RandomForestRegressor(2, criterion=criterion), X, y)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize(
    "options",
    [
        {"max_leaf_nodes": 9},
        {"max_depth": 3, "bootstrap": False, "max_features": None},
        {"min_samples_leaf": 6, "min_samples_split": 20, "max_samples": 0.6},
        {"min_weight_fraction_leaf": 0.01},
    ],
    ids=str,
)
def test_weights_and_limits_on_growth(scale, options, n_classes):
    X, signal = make_table(ROWS * scale)
    weights = np.random.default_rng(1).random(len(X)).round(1)
    kind = RandomForestClassifier if n_classes else RandomForestRegressor
    fit_both(kind(2, **options), X, classes_of(signal, n_classes) if n_classes else signal, weights)


@pytest.mark.parametrize(("n_classes", "min_samples_leaf"), [(0, 1), (0, 4), (2, 1), (4, 2)])
def test_random_thresholds(scale, n_classes, min_samples_leaf):
    X, signal = make_table(300 * scale)
    kind = ExtraTreesClassifier if n_classes else ExtraTreesRegressor
    y = classes_of(signal, n_classes) if n_classes else signal
    fit_both(kind(2, min_samples_leaf=min_samples_leaf), X, y)


@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeClassifier(ccp_alpha=0.01),
        BaggingRegressor(n_estimators=3, max_features=3, max_samples=0.5, bootstrap=False),
        AdaBoostClassifier(n_estimators=4),
        AdaBoostRegressor(n_estimators=3),
    ],
    ids=type,
)
def test_other_estimators_of_deep_trees(scale, estimator):
    X, signal = make_table(200 * scale)
    fit_both(estimator, X, classes_of(signal, 3))


def several_outputs(criterion, X, signal, n_outputs):
    Y = np.column_stack([signal * np.cos(k) + np.nan_to_num(X[:, k % 4]) / 2 for k in range(n_outputs)])
    if criterion in ("gini", "entropy"):
        return Y > 0.3
    return np.floor(np.exp(Y + 1)) if criterion == "poisson" else Y * 10.0 ** np.arange(n_outputs)


@pytest.mark.parametrize(
    ("kind", "criterion", "n_outputs", "options"),
    [
        (RandomForestRegressor, "squared_error", 19, {}),
        (RandomForestRegressor, "poisson", 3, {"monotonic_cst": {2: 1}}),
        (RandomForestClassifier, "gini", 9, {"max_leaf_nodes": 9}),
        (RandomForestClassifier, "entropy", 2, {"min_samples_leaf": 3, "monotonic_cst": {0: -1, 2: 1}}),
        (ExtraTreesRegressor, "squared_error", 3, {"max_leaf_nodes": 30, "monotonic_cst": {2: 1}}),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_several_outputs(scale, kind, criterion, n_outputs, options, weighted):
    X, signal = make_table(200 * scale)
    weights = np.random.default_rng(1).random(len(X)).round(1) if weighted else None
    fit_both(
        kind(2, criterion=criterion, **options), X, several_outputs(criterion, X, signal, n_outputs), weights
    )


def test_several_outputs_in_large_nodes(scale):
    X, signal = make_table(1500 * scale)
    fit_both(RandomForestRegressor(2, max_depth=2), X, several_outputs("squared_error", X, signal, 3))


@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier, ExtraTreesRegressor])
def test_monotonic_constraints(scale, kind):
    X, signal = make_table(300 * scale)
    y = signal > 0 if kind is RandomForestClassifier else signal
    fit_both(kind(2, monotonic_cst=[1, 0, -1, 1, 0]), X, y)


def test_large_nodes(scale):
    X, signal = make_table(17_000 * scale)
    fit_both(RandomForestRegressor(2, max_depth=3, bootstrap=False, max_bins=700), X, signal)


def test_each_tree_may_balance_its_classes(cupy):
    X, signal = make_table(ROWS)
    fit_both(RandomForestClassifier(3, max_depth=4, class_weight="balanced_subsample"), X, signal > 1)


def test_a_search_goes_on_through_many_columns(cupy):
    X = sparse.random_array((150, 80), density=0.03, format="csr", rng=0)
    fit_both(RandomForestRegressor(2, max_features=2), X, np.random.default_rng(0).random(150))


def test_trees_that_grow_in_several_batches(constant):
    constant("forest.MOST_BATCH_TREES", 4)
    X, signal = make_table(60)
    fit_both(RandomForestClassifier(25, max_depth=2, oob_score=True), X, signal > 0)


@pytest.mark.parametrize(("X", "y"), [(np.ones((40, 2)), np.arange(40) % 3), (np.eye(3), np.zeros(3))])
def test_trees_of_one_leaf(cupy, X, y):
    for kind in (RandomForestClassifier, RandomForestRegressor):
        assert len(fit_both(kind(2), X, y).model_.trees.feature) == 2


def test_the_absolute_error_is_refused_by_name(cupy):
    with pytest.raises(ValueError, match="criterion='absolute_error' is not available with device='cuda'"):
        RandomForestRegressor(2, criterion="absolute_error", device="cuda").fit(*make_table(50))
