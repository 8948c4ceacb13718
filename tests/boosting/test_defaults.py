import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, root_mean_squared_error

from fastensemble import GradientBoostingClassifier, GradientBoostingRegressor, RandomForestRegressor
from fastensemble.boosting.plan import plan_for
from fastensemble.losses import classification_loss, regression_loss
from tests.boosting.boosters import curved


@pytest.fixture(scope="module")
def default():
    return GradientBoostingRegressor(random_state=0).fit(*curved(1500))


def test_the_default_beats_a_plain_booster(default):
    plain, (X, y) = GradientBoostingRegressor(n_estimators=100).fit(*curved(1500)), curved(4000, seed=1)
    assert root_mean_squared_error(y, default.predict(X)) < 0.95 * root_mean_squared_error(
        y, plain.predict(X)
    )


def test_a_stage_holds_the_first_rounds_of_every_member(default):
    X, rounds = curved(20, seed=1)[0], np.array([member["n_estimators"] for member in default.members_])
    trees, leaves = default.model_.trees, default.apply(X)
    assert len(set(rounds)) == 4
    assert leaves.shape[1] == rounds.sum()
    sums = default.model_.baseline + trees.values[trees.child[trees.start[:-1] + leaves], 0].cumsum(axis=1)
    stages = list(default.staged_predict(X))
    assert len(stages) == default.n_estimators_ == rounds.max()
    for stage, predicted in enumerate(stages, 1):
        np.testing.assert_allclose(predicted, sums[:, np.minimum(rounds, stage).sum() - 1], atol=1e-12)
    np.testing.assert_array_equal(stages[-1], default.predict(X))


def test_every_member_obeys_what_the_user_set():
    given = {"learning_rate": 0.3, "max_leaf_nodes": 5, "min_samples_leaf": 30, "max_thresholds": None}
    model = GradientBoostingRegressor(**given).fit(*curved(600))
    assert len(model.members_) == 4
    assert all(member.items() >= given.items() for member in model.members_)
    assert np.diff(model.model_.trees.start).max() == 2 * 5 - 1
    assert model.model_.trees.cover.min() >= 30


@pytest.mark.parametrize("parameters", [{"n_estimators": 100}, {"warm_start": True}])
def test_a_number_of_rounds_or_a_warm_start_gives_one_plain_booster(parameters):
    [member] = GradientBoostingRegressor(**parameters).fit(*curved(600)).members_
    assert (member["n_estimators"], member["max_thresholds"], member["path_smoothing"]) == (100, None, 0)


def test_a_members_parameters_can_be_given_back(default):
    parameters = default.members_[0] | {"n_estimators": 5}
    assert GradientBoostingRegressor(**parameters).fit(*curved(200)).members_ == [parameters]


@pytest.mark.parametrize(
    ("n_rows", "n_classes", "n_members"), [(50, 0, 4), (400_000, 2, 4), (10_000_000, 0, 1), (50_000, 100, 1)]
)
def test_large_tables_do_not_pay_for_averaging(n_rows, n_classes, n_members):
    loss = classification_loss("log_loss", n_classes) if n_classes else regression_loss("squared_error", 0, 0)
    assert len(plan_for(GradientBoostingClassifier(), n_rows, 10, loss, False).members) == n_members


def test_fifty_rows_are_enough_to_learn_from():
    X, y = curved(2050)
    y = X[:, 0] + 0.5 * y > 0
    model = GradientBoostingClassifier(random_state=0).fit(X[:50], y[:50])
    assert log_loss(y[50:], model.predict_proba(X[50:])) < 0.8 * np.log(2)


def test_levels_are_also_ranked_by_their_own_effect():
    rng, effects = np.random.default_rng(0), {"c": 0.0, "a": 1.0, "d": 2.0, "b": 3.0}
    grade = rng.choice(list(effects), 4000)
    own = np.vectorize(effects.get)(grade)
    size = rng.normal(size=4000) * 3 + np.vectorize({"c": 3, "a": -4, "d": 2, "b": -5}.get)(grade)
    model = RandomForestRegressor(1).fit(pd.DataFrame({"grade": grade, "size": size}), size + own).model_
    orders = ["".join(np.array(list("abcd"))[model.features[feature][2][1:].argsort()]) for feature in (0, 1)]
    assert orders == ["abcd", "cadb"]


def test_constant_columns_do_not_use_up_a_forests_max_features():
    X, y = np.hstack([curved(300)[0][:, :2], np.zeros((300, 40))]), curved(300)[0][:, 0] > 0
    trees = RandomForestRegressor(30, max_features=2, random_state=0).fit(X, y).model_.trees
    assert (np.diff(trees.start) <= 5).all()
    assert (trees.feature[trees.start[:-1]] == 0).all()


def test_a_forest_does_not_search_a_whole_wide_table_for_useful_columns():
    X = np.hstack([curved(300)[0][:, :2], np.zeros((300, 3000))])
    trees = RandomForestRegressor(60, max_features=2, random_state=0).fit(X, X[:, 0] > 0).model_.trees
    assert 15 < np.count_nonzero(trees.feature[trees.start[:-1]] == 1) < 45  # the first one found is taken
