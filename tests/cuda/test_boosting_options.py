"""Constraints, outside gradients and vector leaves, on both devices' boosters."""

from dataclasses import replace

import numpy as np
import pytest

from fastensemble.backends import backend_for
from fastensemble.data.table import Table
from fastensemble.losses import CustomLoss
from tests.kernels.boosters import (
    assert_same_rounds,
    case,
    features_for,
    grow_on_outside_gradients,
    grow_rounds,
    options_for,
)

OPTIONS = options_for(6)


def grow_on_both(X, task, work=lambda booster, task: grow_rounds(booster, task, 2)):
    """Asserts that trees, losses and scores are equal, and returns the size of the largest tree."""
    features, results, rows = features_for(X), [], np.arange(0, len(X), 3)
    for backend in map(backend_for, ("cpu", "cuda")):
        with backend.booster(backend.bin_tables(features, [Table(*X.shape, X)], 1), task, 1) as booster:
            grown = work(booster, task)
            results.append(
                (grown, booster.scores(slice(None)), booster.scores(rows), booster.residuals(rows))
            )
    (expected, *expected_arrays), (grown, *arrays) = results
    assert_same_rounds(grown, expected)
    for array, expected_array in zip(arrays, expected_arrays, strict=True):
        np.testing.assert_array_equal(array, expected_array, strict=True)
    return max(map(len, grown[0]))


@pytest.mark.parametrize("option", OPTIONS)
def test_every_limit_on_splits(scale, option):
    assert grow_on_both(*case("logistic", 1500 * scale, is_plain=True, **OPTIONS[option])) > 3


@pytest.mark.parametrize("name", ["poisson", "quantile", "huber"])
def test_ordered_leaves_of_weighted_rows(scale, name):
    assert grow_on_both(*case(name, 1500 * scale, monotone=np.int8([1, 0, 0, -1, 0, 1]))) > 9


def test_the_trees_of_classes_draw_their_own_columns(scale):
    assert grow_on_both(*case("softmax", 900 * scale, max_leaves=5, tree_columns=3, l1=1.0)) == 9


def test_more_sets_of_columns_than_a_word_has_bits(scale):
    sets = np.zeros((70, 6), bool)
    sets[:64, 1] = sets[3, [2, 3]] = sets[69, [0, 5]] = True
    assert grow_on_both(*case("squared_error", 900 * scale, interactions=sets)) > 9


@pytest.mark.parametrize(
    ("name", "n_targets", "options"),
    [
        ("squared_error", 10, {"is_plain": True}),
        ("squared_error", 3, {"wide": True}),
        ("logistic", 5, OPTIONS["all"]),
        ("tweedie", 2, {"smoothing": 5.0}),
        ("quantiles", 1, OPTIONS["monotone"]),
    ],
)
def test_vector_leaves(scale, name, n_targets, options):
    assert grow_on_both(*case(name, 1500 * scale, n_targets=n_targets, max_leaves=6, **options)) > 1


def test_each_output_has_its_own_delta(scale):
    def work(booster, task):
        losses = [booster.evaluate((0.3, 0.9))]
        trees = booster.grow_round(0)
        losses.append(booster.evaluate((0.2, 0.5)))
        return trees + booster.grow_round(1), losses

    X, task = case("huber", 900 * scale, n_targets=2, max_leaves=4, reported_delta=(0.4, 1.0))
    assert grow_on_both(X, task, work) == 7


@pytest.mark.parametrize("has_vector_leaves", [False, True])
@pytest.mark.parametrize("options", [{}, OPTIONS["monotone"]], ids=["free", "monotone"])
def test_outside_gradients(scale, options, has_vector_leaves):
    X, task = case("squared_error", 900 * scale, n_targets=2, max_leaves=4, **options)
    loss = CustomLoss(n_outputs=2, has_vector_leaves=has_vector_leaves)
    assert grow_on_both(X, replace(task, loss=loss), grow_on_outside_gradients) == 7


def test_ordered_trees_may_take_several_launches(scale, constant):
    constant("booster.MOST_STEPS", 1)
    assert grow_on_both(*case("squared_error", 900 * scale, **OPTIONS["monotone"])) > 9
