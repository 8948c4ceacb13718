import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import fastensemble as fe
from fastensemble.explain.shapley import GROUP_NODES
from tests.explain.models import MODELS, fitted, mixed_table, plain_rows, raw_scores, targets
from tests.oracle import shapley as oracle

X, y = mixed_table()


@pytest.mark.parametrize("name", MODELS)
def test_explanations_add_up_to_the_prediction(name):
    rows = X[:150].assign(town=[*X["town"][:149], "unseen"], size=[np.inf, -np.inf, *X["size"][2:150]])
    values, scores = fitted(name).shap_values(rows), raw_scores(fitted(name), rows)
    assert values.shape == (*scores.shape, X.shape[1] + 1)
    np.testing.assert_allclose(values.sum(axis=-1), scores, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize(
    "name", ["boosting", "multiclass", "forest", "forest of classes", "extra trees", "tree"]
)
def test_values_equal_those_of_the_definition(name):
    model, rows = fitted(name), X.iloc[[0, 1, 2, 40]]
    trees, values = oracle.trees_in(model.trees_table()), model.shap_values(rows)
    for row, found in zip(plain_rows(rows), values, strict=True):
        by_tree = np.array([oracle.shapley_values(tree, row) for tree in trees])
        if hasattr(model, "baseline_"):
            expected = by_tree.reshape(-1, len(model.baseline_), 6).sum(axis=0)
            expected[:, -1] += model.baseline_
        else:
            expected = by_tree.mean(axis=0)
        np.testing.assert_allclose(np.atleast_2d(found), expected, atol=1e-11)


@pytest.mark.parametrize(("name", "column"), [("forest", 0), ("forest of classes", 2)])
def test_the_checked_models_split_one_column_by_several_features(name, column):
    model = fitted(name).model_
    used = np.unique(model.trees.feature[model.trees.feature >= 0])
    assert (model.features.column[used] == column).sum() > 1


def test_explanations_add_up_exactly_on_a_threshold():
    model = fitted("forest")
    nodes = model.trees_table()
    limits = np.unique(nodes["threshold"][nodes["column"] == "size"])[:300]
    rows = X[: len(limits)].assign(size=limits)
    np.testing.assert_allclose(model.shap_values(rows).sum(axis=1), model.predict(rows), atol=1e-11)


def test_a_path_through_a_hundred_columns_stays_exact():
    rows, target = np.eye(101)[:, :100], 1.5 ** np.arange(101)[::-1] / 1.5**100
    model = fe.DecisionTreeRegressor(random_state=0).fit(sparse.csr_array(rows), np.sqrt(np.sqrt(target)))
    assert model.get_depth() > 30
    values = model.shap_values(sparse.csr_array(rows))
    np.testing.assert_allclose(values.sum(axis=1), model.predict(rows), atol=1e-12)
    np.testing.assert_array_equal(values, model.shap_values(rows))
    np.testing.assert_array_equal(values[60:62], model.shap_values(rows[60:62]))


def test_values_do_not_depend_on_batch_threads_container_or_saving(tmp_path):
    model = fitted("multiclass")
    values = model.shap_values(X)
    model.save(tmp_path / "model")
    loaded = fe.load(tmp_path / "model").set_params(n_jobs=3)
    np.testing.assert_array_equal(loaded.shap_values(X[X.columns[::-1]]), values)
    np.testing.assert_array_equal(model.shap_values(X[77:78]), values[77:78])
    np.testing.assert_array_equal(model.shap_values(pl.from_pandas(X.astype({"shop": int}))), values)


@pytest.mark.parametrize("name", MODELS)
def test_a_few_rows_get_the_same_bits_as_in_a_batch(name):
    values = fitted(name).shap_values(X[:40])
    for rows in (slice(0, 3), slice(3, 4), slice(17, 19), slice(39, 40)):
        np.testing.assert_array_equal(fitted(name).shap_values(X[rows]), values[rows])


def test_threads_that_share_the_trees_of_one_row_change_no_bit():
    model = fe.RandomForestRegressor(50, n_jobs=3, random_state=0).fit(X, y)
    assert len(model.model_.trees.feature) > 2 * GROUP_NODES
    values = model.shap_values(X[:9])
    np.testing.assert_allclose(values.sum(axis=1), model.predict(X[:9]))
    np.testing.assert_array_equal(model.shap_values(X[4:6]), values[4:6])


def test_single_rows_are_explained_from_several_threads_at_once():
    model, rows = fitted("forest"), [X[at : at + 1] for at in range(60)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            np.vstack(list(pool.map(model.shap_values, rows))), model.shap_values(X[:60])
        )


def test_a_continued_model_is_explained_by_column():
    model = clone(fitted("boosting")).set_params(warm_start=True).fit(X[:500], y[:500])
    model.set_params(n_estimators=8).fit(X[500:].assign(town=X["town"][500:].replace("a b", "new")), y[500:])
    np.testing.assert_allclose(model.shap_values(X).sum(axis=1), model.predict(X), atol=1e-11)


@pytest.mark.parametrize("kind", [fe.GradientBoostingRegressor, fe.RandomForestRegressor])
def test_a_model_without_splits_gives_only_the_base_value(kind):
    model = kind(n_estimators=2).fit(np.ones((9, 2)), np.full(9, 7.0))
    np.testing.assert_allclose(model.shap_values([[0, 1]]), [[0, 0, 7]])


def test_explaining_does_not_keep_a_model_alive():
    model = fe.DecisionTreeRegressor(max_depth=2).fit(X, y)
    model.shap_values(X[:1])
    old_trees = weakref.ref(model.model_)
    model.fit(X, -y)
    gc.collect()
    assert old_trees() is None
    np.testing.assert_allclose(model.shap_values(X[:9]).sum(axis=1), model.predict(X[:9]))


def test_kernels_stay_inside_their_buffers(guarded):
    assert np.isfinite(fitted("forest of classes").shap_values(X[:65])).all()
    assert np.isfinite(copy.deepcopy(fitted("forest")).shap_values(X[:3])).all()


def test_models_that_are_no_sum_of_trees_are_refused():
    with pytest.raises(NotFittedError):
        fe.RandomForestRegressor().shap_values(X)
    with pytest.raises(TypeError, match="weighted median"):
        fe.AdaBoostRegressor(n_estimators=2).fit(X, y).shap_values(X)
    with pytest.raises(TypeError, match="are Ridge"):
        fe.BaggingRegressor(Ridge(), 2).fit(X[["count"]], y).shap_values(X)
    labels = targets()["three"]
    with pytest.raises(ValueError, match=r"\['mid'\] had no weight"):
        fe.AdaBoostClassifier(n_estimators=2).fit(X, labels, labels != "mid").shap_values(X)
