"""Short fits, several at once and each on more threads than there are cores, and on shares of the rows."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from sklearn.base import clone

import fastensemble as fe
from tests.kernels.boosters import case, options_for
from tests.kernels.test_shared_rows import on_shares
from tests.stress.cases import some_of
from tests.stress.fences import SIDES, fenced
from tests.stress.properties import assert_same_model
from tests.stress.sandbox import resized, seeds
from tests.stress.tables import pick, row_count

FITS_TO_A_SEED = 16


def check_crowded_fits(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(pick(rng, 300, 1000, 9000), pick(rng, 3, 29))).round(1)
    y = X[:, :2] + X[:, 1:3] ** 2
    estimator, target = pick(
        rng,
        (fe.GradientBoostingClassifier(), y[:, 0] > 1),
        (fe.GradientBoostingClassifier(), np.digitize(y[:, 0], [0, 0.5, 1, 2])),
        (fe.GradientBoostingRegressor(loss="absolute_error", subsample=0.5), y[:, 0]),
        (fe.GradientBoostingRegressor(monotonic_cst={0: 1}), y),
        (fe.RandomForestRegressor(), y),
    )
    estimator.set_params(n_estimators=2, max_leaf_nodes=12, random_state=seed)

    def fit(n_jobs):
        return clone(estimator).set_params(n_jobs=n_jobs).fit(X, target)

    alone = fit(1)
    with resized({"backends.cpu.booster.MIN_BLOCK_ROWS": 64}), ThreadPoolExecutor(3) as pool:
        for crowded in pool.map(fit, rng.choice([2, 3, 5, 8, 17], FITS_TO_A_SEED).tolist()):
            assert_same_model(alone, crowded)


@seeds(4)
def test_crowded_threads_grow_the_model_of_one(seed, sandbox):
    sandbox.run(check_crowded_fits, seed)


def check_shares(seed):
    rng = np.random.default_rng(seed)
    name = pick(rng, "squared_error", "logistic", "softmax", "poisson", "huber", "quantile", "quantiles")
    n_rows, n_columns = min(max(row_count(rng), 15), 8193), pick(rng, 3, 6, 28, 29)
    options = pick(rng, {}, *options_for(n_columns).values()) | some_of(
        rng, 0.5, wide=(True,), max_leaves=(2, 9, 65, 300), min_leaf_rows=(2, 9), is_plain=(True,)
    )
    if name == "softmax":
        options.pop("monotone", None)
    n_targets, zeros = 1 if name in ("softmax", "quantiles") else pick(rng, 1, 1, 2, 9), pick(rng, 0, 0, 0.9)
    cuts = sorted(
        pick(rng, 0, 1, min(64, n_rows), n_rows, *rng.integers(n_rows, size=4))
        for _ in range(pick(rng, 1, 2, 3))
    )
    print(name, n_rows, n_columns, n_targets, zeros, cuts, options, flush=True)
    with fenced(pick(rng, *SIDES)):
        on_shares(*case(name, n_rows, n_columns, n_targets, zeros, **options), cuts, as_sparse=zeros > 0)


@seeds(6)
def test_any_shares_of_the_rows_grow_the_trees_of_the_whole(seed, sandbox):
    sandbox.run(check_shares, seed)
