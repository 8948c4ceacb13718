import numpy as np
import pytest
from sklearn.metrics import log_loss

from fastensemble import GradientBoostingClassifier, GradientBoostingRegressor, load


def noisy_plane(n_rows, noise, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, X[:, 0] + X[:, 1] + noise * rng.normal(size=n_rows)


# Three wild targets in one small leaf are its 0.9 quantile, so that loss gets only one.
@pytest.mark.parametrize(
    ("loss", "n_wild"), [("absolute_error", 1), ("absolute_error", 15), ("huber", 15), ("quantile", 1)]
)
def test_wild_targets_do_not_stop_a_robust_loss_from_learning(loss, n_wild, tmp_path):
    X, y = noisy_plane(2000, 0.3)
    wild = np.where(np.arange(len(y)) < n_wild, 1e15, y)
    model = GradientBoostingRegressor(loss=loss, random_state=0).fit(X, wild)
    clean = GradientBoostingRegressor(loss=loss, random_state=0).fit(X, y)
    assert np.median(np.abs(model.predict(X) - clean.predict(X))) < 0.2
    model.save(tmp_path / "model.fe")
    assert (load(tmp_path / "model.fe").predict(X) == model.predict(X)).all()


def test_every_member_is_judged_on_a_row_of_a_very_rare_class():
    X, y = noisy_plane(2000, 2.0)
    is_rare = y >= np.sort(y)[-4]
    model = GradientBoostingClassifier(random_state=0).fit(X, is_rare)
    assert max(member["n_estimators"] for member in model.members_) < 500


def test_a_tiny_noisy_table_gets_probabilities_no_worse_than_a_coin():
    X, y = noisy_plane(3000, 1.5)
    losses = [
        log_loss(y > 0, GradientBoostingClassifier(random_state=0).fit(X[rows], y[rows] > 0).predict_proba(X))
        for rows in np.arange(240).reshape(8, 30)
    ]
    assert np.mean(losses) < np.log(2)


@pytest.mark.parametrize("unit", [1.0, 1000.0])
def test_tol_is_the_least_fall_that_counts_in_the_units_of_the_loss(unit):
    X, y = noisy_plane(1500, 0.3)
    arguments = {"X": X[:1000], "y": unit * y[:1000], "X_val": X[1000:], "y_val": unit * y[1000:]}
    model = GradientBoostingRegressor(n_estimators=60, random_state=0)
    falls = -np.diff(model.fit(**arguments).validation_score_)
    model.set_params(n_iter_no_change=1, tol=0.02 * unit**2).fit(**arguments)
    assert model.n_estimators_ == np.argmax(falls <= 0.02 * unit**2) + 2
