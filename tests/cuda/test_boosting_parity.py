import numpy as np
import pytest
from scipy import sparse

from fastensemble import GradientBoostingClassifier, GradientBoostingRegressor
from tests.cuda.parity import assert_same_model, classes_of, fit_both, make_table

PACKED_ROWS, WIDE_ROWS = 4500, 600
SMALL = {"n_estimators": 3, "max_leaf_nodes": 7, "min_samples_leaf": 5}


def n_leaves(fitted):
    return np.diff(fitted.model_.trees.start) // 2 + 1


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "loss", ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]
)
def test_every_regression_loss(scale, loss, is_weighted):
    X, signal = make_table(WIDE_ROWS if is_weighted else PACKED_ROWS * scale, 4)
    weights = np.random.default_rng(1).random(len(X)).round(1) if is_weighted else None
    estimator = GradientBoostingRegressor(loss=loss, subsample=0.8 if is_weighted else 1.0, **SMALL)
    assert n_leaves(fit_both(estimator, X, np.exp(signal / 2), weights)).min() == 7


@pytest.mark.parametrize(("loss", "n_classes"), [("log_loss", 2), ("exponential", 2), ("log_loss", 3)])
def test_every_classification_loss(scale, loss, n_classes):
    X, signal = make_table(PACKED_ROWS * scale, 4)
    estimator = GradientBoostingClassifier(loss=loss, class_weight={0: 3} if n_classes > 2 else None, **SMALL)
    fit_both(estimator, X, classes_of(signal, n_classes))


@pytest.mark.parametrize(
    "limits",
    [
        {"max_leaf_nodes": 2},
        {"max_leaf_nodes": 31},
        {"max_depth": 1},
        {"max_depth": 4},
        {"max_depth": 5, "max_leaf_nodes": 12},
        {"max_leaf_nodes": None, "min_samples_leaf": 0.03},
        {"max_leaf_nodes": 15, "min_samples_split": 0.3, "l2_regularization": 0.0},
        {"max_leaf_nodes": 15, "l2_regularization": 300.0, "learning_rate": 1.0},
        {"max_leaf_nodes": 15, "max_features": 1, "subsample": 0.3},
        {"max_leaf_nodes": 15, "max_thresholds": 1, "path_smoothing": 15.0},
        {"max_depth": 4, "max_thresholds": 2, "min_samples_leaf": 40},
        {"max_depth": 3, "max_thresholds": 16, "path_smoothing": 200.0, "max_bins": 40},
    ],
    ids=str,
)
def test_every_limit_on_growth(scale, limits):
    X, signal = make_table(PACKED_ROWS * scale, 4)
    fit_both(GradientBoostingClassifier(n_estimators=2 * scale, **limits), X, signal > 0)


@pytest.mark.parametrize("n_rows", [PACKED_ROWS, WIDE_ROWS])
def test_several_panels_of_features(scale, n_rows):
    X, signal = make_table(n_rows * scale, 37)
    fitted = fit_both(GradientBoostingRegressor(n_estimators=2, max_depth=3), X, signal)
    assert fitted.model_.trees.feature.max() >= 32


@pytest.mark.parametrize("n_columns", [8, 9, 16, 17, 32, 41, 52])
def test_every_width_of_the_last_panel(scale, n_columns):
    X, signal = make_table(PACKED_ROWS * scale, n_columns)
    X[:, -2] = X[:, -2] > 1.5  # a crowded bin, whose tally overflows
    fitted = fit_both(GradientBoostingRegressor(n_estimators=2, max_depth=3), X, signal + X[:, -2])
    assert n_columns - 2 in fitted.model_.trees.feature


@pytest.mark.parametrize("n_rows", [PACKED_ROWS, WIDE_ROWS])
def test_gradients_that_shrink_from_round_to_round(scale, n_rows):
    X, _ = make_table(n_rows * scale, 4)
    estimator = GradientBoostingRegressor(n_estimators=8, max_depth=2, learning_rate=0.3, subsample=0.7)
    scores = fit_both(estimator, X, 1.0 * (X[:, 1] > 0)).train_score_
    assert scores[-1] < scores[0] / 16  # so their scale has changed in some rounds, and not in others


