from dataclasses import replace

import numpy as np
import pytest

from fastensemble.backends.cpu import booster
from fastensemble_kernels.cpu.boosting.grow import advance_tree
from fastensemble_kernels.structs import allocate
from tests.kernels.boosters import (
    as_tree,
    assert_same_rounds,
    bins_for,
    case,
    features_for,
    grow_rounds,
    rows_of_node,
    task_for,
)
from tests.oracle import losses
from tests.oracle.bins import bin_table, running_histogram
from tests.oracle.tables import coarse_table, target_for
from tests.oracle.trees import Limits, Newton, check_tree

pytestmark = pytest.mark.usefixtures("guarded")
LOSSES = [
    "squared_error",
    "quantile",
    "huber",
    "poisson",
    "gamma",
    "tweedie",
    "logistic",
    "exponential",
    "softmax",
]
WIDTHS = pytest.mark.parametrize("wide", [False, True], ids=["packed", "wide"])


def unpacked_words(grower, wide):
    """(3, rows): integer gradients, hessians and counts."""
    n_rows = grower.rows.n_rows
    if wide:
        gradients, low = grower.words.reshape(-1, 2)[:n_rows].T
    else:
        gradients, low = np.divmod(grower.words[:n_rows], 2**38)
    return np.array([gradients, *np.divmod(low, 2**12)])


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("weighted", [False, True])
def test_losses_and_derivatives_match_finite_differences(name, weighted):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, 333, 2)
    task = task_for(name, target_for(name, rng, X), is_validation=rng.random(333) < 0.3)
    weights = rng.uniform(0.1, 5, 333).astype(np.float32) if weighted else np.ones(333)
    scores = rng.normal(0, 2, (task.loss.n_outputs, 333)).astype(np.float32)
    task = replace(task, scores=scores, weights=weights if weighted else None)
    y, scores, parameter = task.target.astype(float), scores.astype(float), task.loss.parameter
    with booster(bins_for(X, features_for(X)), task, 1) as cpu:
        summed = cpu.evaluate(parameter)
    gradients, hessians = losses.derivatives(name, y, scores, parameter)
    each = weights * losses.pointwise(name, y, scores if name == "softmax" else scores[0], parameter)
    np.testing.assert_allclose(summed, np.bincount(task.is_validation, each), rtol=1e-5)
    places = np.arange(333) + np.arange(333) // 16 * 16 * (cpu.rows.spacing - 1)
    np.testing.assert_allclose(cpu.rows.gradients[:, places], gradients * weights, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(cpu.rows.hessians[:, places], hessians * weights, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", LOSSES)
def test_extreme_scores_give_finite_trees(name):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, 100, 2)
    task = task_for(name, target_for(name, rng, X))
    scores = rng.choice(np.float32([-1e4, -90, 0, 90, 1e4]), (task.loss.n_outputs, 100))
    with booster(bins_for(X, features_for(X)), replace(task, scores=scores), 1) as cpu:
        assert 0 < cpu.evaluate(task.loss.parameter)[0] < np.inf
        for tree in cpu.grow_round(1):
            assert np.isfinite(tree["value"]).all()
            assert np.isfinite(tree["gain"]).all()


@WIDTHS
def test_words_round_without_bias_and_leave_out_rows_that_are_not_drawn(wide):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, 20_000, 1)
    y = np.append(-1.0, np.full(19_999, -0.3 * 2.0**-12))
    task = task_for("squared_error", y, wide=wide, subsample=0.5, is_validation=np.arange(20_000) % 5 == 1)
    with booster(bins_for(X, features_for(X)), task, 1) as cpu:
        cpu.evaluate(0)
        cpu.grow_round(7)
    words = unpacked_words(cpu.grower, wide)
    is_drawn, exact = words[2] == 1, -task.target.astype(float) * cpu.grower.gradient_scale
    assert not words[:, ~is_drawn].any()
    assert not is_drawn[task.is_validation].any()
    assert is_drawn.sum() == pytest.approx(8000, abs=250)
    assert np.abs(words[0] - exact)[is_drawn].max() < 1
    assert abs((words[0] - exact)[is_drawn].mean()) < 0.02


