import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import fastensemble as fe
from fastensemble.tree import export_text
from tests.explain.models import fitted, mixed_table, plain_rows, raw_scores
from tests.oracle import shapley as oracle

X, y = mixed_table()


@pytest.mark.parametrize("name", ["boosting", "forest", "forest of classes"])
def test_following_the_table_gives_the_prediction(name):
    model = fitted(name)
    trees = oracle.trees_in(model.trees_table())
    leaves = np.array(
        [[oracle.expected_value(tree, row, row) for tree in trees] for row in plain_rows(X[:200])]
    )
    expected = leaves.sum(axis=1) + model.baseline_ if name == "boosting" else leaves.mean(axis=1)
    np.testing.assert_allclose(expected.squeeze(), raw_scores(model, X[:200]), atol=1e-12)


def test_the_table_speaks_of_columns_categories_and_classes():
    table = pd.DataFrame({"a $b$": ["x", "y", None, "x"]})
    nodes = pd.DataFrame(fe.DecisionTreeClassifier().fit(table, ["p", "q", "q", "p"]).trees_table())
    root = nodes.iloc[0]
    assert (root["column"], root["categories"], root["missing"]) == ("a $b$", ("x",), root["no"])
    assert nodes["depth"].tolist() == [0, 1, 1]
    assert nodes.loc[root["yes"], ["value_p", "value_q"]].tolist() == [1, 0]
    boosted = pd.DataFrame(fitted("multiclass").trees_table())
    assert boosted.groupby("tree")["class"].first().tolist() == ["high", "low", "mid"] * 4


@pytest.mark.parametrize("name", ["boosting", "binary", "multiclass"])
def test_boosted_trees_add_up_to_the_raw_scores(name):
    model = fitted(name)
    assert model.estimators_.shape == (4, model.n_trees_per_iteration_)
    total = (
        model.baseline_ + np.sum([[tree.predict(X) for tree in row] for row in model.estimators_], axis=0).T
    )
    np.testing.assert_allclose(total.squeeze(), raw_scores(model, X), atol=1e-12)


def test_a_view_shares_the_nodes_and_acts_as_a_tree():
    model = fitted("default")
    tree = model.estimators_[-1, 0]
    assert len(model.estimators_) == sum(member["n_estimators"] for member in model.members_)
    assert np.shares_memory(tree.model_.trees.feature, model.model_.trees.feature)
    np.testing.assert_array_equal(tree.apply(X[:50]), model.apply(X[:50])[:, -1])
    assert export_text(tree, max_depth=None).count("of the weight") == tree.get_n_leaves()
    assert model.estimators_[2:5].ravel().shape == (3,)
    with pytest.raises(NotFittedError):
        fe.GradientBoostingRegressor().estimators_  # noqa: B018
