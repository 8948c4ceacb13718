import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastensemble as fe
from tests.meta.cases import numbers


def test_the_out_of_bag_score_counts_the_rows_of_a_class_of_weight_zero():
    X, y = numbers(2)
    forest = fe.RandomForestClassifier(class_weight={0: 0, 1: 1}, oob_score=True, random_state=0).fit(X, y)
    assert forest.oob_score_ == pytest.approx(np.mean(y == 1))


@pytest.mark.parametrize("pruning", [{"ccp_alpha": 0.01}, {"min_impurity_decrease": 0.01}])
@pytest.mark.parametrize("later", [{}, {"ccp_alpha": 0.0, "min_impurity_decrease": 0.0}])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_pruned_forest_is_saved_and_continued(pruning, later, n_classes, tmp_path):
    X, y = numbers(n_classes)
    forest = fe.RandomForestClassifier(3, random_state=0, warm_start=True, **pruning).fit(X, y)
    forest.save(tmp_path / "forest.fe")
    loaded = fe.load(tmp_path / "forest.fe")
    assert_array_equal(loaded.predict_proba(X), forest.predict_proba(X))

    loaded.set_params(n_estimators=6, **later).fit(X, y)
    whole = fe.RandomForestClassifier(6, random_state=0, **pruning | later).fit(X, y)
    trees = [*forest.estimators_, *list(whole.estimators_)[3:]]
    assert_allclose(loaded.predict_proba(X), np.mean([tree.predict_proba(X) for tree in trees], axis=0))
    loaded.save(tmp_path / "forest.fe")


def test_a_leaf_of_all_the_rows_is_not_taken_for_a_leaf_of_one():
    with pytest.raises(ValueError, match=r"'min_samples_leaf'.*Got 1\.0"):
        fe.RandomForestRegressor(min_samples_leaf=1.0).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("kind", [fe.RandomForestRegressor, fe.GradientBoostingRegressor])
def test_the_trees_can_be_pickled_by_themselves(kind):
    X = np.random.default_rng(0).normal(size=(200, 3))
    trees = kind(n_estimators=3).fit(X, X[:, 0]).estimators_
    copies = np.ravel(pickle.loads(pickle.dumps(trees)))
    for tree, copy in zip(trees.ravel(), copies, strict=True):
        assert_array_equal(copy.predict(X), tree.predict(X))