def check_histograms_of_a_tree(X, task, as_sparse, n_threads):
    features = features_for(X)
    bins, expected_bins, n_checked = bins_for(X, features, as_sparse), bin_table(X, features), 0
    with booster(bins, task, n_threads) as cpu:
        cpu.evaluate(0)
        grower, first_cell = cpu.grower, cpu.grower.panels.first_cell
        grower.defers_scans = 1
        while not advance_tree(grower):
            sums = unpacked_words(grower, task.wide) * [[grower.gradient_unit], [grower.hessian_unit], [1]]
            for node in grower.builds.memory["node"][: grower.n_builds]:
                rows, record = rows_of_node(grower, node), grower.nodes.memory[node]
                assert sums[:, rows].sum(axis=1).tolist() == [
                    *record[["gradient", "hessian", "count"]].item()
                ]
                for slot, feature in enumerate(bins.feature_at):
                    runs = grower.pool[record["histogram"], 3 * first_cell[slot] : 3 * first_cell[slot + 1]]
                    stored = (
                        rows
                        if slot < bins.n_dense
                        else rows[expected_bins[rows, feature] != bins.zero_bin[feature]]
                    )
                    expected = [
                        running_histogram(expected_bins[stored, feature], values[stored], len(runs) // 3)
                        for values in sums
                    ]
                    assert np.array_equal(runs, np.concatenate(expected))
                n_checked += 1
    return bins, n_checked


@WIDTHS
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "n_values", "n_threads"),
    [
        (15, 1, 3, 1),
        (64, 16, 15, 1),
        (2047, 13, 255, 1),
        (2049, 28, 16, 2),
        (4097, 29, 2, 3),
        (500, 57, 40, 2),
        (32_768, 2, 2, 1),
        (32_769, 3, 255, 1),
        (70_001, 4, 5, 3),
    ],
)
def test_dense_histograms_are_exact(n_rows, n_columns, n_values, n_threads, wide):
    rng = np.random.default_rng(n_rows)
    X = coarse_table(rng, n_rows, n_columns, n_values, missing=0.1)
    task = task_for(
        "poisson", target_for("poisson", rng, X), 5, wide=wide, subsample=0.6 if n_threads == 2 else 1
    )
    assert check_histograms_of_a_tree(X, task, False, n_threads)[1] >= 2


@WIDTHS
@pytest.mark.parametrize(("n_rows", "n_columns", "n_threads"), [(300, 5, 1), (40_000, 4, 3), (150, 2100, 2)])
def test_sparse_histograms_are_exact(n_rows, n_columns, n_threads, wide):
    rng = np.random.default_rng(n_rows)
    X = coarse_table(rng, n_rows, n_columns, 3, missing=0.1, zeros=0.92)
    X[:, 1] = rng.integers(1, 9, n_rows)
    task = task_for("squared_error", target_for("squared_error", rng, X), 3, wide=wide)
    bins, n_checked = check_histograms_of_a_tree(X, task, True, n_threads)
    assert 0 < bins.n_dense < n_columns / 2
    assert n_checked >= 2


@WIDTHS
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_cell_that_fills_with_the_largest_words_does_not_overflow(sign, wide):
    X = np.zeros((3 * 4096, 1))
    X[[0, -1]] = 1  # the crowded cell then holds one row too few to be drained after the first chunk
    largest = np.full(len(X), np.nextafter(np.float32(1), np.float32(0)))
    task = task_for("squared_error", np.full(len(X), sign), wide=wide, weights=largest)
    assert check_histograms_of_a_tree(X, task, False, 1)[1] >= 1


