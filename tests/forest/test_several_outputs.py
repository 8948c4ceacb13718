"""Forests and trees with vector leaves."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics, tree
from sklearn.base import clone

import fastensemble as fe
from fastensemble.tree import export_text, plot_tree
from tests.forest.test_forest_trees import fit_and_watch_bags
from tests.oracle.bins import assert_same_trees, bin_table, split_up
from tests.oracle.tables import coarse_table, target_for
from tests.oracle.trees import Impurity, Limits, check_tree

LABEL_CRITERIA = ("gini", "entropy")
EVERY_CRITERION = pytest.mark.parametrize(
    "criterion", ["squared_error", "absolute_error", "poisson", *LABEL_CRITERIA]
)


@dataclass
class MeanImpurity:
    """Of several outputs, each over its scale."""

    parts: list[Impurity]
    scales: list[float]

    @classmethod
    def of(cls, criterion, Y, drawn, weights):
        def scale(y):
            variance = np.cov(y, aweights=weights, ddof=0)
            return {
                "squared_error": variance,
                "absolute_error": np.average(np.abs(y - np.median(y)), weights=weights),
                "poisson": variance / np.average(y, weights=weights),
            }.get(criterion, 1)

        parts = [Impurity(criterion, y, drawn, 2 * (criterion in LABEL_CRITERIA)) for y in Y.T]
        return cls(parts, list(map(scale, Y.T)))

    def cost(self, members, rows):
        pairs = zip(self.parts, self.scales, strict=True)
        return np.mean([part.cost(members, rows) / scale for part, scale in pairs], axis=0)

    def is_pure(self, rows):
        return all(part.is_pure(rows) for part in self.parts)

    def check_value(self, values, rows):
        for part, value in zip(self.parts, values, strict=True):
            part.check_value([1 - value, value] if part.n_classes else [value], rows)


def case(criterion, n_outputs=3, n_rows=120):
    rng, are_labels = np.random.default_rng(0), criterion in LABEL_CRITERIA
    X = coarse_table(rng, n_rows, 3, 9, missing=[0.15, 0, 0.15])
    name = "logistic" if are_labels else criterion
    Y = np.column_stack([target_for(name, rng, np.roll(X, shift, axis=1)) for shift in range(n_outputs)])
    return X, Y if are_labels else Y * 4.0 ** (np.arange(n_outputs) % 3), rng.uniform(0.2, 4, n_rows)


def model_for(criterion, family="RandomForest", **parameters):
    kind = getattr(fe, family + ("Classifier" if criterion in LABEL_CRITERIA else "Regressor"))
    return kind(criterion=criterion, **{"random_state": 0} | parameters)


def outputs(model, X):
    if hasattr(model, "predict_proba"):
        return np.column_stack([pair[:, 1] for pair in model.predict_proba(X)])
    return model.predict(X)


@EVERY_CRITERION
@pytest.mark.parametrize(
    ("n_outputs", "weighted", "limits"), [(2, False, Limits()), (9, True, Limits(12, min_samples_leaf=4))]
)
def test_every_tree_is_greedy_for_the_mean_of_the_scaled_impurities(criterion, n_outputs, weighted, limits):
    X, Y, weights = case(criterion, n_outputs)
    weights = weights if weighted else np.ones(len(X))
    forest = model_for(criterion, n_estimators=1, max_features=None, **vars(limits))
    [draws], [grown] = fit_and_watch_bags(forest, X, Y, weights), split_up(forest.model_.trees)
    bins, drawn = bin_table(X, forest.model_.features), draws * weights / np.median(weights)
    impurity = MeanImpurity.of(criterion, Y, drawn, weights)
    for leaf, rows in check_tree(grown, bins, np.flatnonzero(draws), drawn, impurity, limits, 1e-4).items():
        impurity.check_value(grown.value[leaf], rows)
    assert_array_equal(outputs(forest, X), grown.predict(bins))


@EVERY_CRITERION
@pytest.mark.parametrize("options", [{"splitter": "random", "min_samples_leaf": 3}, {"ccp_alpha": 0.01}])
def test_random_and_pruned_trees_hold_their_rows_values_and_their_splits_gains(criterion, options):
    X, Y, weights = case(criterion, 9)
    model = model_for(criterion, "DecisionTree", **options).fit(X, Y, weights)
    [grown], impurity = split_up(model.model_.trees), MeanImpurity.of(criterion, Y, weights, weights)
    reached = grown.rows_by_node(bin_table(X, model.model_.features), np.arange(len(X)))
    cost = {node: impurity.cost(np.ones((1, len(rows))), rows)[0] for node, rows in reached.items()}
    assert 2 < model.get_n_leaves() < 40
    for node, left in enumerate(grown.child):
        if grown.feature[node] < 0:
            impurity.check_value(grown.value[node], reached[node])
        else:
            gain = (cost[node] - cost[left] - cost[left + 1]) / np.median(weights)
            assert grown.gain[node] == pytest.approx(gain, abs=1e-4)


@pytest.mark.parametrize("criterion", ["squared_error", *LABEL_CRITERIA])
def test_a_tree_and_its_pruning_path_are_scikit_learns_on_standardised_outputs(criterion):
    X, Y, _ = case(criterion, n_rows=400)
    X, Y = np.nan_to_num(X), Y if criterion in LABEL_CRITERIA else Y / Y.std(axis=0)
    ours = model_for(criterion, "DecisionTree", max_depth=3)
    theirs = getattr(tree, type(ours).__name__)(criterion=criterion, max_depth=3)
    assert_allclose(outputs(ours.fit(X, Y), X), outputs(theirs.fit(X, Y), X), atol=1e-9)
    path, expected = (model.cost_complexity_pruning_path(X, Y) for model in (ours, theirs))
    assert_allclose(path.ccp_alphas, expected.ccp_alphas, atol=1e-6)
    assert_allclose(path.impurities, expected.impurities, atol=1e-6)


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson"])
def test_outputs_of_very_different_scale_are_all_learned(criterion):
    X = np.random.default_rng(0).random((600, 4))
    Y = np.column_stack([X[:, 0] * 1e-200, X[:, 1] * 1e100, X[:, 2], np.full(600, 7.0)])
    forest = model_for(criterion, n_estimators=5, max_features=None, min_samples_leaf=5).fit(X, Y)
    predicted = forest.predict(X) / [1e-200, 1e100, 1, 1]
    assert metrics.r2_score(X[:, :3], predicted[:, :3], multioutput="raw_values").min() > 0.85
    assert_allclose(predicted[:, 3], 7)


@pytest.mark.parametrize(("wild", "learned"), [(1e6, [0, 1]), (1e40, [1])])
def test_one_wild_target_does_not_silence_an_output(wild, learned):
    X = np.random.default_rng(0).random((1000, 2))
    Y = X.copy()
    Y[0, 0] = wild
    model = fe.DecisionTreeRegressor(max_leaf_nodes=50, random_state=0).fit(X, Y)
    assert (np.median(np.abs(model.predict(X) - X), axis=0)[learned] < 0.1).all()  # a constant has 0.25


@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "gini"])
def test_threads_containers_and_warm_starts_do_not_change_the_trees(family, criterion):
    X, Y, weights = case(criterion)
    X[np.random.default_rng(0).random(len(X)) < 0.9, 1] = 0
    whole = model_for(criterion, family, n_estimators=5, n_jobs=1).fit(X, Y, weights)
    parts = model_for(criterion, family, n_jobs=3, warm_start=True)
    for n_trees in (2, 5):
        parts.set_params(n_estimators=n_trees).fit(sparse.csr_array(X), np.asfortranarray(Y), weights)
    assert_same_trees(parts.model_.trees, whole.model_.trees)


@pytest.mark.parametrize("criterion", ["squared_error", "gini"])
def test_out_of_bag_predictions_average_the_trees_that_did_not_draw_the_row(criterion):
    X, Y, weights = case(criterion)
    weights[::7] = 0
    forest, is_out = model_for(criterion, n_estimators=31, oob_score=True), np.ones((31, len(X)), bool)
    is_out[:, weights > 0] = fit_and_watch_bags(forest, X, Y, weights) == 0
    votes = np.array([outputs(member, X) for member in forest.estimators_])
    expected = votes.mean(axis=0, where=is_out[:, :, None])
    assert_allclose(votes.mean(axis=0), outputs(forest, X))
    if criterion == "gini":
        assert_allclose(forest.oob_decision_function_, np.stack([1 - expected, expected], axis=1), atol=1e-12)
        assert forest.oob_score_ == pytest.approx(
            metrics.accuracy_score(Y, expected > 0.5, sample_weight=weights)
        )
    else:
        assert_allclose(forest.oob_prediction_, expected, atol=1e-12)
        assert forest.oob_score_ == pytest.approx(metrics.r2_score(Y, expected, sample_weight=weights))


def labelled_frames():
    X = pd.DataFrame({"size": np.arange(60.0), "town": np.tile(["a", "b", "c"], 20)})
    large, north = np.where(X["size"] >= 30, "yes", "no"), np.where(X.town == "a", "north", "south")
    return X, pd.DataFrame({"large": large, "side": north})


def test_labels_keep_their_words_through_scores_members_and_files(tmp_path):
    X, Y = labelled_frames()
    forest = fe.RandomForestClassifier(31, oob_score=lambda y, guess: np.mean(guess == Y), random_state=0)
    forest.fit(X, Y).save(tmp_path / "forest.fe")
    assert forest.oob_score_ > 0.9
    member = forest.estimators_[0]
    assert member.n_outputs_ == 2
    assert np.mean(member.predict(X) == Y) > 0.8
    for copy in (
        forest,
        fe.load(tmp_path / "forest.fe"),
        pickle.loads(pickle.dumps(clone(member).fit(X, Y))),
    ):
        assert_array_equal(copy.predict(X), Y)
        assert copy.n_classes_ == [2, 2]


def test_a_tree_is_shown_with_the_names_of_its_outputs():
    X, Y = labelled_frames()
    text = export_text(fe.DecisionTreeClassifier(max_depth=1).fit(X, Y))
    assert "size > 29.5: large = yes (p = 1.00), side = south (p = 0.67), 50.0% of the weight" in text
    numbers = fe.DecisionTreeRegressor(max_depth=1).fit(X, np.outer(X["size"] >= 30, np.arange(1, 8)))
    assert "y0 = 1, y1 = 2, y2 = 3, y3 = 4, y4 = 5, y5 = 6, y6 = 7" in export_text(numbers)
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots()
    assert any("y3 = 4\n(3 more outputs)" in box.get_text() for box in plot_tree(numbers, ax=axes).texts)
    with pytest.raises(ValueError, match="class_names needs a tree with one output"):
        export_text(numbers, class_names=["a", "b"])


@pytest.mark.parametrize(
    "model",
    [
        fe.RandomForestClassifier(class_weight="balanced_subsample"),
        fe.DecisionTreeClassifier(class_weight="balanced"),
    ],
)
def test_balancing_several_labels_is_refused(model):
    with pytest.raises(ValueError, match=r"class_weight.*several columns"):
        model.fit(*labelled_frames())
