import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyRegressor

import fastensemble as fe
from fastensemble.inspection import margins, member_variance
from tests.meta.cases import numbers


def test_bagged_means_have_the_variance_and_correlation_of_theory():
    """The mean of a bootstrap of n rows has the variance 2 / n, and two of them share half of it."""
    y = np.random.default_rng(0).normal(size=200)
    model = fe.BaggingRegressor(DummyRegressor(), 3)
    result = member_variance(model, y[:, None], y / y.std(), y[:1, None], n_repeats=150)
    assert result.variance == pytest.approx(2 / 100, rel=0.2)
    assert result.correlation == pytest.approx(0.5, abs=0.1)
    assert_allclose(result.ensemble_variance([1, 1e12]), [result.variance, result.floor])


def test_the_formula_predicts_the_variance_between_forests_on_fresh_rows():
    new = numbers(3, seed=99)[0]
    result = member_variance(fe.RandomForestClassifier(20), *numbers(3, 400), new, n_repeats=6)
    forests = [
        fe.RandomForestClassifier(8, random_state=seed).fit(*numbers(3, 200, seed=seed)) for seed in range(20)
    ]
    measured = np.var([forest.predict_proba(new) for forest in forests], axis=0, ddof=1).sum(axis=1).mean()
    assert result.ensemble_variance(8) == pytest.approx(measured, rel=0.15)


def test_sampling_columns_lowers_the_correlation():
    few, every = (
        member_variance(fe.RandomForestRegressor(20, max_features=count), *numbers(), numbers(seed=1)[0])
        for count in (1, 4)
    )
    assert few.correlation < every.correlation / 1.5


def test_a_samme_margin_is_a_difference_of_weighted_votes():
    X, y = numbers(3)
    model = fe.AdaBoostClassifier(n_estimators=9, algorithm="SAMME", random_state=0).fit(X, y)
    votes = np.average(
        [np.eye(3)[each.predict(X)] for each in model.estimators_], 0, model.estimator_weights_
    )
    expected = [row[label] - np.delete(row, label).max() for row, label in zip(votes, y, strict=True)]
    assert_allclose(margins(model, X, y), expected, atol=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        fe.AdaBoostClassifier(n_estimators=9),
        fe.GradientBoostingClassifier(n_estimators=3),
        fe.VotingClassifier([("a", fe.DecisionTreeClassifier(max_depth=2))]),
    ],
)
def test_a_margin_is_negative_for_a_mistake(model):
    X, y = numbers(3)
    values = margins(model.fit(X, y + 10), X, y + 10)
    assert_array_equal(values[values != 0] < 0, (model.predict(X) != y + 10)[values != 0])
    assert 0 < np.mean(values < 0) < 0.5
    assert np.abs(values).max() <= 1