@pytest.mark.parametrize("as_sparse", [False, True])
@pytest.mark.parametrize("n_rows", [7, 8, 9, 1000, 32_768, 40_001])
def test_partition_brings_every_row_to_its_leaf_and_its_score(n_rows, as_sparse):
    rng = np.random.default_rng(n_rows)
    X = coarse_table(rng, n_rows, 4, 255, missing=0.2, zeros=0.9 * as_sparse)
    features, y = features_for(X), target_for("squared_error", rng, X)
    for held_out in (0, 0.3):
        task = task_for("squared_error", y, 12, is_validation=rng.random(n_rows) < held_out)
        with booster(bins_for(X, features, as_sparse), task, 1) as cpu:
            cpu.evaluate(0)
            tree = as_tree(cpu.grow_round(0)[0])
        bins = bin_table(X, features)
        np.testing.assert_array_equal(cpu.rows.scores[0, :n_rows], tree.predict(bins))
        last_moved = np.flatnonzero(task.is_validation == task.is_validation.any())
        for place, rows in tree.rows_by_node(bins, last_moved).items():
            moved = rows_of_node(cpu.grower, cpu.grower.node_at[place])
            np.testing.assert_array_equal(moved if tree.feature[place] < 0 else np.sort(moved), rows)


@WIDTHS
@pytest.mark.parametrize("as_sparse", [False, True])
@pytest.mark.parametrize("l2", [0.0, 30.0])
def test_splits_are_the_best_ones_for_the_rounded_gradients(l2, as_sparse, wide):
    rng = np.random.default_rng(1)
    X = coarse_table(rng, 600, 31, 20, missing=0.1, zeros=0.9 * as_sparse)
    features, y = features_for(X), target_for("gamma", rng, X)
    with booster(
        bins_for(X, features, as_sparse), task_for("gamma", y, 9, 7, wide=wide, l2=l2, subsample=0.8), 2
    ) as cpu:
        cpu.evaluate(0)
        tree = as_tree(cpu.grow_round(3)[0])
    gradients, hessians, counts = unpacked_words(cpu.grower, wide)
    newton = Newton(gradients / cpu.grower.gradient_scale, hessians / cpu.grower.hessian_scale, l2)
    limits, rows = Limits(9, min_samples_leaf=7), np.flatnonzero(counts)
    for leaf, own in check_tree(tree, bin_table(X, features), rows, counts, newton, limits, 1e-4, 0).items():
        assert tree.value[leaf] == pytest.approx(0.5 * newton.step(own), rel=1e-6)


@pytest.mark.parametrize("name", ["quantile", "huber"])
@pytest.mark.parametrize("n_rows", [1, 2, 301, 40_000])
@pytest.mark.parametrize("weighted", [False, True])
def test_line_search_finds_each_leafs_step(name, n_rows, weighted):
    rng = np.random.default_rng(n_rows)
    X = coarse_table(rng, n_rows, 3)
    y = np.round(target_for(name, rng, X), 2) * rng.choice([1, 1e-6, 50], n_rows)
    weights = rng.integers(1, 9, n_rows).astype(np.float32) if weighted else np.ones(n_rows)
    features, task = features_for(X), task_for(name, y, weights=weights if weighted else None)
    with booster(bins_for(X, features), task, 2) as cpu:
        cpu.evaluate(0.75)
        tree = as_tree(cpu.grow_round(0)[0])
    leaves, search = (
        tree.apply(bin_table(X, features)),
        {"quantile": losses.lower_quantile, "huber": losses.huber_step},
    )
    for leaf in np.unique(leaves):
        step = search[name](task.target[leaves == leaf].astype(float), 0.75, weights[leaves == leaf])
        assert tree.value[leaf] == pytest.approx(0.5 * step, rel=1e-6, abs=1e-12)


def test_a_target_with_room_after_it_is_not_copied_whatever_lies_there():
    X, task = case("squared_error", 333)
    room = allocate(400, np.float32)
    room[:333], room[333:] = task.target, np.nan
    rounds = []
    for target, is_shared in ((room[:333], True), (task.target.copy(), False)):
        with booster(bins_for(X, features_for(X)), replace(task, target=target), 1) as cpu:
            assert np.shares_memory(cpu.rows.target, target) == is_shared
            rounds.append(grow_rounds(cpu, task))
    assert_same_rounds(*rounds)
