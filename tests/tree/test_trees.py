import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier

import fastensemble as fe
from tests.meta.cases import numbers, output, raw_frame

CRITERIA = pytest.mark.parametrize(
    ("kind", "criterion", "n_classes"),
    [
        ("DecisionTreeClassifier", "gini", 2),
        ("DecisionTreeClassifier", "gini", 4),
        ("DecisionTreeClassifier", "entropy", 3),
        ("DecisionTreeRegressor", "squared_error", 0),
        ("DecisionTreeRegressor", "absolute_error", 0),
        ("DecisionTreeRegressor", "poisson", 0),
    ],
)


def twins(kind, criterion, n_classes):
    """One column and uneven weights leave no ties to break."""
    X, y = numbers(n_classes, 150)
    rows = X[:, :1], y if n_classes else np.exp(y / 2), np.random.default_rng(0).uniform(0.5, 2, 150)
    options = {"criterion": criterion, "min_samples_leaf": 1 if criterion != "absolute_error" else 30}
    return getattr(fe, kind)(**options), getattr(tree, kind)(**options), rows


@CRITERIA
def test_the_pruning_path_is_scikit_learns(kind, criterion, n_classes):
    ours, theirs, rows = twins(kind, criterion, n_classes)
    path, expected = (each.cost_complexity_pruning_path(*rows) for each in (ours, theirs))
    first = np.count_nonzero(expected.ccp_alphas < 1e-14) - 1  # its rounding splits some pure nodes
    assert_allclose(path.ccp_alphas, expected.ccp_alphas[first:], rtol=1e-5, atol=1e-12)
    assert_allclose(path.impurities, expected.impurities[first:], rtol=1e-5, atol=1e-12)
    assert not hasattr(ours, "model_")


