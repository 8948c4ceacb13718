"""Threads stand in for workers that each hold a share of the rows."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pytest

from fastensemble.backends.cpu import booster
from fastensemble.losses import CustomLoss
from tests.kernels.boosters import (
    assert_same_rounds,
    bins_for,
    case,
    features_for,
    grow_on_outside_gradients,
    grow_rounds,
    options_for,
    task_for,
)
from tests.kernels.test_boosting_stages import LOSSES

pytestmark = pytest.mark.usefixtures("guarded")


class Meeting:
    def __init__(self, n_shares):
        self.barrier, self.arrays, self.sizes = threading.Barrier(n_shares), [None] * n_shares, []

    def reduce(self, index, array, combine):
        assert array.ndim == 1
        self.arrays[index] = array.copy()
        self.barrier.wait(60)
        for other in self.arrays[:index] + self.arrays[index + 1 :]:
            combine(array, other, out=array)
        self.sizes += [array.nbytes] * (index == 0)
        self.barrier.wait(60)


def on_shares(X, task, cuts, as_sparse=False, work=grow_rounds):
    """Asserts that each share gets what the whole does. The shares have 1, 2, 3... threads."""
    features, shares = features_for(X), [slice(*ends) for ends in pairwise([0, *cuts, len(X)])]
    meeting = Meeting(len(shares))

    def run(index, rows):
        try:
            bins, own = bins_for(X, features, as_sparse, rows), task.share(rows)
            with booster(bins, own, 1 + index % 3, partial(meeting.reduce, index)) as cpu:
                return work(cpu, own), cpu.scores(slice(None))
        except BaseException:
            meeting.barrier.abort()
            raise

    with booster(bins_for(X, features, as_sparse), task, 1) as whole:
        expected = work(whole, task)
    with ThreadPoolExecutor(len(shares)) as pool:
        results = list(pool.map(run, range(len(shares)), shares))
    for rows, (grown, scores) in zip(shares, results, strict=True):
        assert_same_rounds(grown, expected)
        np.testing.assert_array_equal(scores, whole.scores(rows))
    return expected[0], meeting.sizes


@pytest.mark.parametrize("is_plain", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_shares_grow_the_trees_of_the_whole_for_every_loss(name, is_plain):
    trees, _ = on_shares(*case(name, is_plain=is_plain), [777])
    assert len(trees[0]) == 23


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("as_sparse", [False, True])
def test_shares_may_be_empty_or_tiny_and_have_many_blocks(as_sparse, wide):
    X, task = case("huber", 9000, 31, zeros=0.95 * as_sparse, wide=wide, min_leaf_rows=5)
    X[:, 1] = np.arange(len(X)) % 7
    trees, _ = on_shares(X, task, [0, 8000, 8001, 8001], as_sparse)
    assert len(trees[0]) == 23


@pytest.mark.parametrize("as_sparse", [False, True])
@pytest.mark.parametrize("option", options_for(6))
def test_shares_obey_every_limit(option, as_sparse):
    X, task = case("quantile", 4000, zeros=0.92 * as_sparse, **options_for(6)[option])
    trees, _ = on_shares(X, task, [1500], as_sparse)
    assert max(map(len, trees)) > 1


def test_columns_that_a_tree_did_not_draw_are_not_exchanged():
    sizes = [sum(on_shares(*case("logistic", tree_columns=count), [600])[1]) for count in (6, 5, 2)]
    assert sizes[0] > sizes[1] > 2 * sizes[2]


@pytest.mark.parametrize(
    ("name", "n_targets"), [("squared_error", 3), ("logistic", 3), ("huber", 2), ("quantiles", 1)]
)
@pytest.mark.parametrize("options", [{}, options_for(6)["all"]], ids=["free", "limited"])
def test_shares_grow_vector_leaves(name, n_targets, options):
    trees, _ = on_shares(*case(name, n_targets=n_targets, **options), [0, 500])
    assert max(map(len, trees)) > 1


def test_shares_take_outside_gradients():
    X, task = case("squared_error")
    on_shares(X, replace(task, loss=CustomLoss()), [0, 900], work=grow_on_outside_gradients)


def test_sums_beyond_32_bits_are_exchanged_whole():
    X = (np.arange(640_000)[:, None] % [2, 16] == 0) * 1.0
    y = np.where(X[:, 0], 0.99, -0.99) - X[:, 1] / 100
    trees, _ = on_shares(X, task_for("squared_error", y, 4, weights=np.full(len(X), 0.99, np.float32)), [64])
    assert len(trees[0]) >= 5


def test_a_table_without_a_useful_column_still_sums_its_root():
    X, task = case("squared_error", zeros=1.0, min_leaf_rows=5)
    trees, _ = on_shares(X, task, [100], as_sparse=True)
    assert len(trees[0]) == 1


@pytest.mark.parametrize("max_leaves", [2, 3, 300, 10**6])
def test_shares_grow_trees_of_any_size(max_leaves):
    trees, _ = on_shares(*case("squared_error", is_plain=True, max_leaves=max_leaves, l2=0.0), [700])
    assert len(trees[0]) >= 2 * min(max_leaves, 1400) - 1


def test_a_tree_takes_far_fewer_exchanges_than_it_has_splits():
    trees, sizes = on_shares(*case("logistic", 5000, is_plain=True, max_leaves=63), [2500])
    assert [len(tree) for tree in trees] == [125] * 3
    assert len(sizes) < 3 * 24


@pytest.mark.parametrize("n_calls", [0, 2, 4, 9])
def test_a_failed_exchange_ends_the_fit_and_its_threads(n_calls):
    X, task = case("quantile")
    calls, n_threads = iter(range(n_calls)), threading.active_count()

    def reduce(array, combine):
        if next(calls, None) is None:
            raise ConnectionError("a worker is gone")

    with (
        pytest.raises(ConnectionError, match="gone"),
        booster(bins_for(X, features_for(X)), task.share(slice(None)), 3, reduce) as cpu,
    ):
        grow_rounds(cpu, task)
    assert threading.active_count() == n_threads
