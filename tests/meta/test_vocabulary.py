import pytest
from numpy.testing import assert_array_equal
from sklearn import tree
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV

import fastensemble as fe
from tests.meta.cases import numbers, output


@pytest.mark.parametrize(
    ("model", "name", "old", "new"),
    [
        (fe.DecisionTreeRegressor(max_depth=3), "criterion", "mse", "squared_error"),
        (fe.ExtraTreesRegressor(3), "criterion", "friedman_mse", "squared_error"),
        (fe.RandomForestRegressor(3), "criterion", "mae", "absolute_error"),
        (fe.ExtraTreesClassifier(3), "max_features", "auto", "sqrt"),
        (fe.RandomForestRegressor(3), "max_features", "auto", 1 / 3),
        (fe.DecisionTreeClassifier(), "max_features", "auto", None),
        (fe.BaggingRegressor(), "max_features", "auto", 1.0),
        (fe.GradientBoostingClassifier(n_estimators=3), "loss", "deviance", "log_loss"),
        (fe.GradientBoostingRegressor(n_estimators=3), "loss", "ls", "squared_error"),
        (fe.GradientBoostingRegressor(n_estimators=3), "loss", "lad", "absolute_error"),
    ],
)
def test_a_textbook_spelling_gives_the_same_model(model, name, old, new):
    X, y = numbers(2 * is_classifier(model))
    first, second = (
        clone(model).set_params(random_state=0, **{name: value}).fit(X, y) for value in (old, new)
    )
    assert_array_equal(output(first, X + 0.1), output(second, X + 0.1))
    assert first.get_params()[name] == old


@pytest.mark.parametrize(
    "model",
    [
        fe.AdaBoostClassifier(
            base_estimator=fe.DecisionTreeClassifier(), learning_rate=0.1, n_estimators=200
        ),
        fe.AdaBoostClassifier(
            base_estimator=tree.DecisionTreeClassifier(), learning_rate=0.1, n_estimators=200
        ),
        fe.GradientBoostingClassifier(learning_rate=0.1, max_features=1, subsample=0.5, n_estimators=200),
    ],
)
def test_textbook_lines_run_as_written(model):
    assert model.set_params(random_state=0).fit(*numbers(2)).score(*numbers(2, seed=1)) > 0.75


def test_base_estimator_is_another_name_for_estimator():
    bagging = fe.BaggingRegressor(base_estimator=fe.DecisionTreeRegressor(), random_state=0)
    search = GridSearchCV(bagging, {"base_estimator__max_depth": [1, 4]}, cv=2).fit(*numbers())
    assert search.best_estimator_.estimators_[0].get_depth() == 4
    with pytest.raises(ValueError, match="both are set"):
        bagging.set_params(estimator=fe.DecisionTreeRegressor()).fit(*numbers())


def test_a_spelling_of_the_other_kind_of_model_is_refused():
    with pytest.raises(ValueError, match=r"criterion.*'mse'"):
        fe.DecisionTreeClassifier(criterion="mse").fit(*numbers(2))