@CRITERIA
def test_a_pruned_tree_is_scikit_learns(kind, criterion, n_classes):
    ours, theirs, rows = twins(kind, criterion, n_classes)
    alphas = ours.cost_complexity_pruning_path(*rows).ccp_alphas
    for alpha in (alphas[len(alphas) // 2] * 1.001, alphas[-2] * 1.001, alphas[-1] * 2):
        for each in (ours, theirs):
            each.set_params(ccp_alpha=alpha).fit(*rows)
        assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
        assert_allclose(output(ours, rows[0]), output(theirs, rows[0]))
        assert_allclose(ours.feature_importances_, theirs.feature_importances_)


def test_each_alpha_of_the_path_gives_exactly_its_subtree():
    (frame, y), model = raw_frame(3, 150), fe.DecisionTreeClassifier(random_state=0)
    frame = frame.drop(columns="shop")
    path = model.cost_complexity_pruning_path(frame, y)
    for alpha, impurity, n_leaves in zip(path.ccp_alphas, path.impurities, path.n_leaves, strict=True):
        probabilities = model.set_params(ccp_alpha=alpha).fit(frame, y).predict_proba(frame)
        assert model.get_n_leaves() == n_leaves
        assert 1 - np.mean((probabilities**2).sum(axis=1)) == pytest.approx(impurity, abs=1e-6)
    assert n_leaves == 1


def test_a_tree_without_splits_has_a_path_and_can_be_pruned():
    model, rows = fe.DecisionTreeRegressor(ccp_alpha=1.0), (np.ones((2, 1)), [1.0, 3.0])
    assert model.cost_complexity_pruning_path(*rows).impurities.tolist() == [1]
    assert (model.fit(*rows).get_depth(), model.predict([[0]])) == (0, 2)


def test_each_pruned_tree_of_a_bag_holds_the_means_of_its_own_draws():
    X, y = numbers()
    model = fe.BaggingRegressor(fe.DecisionTreeRegressor(ccp_alpha=0.05), 3, random_state=0).fit(X, y)
    for member, rows in zip(model.estimators_, model.estimators_samples_, strict=True):
        leaves = member.apply(X[rows])
        assert 2 < member.get_n_leaves() < 12
        assert_allclose(member.predict(X[rows]), [y[rows][leaves == leaf].mean() for leaf in leaves])


def test_trees_range_from_a_stump_to_one_that_fits_every_row_of_a_raw_frame():
    frame, y = raw_frame()
    frame = frame.drop(columns="shop").fillna({"size": 0}).assign(row=np.arange(400) % 250)
    assert len(set(fe.DecisionTreeRegressor(max_depth=1).fit(frame, y).predict(frame))) == 2
    is_unique = ~frame.duplicated(keep=False).to_numpy()
    assert_array_equal(fe.DecisionTreeRegressor().fit(frame, y).predict(frame)[is_unique], y[is_unique])


def test_the_decision_path_runs_from_the_root_to_the_leaf():
    X, y = numbers()
    ours, theirs = (module.DecisionTreeRegressor(min_samples_leaf=20).fit(X, y) for module in (fe, tree))
    path = ours.decision_path(X).toarray()
    assert_array_equal(path.sum(axis=1), theirs.decision_path(X).toarray().sum(axis=1))
    assert path[:, 0].all()
    assert path[np.arange(240), ours.apply(X)].all()


def test_a_random_threshold_is_uniform_over_the_range_of_values_and_not_over_the_rows():
    x = np.linspace(0, 1, 200) ** 4
    model = fe.ExtraTreesRegressor(600, max_depth=1, random_state=0).fit(x[:, None], x)
    leaves = model.apply(x[:, None])
    thresholds = x[(leaves == leaves[0]).sum(axis=0) - 1]
    assert_allclose(np.quantile(thresholds, [0.25, 0.5, 0.75]), [0.25, 0.5, 0.75], atol=0.06)


def test_a_random_splitter_depends_on_the_seed():
    X, y = numbers()
    stumps = (
        fe.DecisionTreeRegressor(max_depth=1, splitter="random", random_state=seed) for seed in range(4)
    )
    assert len({stump.fit(X, y).predict(X).max() for stump in stumps}) == 4


@pytest.mark.parametrize(("kind", "n_classes"), [("ExtraTreesClassifier", 3), ("ExtraTreesRegressor", 0)])
def test_extra_trees_score_as_scikit_learns_do(kind, n_classes):
    ours, theirs = (
        getattr(module, kind)(40, random_state=0)
        .fit(*numbers(n_classes, 600))
        .score(*numbers(n_classes, 3000, seed=1))
        for module in (fe, ensemble)
    )
    assert ours == pytest.approx(theirs, abs=0.02)


@pytest.mark.parametrize(
    "model", [fe.RandomForestClassifier(5, class_weight="balanced_subsample"), fe.ExtraTreesRegressor(5)]
)
def test_a_forest_and_its_stages_are_the_means_of_its_trees(model):
    frame, y = raw_frame(3 * is_classifier(model))
    model = clone(model).fit(frame, y)
    by_tree = np.array([output(member, frame) for member in model.estimators_])
    stages = list((model.staged_predict_proba if is_classifier(model) else model.staged_predict)(frame))
    assert_allclose(stages, [by_tree[:count].mean(axis=0) for count in range(1, 6)], atol=1e-12)
    assert_array_equal(stages[-1], output(model, frame))


@pytest.mark.parametrize("n_levels", [300, 1500])
def test_an_id_column_of_noise_does_not_take_over_a_single_tree(n_levels):
    X, y = numbers(2, 1500, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "noise"]).assign(id=(np.arange(1500) % n_levels).astype(str))
    *_, noise, ids = fe.DecisionTreeClassifier(random_state=0).fit(frame, y).feature_importances_
    assert ids <= noise


def test_a_stump_finds_the_best_set_of_a_few_levels_in_a_tiny_table():
    frame, y = pd.DataFrame({"sky": list("abcdabcd")}), [1, 0, 1, 0, 1, 0, 1, 0]
    assert fe.DecisionTreeClassifier(max_depth=1).fit(frame, y).predict(frame).tolist() == y


@CRITERIA
@pytest.mark.parametrize("limits", [{}, {"max_leaf_nodes": 4}, {"ccp_alpha": 0.008}])
def test_min_impurity_decrease_gives_scikit_learns_tree(kind, criterion, n_classes, limits):
    ours, theirs, rows = twins(kind, criterion, n_classes)
    for least in (0.002, 0.01, 10.0):
        for each in (ours, theirs):
            each.set_params(min_impurity_decrease=least, **limits).fit(*rows)
        assert ours.get_n_leaves() == theirs.get_n_leaves()
        assert_allclose(output(ours, rows[0]), output(theirs, rows[0]))


def test_the_pruning_path_starts_from_the_tree_that_min_impurity_decrease_leaves():
    ours, theirs, rows = twins("DecisionTreeClassifier", "gini", 4)
    path, expected = (
        each.set_params(min_impurity_decrease=0.005).cost_complexity_pruning_path(*rows)
        for each in (ours, theirs)
    )
    assert_allclose(path.impurities, expected.impurities, rtol=1e-5)