def test_trees_with_more_splits_than_a_step_expands(scale):
    X, signal = make_table(800 * scale, 4)
    estimator = GradientBoostingRegressor(
        n_estimators=1, max_leaf_nodes=None, min_samples_leaf=1, l2_regularization=0.0, subsample=1.0
    )
    assert n_leaves(fit_both(estimator, X, signal)).min() > 600


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("workspace.POOL_BYTES", 1),
        ("workspace.EXPANSIONS_PER_LEAF", 1),
        ("booster.MOST_STEPS", 1),
        ("workspace.MAX_PACKED_ROWS", 1),
        ("workspace.NODE_IDS", [np.uint32]),
    ],
)
def test_limits_on_memory_do_not_change_the_trees(scale, constant, name, value):
    constant(name, value)
    X, signal = make_table(PACKED_ROWS * scale, 4)
    fit_both(GradientBoostingRegressor(n_estimators=2 * scale, max_leaf_nodes=15), X, signal)


def test_crowded_bins_overflow_no_sum(scale):
    X = np.random.default_rng(0).random((20_000 * scale, 3)) < [0.02, 0.5, 0.1]
    y = X @ [3.0, 1.0, 0.5] + np.random.default_rng(1).random(len(X))
    fit_both(GradientBoostingRegressor(n_estimators=2, max_depth=2), X, y)


def test_equal_gains_are_settled_alike(cupy):
    X = np.random.default_rng(0).permutation(np.tile(np.arange(16), 40))[:, None] >> np.arange(4) & 1
    estimator = GradientBoostingRegressor(n_estimators=2, max_leaf_nodes=6, subsample=1.0)
    fit_both(estimator, np.hstack([X, X]), X.sum(axis=1) * 1.0)


def test_one_huge_weight(scale):
    X, signal = make_table(PACKED_ROWS * scale, 4)
    fit_both(GradientBoostingRegressor(**SMALL), X, signal, np.where(np.arange(len(X)) == 5, 1e6, 1.0))


@pytest.mark.parametrize("is_given", [False, True])
def test_early_stopping_keeps_the_same_round(cupy, is_given):
    X, signal = make_table(WIDE_ROWS, 4)
    X_val, y_val = make_table(200, 4, seed=1)
    estimator = GradientBoostingRegressor(n_estimators=60, n_iter_no_change=2, learning_rate=1.0, max_depth=3)
    fitted = fit_both(estimator, X, signal, **({"X_val": X_val, "y_val": y_val} if is_given else {}))
    assert fitted.n_estimators_ < 40


def test_the_default_members(scale):
    X, signal = make_table(100 * scale, 4)
    options = {"learning_rate": 1.0, "n_iter_no_change": 1, "max_depth": 2} if scale == 1 else {}
    assert len(fit_both(GradientBoostingClassifier(**options), X, signal > 0).members_) > 1


@pytest.mark.parametrize("max_thresholds", [1, 3])
def test_drawn_thresholds_may_part_the_missing_values(cupy, max_thresholds):
    X, signal = make_table(300, 4)
    X[signal > 0.5, 1] = X[signal < -1, 3] = np.nan
    fit_both(GradientBoostingRegressor(n_estimators=6, max_depth=2, max_thresholds=max_thresholds), X, signal)


def test_a_fit_continues_on_the_other_device(cupy):
    X, signal = make_table(WIDE_ROWS, 4)
    estimator = GradientBoostingRegressor(warm_start=True, random_state=0, **SMALL)
    whole = GradientBoostingRegressor(**estimator.get_params()).set_params(n_estimators=5).fit(X, signal)
    estimator.fit(X, signal).set_params(n_estimators=5, device="cuda").fit(X, signal)
    assert_same_model(whole, estimator)


def test_sparse_input(cupy):
    X = sparse.random_array((WIDE_ROWS, 12), density=0.08, format="csr", rng=0)
    fit_both(GradientBoostingRegressor(**SMALL), X, X @ np.arange(12.0))


@pytest.mark.parametrize("X", [np.ones((50, 2)), np.array([[0.0], [1.0]])], ids=["constant", "two rows"])
def test_tables_with_little_to_split(cupy, X):
    fit_both(GradientBoostingRegressor(n_estimators=2), X, np.arange(len(X), dtype=float))


@pytest.mark.parametrize("n_rows", [PACKED_ROWS, WIDE_ROWS])
def test_divergence_is_reported(cupy, n_rows):
    X, signal = make_table(n_rows, 4)
    with pytest.raises(ValueError, match="diverged"):
        GradientBoostingRegressor(n_estimators=6, max_depth=2, learning_rate=1e15, device="cuda").fit(
            X, signal
        )
