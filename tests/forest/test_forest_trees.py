"""Whole forests against the oracle and against scikit-learn."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import ensemble, metrics
from sklearn.base import clone, is_classifier

from fastensemble import RandomForestClassifier, RandomForestRegressor
from fastensemble.backends.cpu import forest as backend
from fastensemble.backends.cpu import harvest
from tests.kernels.guards import guarded_buffers
from tests.oracle.bins import assert_same_trees, bin_table, split_up
from tests.oracle.tables import coarse_table, target_for
from tests.oracle.trees import Impurity, Limits, check_tree

CRITERIA = [(name, 0) for name in ("squared_error", "absolute_error", "poisson")] + [
    (name, n_classes) for name in ("gini", "entropy") for n_classes in (2, 3, 9)
]
EVERY_CRITERION = pytest.mark.parametrize(("criterion", "n_classes"), CRITERIA)


def forest_for(criterion, n_classes, **parameters):
    plain = {
        "n_estimators": 2,
        "max_features": None,
        "min_samples_leaf": 1,
        "max_bins": 255,
        "random_state": 0,
    }
    estimator = RandomForestClassifier if n_classes else RandomForestRegressor
    return estimator(criterion=criterion, **plain | parameters)


def target_of(criterion, n_classes, rng, X):
    return target_for("classes" if n_classes else criterion, rng, X, min(n_classes, len(X)))


def fit_and_watch_bags(forest, *data):
    """How often each tree drew each row."""
    bags, draws_of = [], backend.draws_of
    with guarded_buffers(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "draws_of", lambda *args: bags.append(draws_of(*args).copy()) or args[-1])
        forest.set_params(n_jobs=1).fit(*data)
    return np.array(bags[: forest.n_estimators])


def predictions(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def check_forest(criterion, n_classes, X, rng, weighted, limits, container=np.asarray, **parameters):
    y = target_of(criterion, n_classes, rng, X)
    weights = rng.uniform(0.2, 4, len(X)) if weighted else np.ones(len(X))
    forest = forest_for(criterion, n_classes, **vars(limits), **parameters)
    bags = fit_and_watch_bags(forest, container(X), y, weights)
    bins, votes = bin_table(X, forest.model_.features), []
    for tree, draws in zip(split_up(forest.model_.trees), bags, strict=True):
        drawn = draws * weights / np.median(weights)
        impurity = Impurity(criterion, y, drawn, min(n_classes, len(X)))
        for leaf, rows in check_tree(
            tree, bins, np.flatnonzero(draws), drawn, impurity, limits, 1e-7
        ).items():
            impurity.check_value(tree.value[leaf], rows)
        votes.append(tree.predict(bins))
    np.testing.assert_allclose(predictions(forest, X).reshape(len(X), -1), np.mean(votes, axis=0), atol=1e-12)


@EVERY_CRITERION
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("limits", [Limits(), Limits(12, min_samples_leaf=5)], ids=["full", "limited"])
def test_every_tree_is_the_greedy_one_for_its_criterion(criterion, n_classes, weighted, limits):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, 250, 3, 9, missing=[0.15, 0, 0.15])
    check_forest(criterion, n_classes, X, rng, weighted, limits, n_estimators=1)


@EVERY_CRITERION
@pytest.mark.parametrize("max_bins", [255, 600])
def test_trees_are_greedy_when_every_bin_is_occupied(criterion, n_classes, max_bins):
    rng = np.random.default_rng(0)
    X = np.append(rng.normal(size=560), [np.nan] * 9)[:, None]
    check_forest(criterion, n_classes, X, rng, False, Limits(max_depth=2), n_estimators=1, max_bins=max_bins)


@settings(max_examples=100)
@given(
    st.sampled_from(CRITERIA),
    st.sampled_from([2, 3, 8, 9, 31, 32, 33, 64, 65, 130]),
    st.sampled_from([1, 2, 4, 29]),
    st.builds(
        Limits,
        st.sampled_from([None, 2, 3, 10]),
        st.sampled_from([None, 1, 3]),
        st.sampled_from([2, 9]),
        st.sampled_from([1, 2, 7]),
    ),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
    st.integers(0, 999),
)
def test_trees_are_greedy_under_any_limits(criterion, n_rows, n_columns, limits, switches, seed):
    rng, (as_sparse, weighted, bootstrap) = np.random.default_rng(seed), switches
    X = coarse_table(rng, n_rows, n_columns, 5, missing=0.1, zeros=0.85 * as_sparse)
    container = sparse.csr_array if as_sparse else np.asarray
    check_forest(*criterion, X, rng, weighted, limits, container, bootstrap=bootstrap)


@settings(max_examples=60)
@given(
    st.sampled_from(CRITERIA),
    st.sampled_from([63, 64, 65, 192, 1024, 3000]),
    st.sampled_from([1, 5, 28, 29, 57]),
    st.sampled_from([2, 63, 64, 65, 300]),
    st.fixed_dictionaries(
        {
            "max_features": st.sampled_from([1, "sqrt"]),
            "min_samples_leaf": st.sampled_from([1, 3]),
            "max_leaf_nodes": st.sampled_from([None, 40]),
            "max_bins": st.sampled_from([255, 1000]),
            "bootstrap": st.booleans(),
        }
    ),
    st.sampled_from([2, 5]),
    st.sampled_from([np.float32, np.asfortranarray, sparse.csr_array, sparse.coo_matrix]),
)
def test_threads_and_containers_do_not_change_the_trees(
    criterion, n_rows, n_columns, n_values, parameters, n_jobs, container
):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, n_rows, n_columns, n_values, missing=0.05, zeros=rng.choice([0.9, 0], n_columns))
    y, forest = target_of(*criterion, rng, X), forest_for(*criterion, n_estimators=4, n_jobs=1, **parameters)
    with guarded_buffers():
        other = clone(forest).set_params(n_jobs=n_jobs).fit(container(X), y)
        assert_same_trees(other.model_.trees, forest.fit(X, y).model_.trees)


@EVERY_CRITERION
def test_predictions_and_importances_agree_with_scikit_learn(criterion, n_classes):
    rng = np.random.default_rng(0)
    X, weights = coarse_table(rng, 800, 3, 30), rng.uniform(0.5, 2, 800)
    y = target_of(criterion, n_classes, rng, X)
    shared = {"max_depth": 3, "min_samples_leaf": 20, "bootstrap": False}
    if criterion == "absolute_error":
        y = y + rng.random(800)
    ours = forest_for(criterion, n_classes, **shared).fit(X, y, weights)
    theirs = getattr(ensemble, type(ours).__name__)(
        1, criterion=criterion, max_features=None, random_state=0, **shared
    )
    np.testing.assert_allclose(predictions(ours, X), predictions(theirs.fit(X, y, weights), X), atol=1e-9)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-6)


@pytest.mark.parametrize(("max_samples", "n_draws"), [(None, 200), (0.25, 50), (70, 70), (1e-9, 1)])
def test_a_bootstrap_draws_max_samples_rows_evenly_and_with_replacement(max_samples, n_draws):
    X = np.random.default_rng(0).random((200, 1))
    forest = forest_for("squared_error", 0, n_estimators=100, max_samples=max_samples, max_depth=1)
    bags = fit_and_watch_bags(forest, X, X[:, 0])
    assert (bags.sum(axis=1) == n_draws).all()
    assert (bags > 0).mean() == pytest.approx(1 - (1 - 1 / 200) ** n_draws, rel=0.02)
    assert bags.sum(axis=0).var() == pytest.approx(n_draws / 2, rel=0.35)


@pytest.mark.parametrize(("criterion", "n_classes"), [("squared_error", 0), ("gini", 2), ("gini", 9)])
@pytest.mark.parametrize("n_rows", [21, 1100])
def test_out_of_bag_predictions_average_the_trees_that_did_not_draw_the_row(criterion, n_classes, n_rows):
    rng = np.random.default_rng(0)
    X, weights = coarse_table(rng, n_rows, 3, 40, missing=0.1), rng.integers(4, size=n_rows)
    y = target_of(criterion, n_classes, rng, X)
    forest = forest_for(criterion, n_classes, n_estimators=30, oob_score=True)
    is_out = np.ones((30, n_rows), bool)
    is_out[:, weights > 0] = fit_and_watch_bags(forest, X, y, weights) == 0
    bins = bin_table(X, forest.model_.features)
    votes = np.array([tree.predict(bins) for tree in split_up(forest.model_.trees)])
    expected = votes.mean(axis=0, where=is_out[:, :, None])
    if n_classes:
        np.testing.assert_allclose(forest.oob_decision_function_, expected, atol=1e-12)
        score = metrics.accuracy_score(y, forest.oob_decision_function_.argmax(axis=1), sample_weight=weights)
    else:
        np.testing.assert_allclose(forest.oob_prediction_, expected[:, 0], atol=1e-12)
        score = metrics.r2_score(y, expected, sample_weight=weights)
    assert forest.oob_score_ == pytest.approx(score)


def test_rows_that_every_tree_drew_have_no_out_of_bag_prediction():
    X = np.random.default_rng(0).random((100, 1))
    forest = forest_for("squared_error", 0, oob_score=metrics.mean_absolute_error)
    with pytest.warns(UserWarning, match="rows were drawn by every"):
        bags = fit_and_watch_bags(forest, X, X[:, 0])
    np.testing.assert_array_equal(np.isnan(forest.oob_prediction_), bags.all(axis=0))
    assert forest.oob_score_ == pytest.approx(np.nanmean(np.abs(forest.oob_prediction_ - X[:, 0])))


def test_balanced_subsample_gives_the_classes_equal_weight_in_each_tree():
    forest = forest_for("gini", 3, n_estimators=5, class_weight="balanced_subsample")
    forest.fit(np.zeros((200, 1)), np.repeat([0, 1, 2], [150, 30, 20]))
    np.testing.assert_allclose([tree.value[0] for tree in split_up(forest.model_.trees)], 1 / 3)


@EVERY_CRITERION
def test_min_weight_fraction_leaf_agrees_with_scikit_learn(criterion, n_classes):
    rng = np.random.default_rng(0)
    X, weights = coarse_table(rng, 150, 1, 200), rng.lognormal(size=150)
    y = target_of(criterion, n_classes, rng, X)
    shared = {"min_weight_fraction_leaf": 0.06, "bootstrap": False}
    ours = forest_for(criterion, n_classes, **shared).fit(X, y, weights)
    theirs = getattr(ensemble, type(ours).__name__)(1, criterion=criterion, random_state=0, **shared)
    assert np.bincount(ours.apply(X)[:, 0], weights)[ours.apply(X)[:, 0]].min() >= 0.06 * weights.sum()
    np.testing.assert_allclose(predictions(ours, X), predictions(theirs.fit(X, y, weights), X), atol=1e-9)


@pytest.mark.parametrize(("criterion", "n_classes"), [("squared_error", 0), ("gini", 9)])
@pytest.mark.parametrize("max_leaf_nodes", [None, 40])
@pytest.mark.parametrize("spare_rows", [1, 7, 64])
def test_partitioning_in_pieces_does_not_change_the_trees(
    criterion, n_classes, max_leaf_nodes, spare_rows, monkeypatch
):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, 500, 4, 40, missing=0.05, zeros=[0.9, 0, 0, 0])
    y = target_of(criterion, n_classes, rng, X)
    forest = forest_for(criterion, n_classes, max_leaf_nodes=max_leaf_nodes)
    whole = forest.fit(X, y).model_.trees
    monkeypatch.setattr(backend, "SPARE_ROWS", spare_rows)
    with guarded_buffers():
        assert_same_trees(forest.fit(sparse.csr_array(X), y).model_.trees, whole)


@pytest.mark.parametrize(("criterion", "n_classes"), [("squared_error", 0), ("gini", 2), ("gini", 9)])
@pytest.mark.parametrize("n_bytes", [1, 500])
def test_trees_that_take_their_buffers_along_are_not_overwritten(criterion, n_classes, n_bytes, monkeypatch):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, 300, 3, 40)
    y, forest = target_of(criterion, n_classes, rng, X), forest_for(criterion, n_classes, n_estimators=5)
    copied = forest.fit(X, y).model_.trees
    monkeypatch.setattr(harvest, "MOST_KEPT_BYTES", n_bytes)
    monkeypatch.setattr(harvest, "LEAST_SLAB_BYTES", n_bytes)
    assert_same_trees(forest.fit(X, y).model_.trees, copied)


@pytest.mark.parametrize("n_bytes", [30_000, 500_000, 1_400_000, 2_200_000, 5_000_000])
def test_copies_of_any_size_leave_little_of_their_mappings_unused(n_bytes):
    buffers, array = harvest.TreeBuffers(1, 0, 1), np.arange(n_bytes // 8)
    copies = [buffers._copy_of(array) for _ in range(80_000_000 // n_bytes)]
    owners = [copy.base if isinstance(copy.base, np.ndarray) else copy for copy in copies]
    assert sum({id(owner): owner.nbytes for owner in owners}.values()) < 1.2 * n_bytes * len(copies)
    assert all(np.array_equal(copy, array) for copy in copies)


def test_small_trees_wait_outside_the_heap_which_would_keep_them_beside_the_model():
    rng = np.random.default_rng(0)
    X, forest = rng.random((1000, 3)), forest_for("squared_error", 0, n_estimators=200, n_jobs=1)
    forest.fit(X[:50], X[:50, 0])
    tracemalloc.start()
    try:
        trees = forest.fit(X, rng.random(len(X))).model_.trees
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * sum(np.asarray(field).nbytes for field in vars(trees).values())
