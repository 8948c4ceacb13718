"""Frames of targets and offsets are matched by name, as tables are."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier

import fastensemble as fe

X = np.random.default_rng(0).normal(size=(200, 3))
NUMBERS = pd.DataFrame({"p": X[:, 0], "q": 10 * X[:, 1]})
BOOSTERS = fe.GradientBoostingRegressor(n_estimators=5), fe.GradientBoostingClassifier(n_estimators=5)
OTHERS = fe.RandomForestRegressor(3), fe.ExtraTreesClassifier(3), fe.DecisionTreeClassifier()


@pytest.mark.parametrize("model", BOOSTERS + OTHERS, ids=lambda model: type(model).__name__)
def test_the_order_of_the_targets_does_not_change_the_score(model):
    y = NUMBERS.map(lambda value: "yes" if value > 0 else "no") if is_classifier(model) else NUMBERS
    model = clone(model).fit(X, y)
    assert model.score(X, y[["q", "p"]]) == model.score(X, y) == model.score(X, y.to_numpy()) > 0.3


@pytest.mark.parametrize(
    ("model", "y", "names"),
    [(BOOSTERS[0], NUMBERS, ["p", "q"]), (BOOSTERS[1], np.array(list("abc"))[X.argmax(axis=1)], list("abc"))],
    ids=["outputs", "classes"],
)
def test_the_order_of_named_offsets_changes_nothing(model, y, names):
    offset = X[:, : len(names)]
    reordered = pd.DataFrame(offset, columns=names)[names[::-1]]
    model = clone(model).set_params(random_state=0)
    expected, found = (clone(model).fit(X, y, offset=each) for each in (offset, reordered))
    np.testing.assert_array_equal(found.predict(X, offset=reordered), expected.predict(X, offset=offset))
    unrelated = pd.DataFrame(offset).add_prefix("score ")
    np.testing.assert_array_equal(found.predict(X, offset=unrelated), expected.predict(X, offset=offset))
