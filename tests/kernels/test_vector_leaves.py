"""One tree with a value for each output."""

from dataclasses import replace

import numpy as np
import pytest

from fastensemble.backends.cpu import booster
from fastensemble.backends.cpu.rows import mean_losses
from fastensemble.losses import regression_loss
from tests.kernels.boosters import (
    as_tree,
    assert_same_rounds,
    bins_for,
    case,
    features_for,
    grow_rounds,
    loss_named,
    targets_for,
    task_for,
)
from tests.kernels.test_boosting_stages import unpacked_words
from tests.oracle import losses
from tests.oracle.bins import bin_table
from tests.oracle.tables import coarse_table
from tests.oracle.trees import Limits, Newton, check_tree

pytestmark = pytest.mark.usefixtures("guarded")
NEWTON = ["squared_error", "poisson", "gamma", "tweedie", "logistic"]


def one_round(name, n_targets, parameter=None, n_rows=900, **options):
    """From random scores. Returns the task, the tree, each row's leaf, the drawn rows and the booster."""
    X, task = case(name, n_rows, n_targets=n_targets, **options)
    scores = np.random.default_rng(1).normal(0, 0.5, (task.loss.n_outputs, n_rows)).astype(np.float32)
    task = replace(task, scores=scores)
    with booster(bins_for(X, features_for(X)), task, 2) as cpu:
        cpu.evaluate(parameter or task.loss.parameter)
        [grown] = cpu.grow_round(0)
    tree, bins = as_tree(grown), bin_table(X, features_for(X))
    np.testing.assert_array_equal(cpu.scores(slice(None)), scores + tree.predict(bins).T.astype(np.float32))
    return task, tree, bins, np.flatnonzero(unpacked_words(cpu.grower, task.wide)[2]), cpu


def derivatives_of(task):
    """(2, outputs, rows), weighted."""
    pairs = [
        losses.derivatives(task.loss.kernel, target.astype(float), scores[None], task.loss.parameter)
        for target, scores in zip(task.target.T, task.scores, strict=True)
    ]
    return np.concatenate(pairs, axis=1) * task.weights


@pytest.mark.parametrize("options", [{}, {"l1": 2.0, "smoothing": 20.0, "n_rows": 5000}], ids=str)
@pytest.mark.parametrize("name", NEWTON)
def test_each_output_takes_its_own_newton_step(name, options):
    task, tree, bins, drawn, _ = one_round(name, 3, **options)
    derivatives, reached, steps, pulls = derivatives_of(task), tree.rows_by_node(bins, drawn), {}, {0: (0, 0)}
    assert len(reached) == 23
    for node, rows in sorted(reached.items()):
        (gradient, hessian), (pull, parent_step) = derivatives[..., rows].sum(axis=2), pulls[node]
        shrunk = np.sign(gradient) * np.maximum(np.abs(gradient) - task.l1, 0)
        steps[node] = (pull * parent_step - shrunk) / (hessian + task.l2 + pull)
        if left := tree.child[node]:
            pull = task.smoothing * np.minimum(hessian / task.weights[rows].sum(), 1)
            pulls[left] = pulls[left + 1] = pull, steps[node]
        else:
            expected = np.clip(0.5 * steps[node], -task.loss.max_step, task.loss.max_step)
            np.testing.assert_allclose(tree.value[node], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["squared_error", "logistic"])
def test_splits_are_the_best_ones_for_a_unit_blend_of_the_outputs(name):
    task, tree, bins, drawn, cpu = one_round(name, 3, wide=True)
    (gradients, hessians), factors = derivatives_of(task), cpu.stepwise.leaves.blend(0)[:3].astype(float)
    newton = Newton(factors @ gradients, factors**2 @ hessians, task.l2)
    assert factors @ factors == pytest.approx(1)
    assert len(check_tree(tree, bins, drawn, task.weights, newton, Limits(12), 1e-3, 0)) == 12


@pytest.mark.parametrize(
    ("name", "n_targets", "parameter"),
    [("quantile", 2, (0.75, 0.75)), ("quantiles", 1, (0.125, 0.5, 0.75)), ("huber", 2, (0.25, 0.75))],
)
def test_each_output_has_its_own_line_search(name, n_targets, parameter):
    task, tree, bins, drawn, _ = one_round(name, n_targets, parameter)
    search = losses.huber_step if name == "huber" else losses.lower_quantile
    residuals, leaves = (task.target.T - task.scores).astype(float), tree.apply(bins)
    for leaf in np.unique(leaves):
        rows = drawn[leaves[drawn] == leaf]
        steps = [
            search(own[rows], level, task.weights[rows])
            for own, level in zip(residuals, parameter, strict=True)
        ]
        np.testing.assert_allclose(tree.value[leaf], 0.5 * np.array(steps), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("name", [*NEWTON, "quantile", "huber", "quantiles"])
def test_the_loss_is_the_mean_over_the_outputs(name):
    task = one_round(name, 1 if name == "quantiles" else 3)[0]
    targets = np.broadcast_to(task.target.T, task.scores.shape).astype(float)
    each = losses.pointwise(task.loss.kernel, targets, task.scores, np.reshape(task.loss.parameter, (-1, 1)))
    expected = np.average(each.mean(axis=0), weights=task.weights * task.is_validation)
    assert mean_losses(task, [task.scores]) == pytest.approx([expected], rel=1e-5)


@pytest.mark.parametrize("name", ["squared_error", "huber"])
def test_threads_and_a_restart_change_no_tree(name):
    X, task = case(name, 9000, n_targets=3)
    bins = bins_for(X, features_for(X))
    with booster(bins, task, 1) as whole, booster(bins, task, 3) as first:
        expected, trees = grow_rounds(whole, task)[0], grow_rounds(first, task, 2)[0]
    with booster(bins, replace(task, scores=first.scores(slice(None))), 2) as second:
        second.evaluate(task.loss.parameter)
        assert_same_rounds((trees + second.grow_round(2), []), (expected, []))


@pytest.mark.parametrize("name", ["squared_error", "quantile", "huber", "gamma"])
def test_unrelated_outputs_of_very_different_scale_are_all_learned(name):
    rng = np.random.default_rng(0)
    X, sizes = coarse_table(rng, 600, 4), np.array([1e-9, 1.0, 1e25, 0.0])
    y = (X + 6 + rng.random(X.shape) / 4) * sizes + [0, 1e9 * (name != "gamma"), 0, 3]
    scaled = loss_named(name, 4).scale(y, None)
    task = task_for(name, scaled.apply(y), 16, 5, scores=np.float32(scaled.start[:, None]), learning_rate=0.3)
    with booster(bins_for(X, features_for(X)), task, 1) as cpu:
        grow_rounds(cpu, task, 80)
    raw = scaled.baseline + scaled.score_unit * (cpu.scores(slice(None)).T - scaled.start)
    errors = np.abs((np.exp(raw) if name == "gamma" else raw) - y).mean(axis=0)
    assert (errors <= 0.3 * sizes + [0, 0, 0, 1e-5]).all()


@pytest.mark.parametrize("name", [*NEWTON, "quantile", "huber"])
def test_each_output_starts_where_it_would_alone(name):
    rng = np.random.default_rng(0)
    y, weights = targets_for(name, rng, coarse_table(rng, 301, 4), 3), rng.uniform(1, 3, 301)
    alone = [loss_named(name).scale(column, weights).baseline[0] for column in y.T]
    np.testing.assert_allclose(loss_named(name, 3).scale(y * 1.0, weights).baseline, alone, rtol=1e-9)


def test_several_quantiles_start_at_their_own_levels():
    y = np.random.default_rng(0).permutation(1000) * 3.0 + 1e9
    scaled = loss_named("quantiles").scale(y, None)
    np.testing.assert_array_equal(scaled.baseline, np.sort(y)[[99, 499, 699]])
    np.testing.assert_array_equal(scaled.start, np.sort(scaled.apply(y))[[99, 499, 699]])


def test_what_several_outputs_cannot_mean_is_refused():
    with pytest.raises(ValueError, match=r"alpha=\(0.1, 0.9\) needs loss='quantile' and one target"):
        regression_loss("quantile", (0.1, 0.9), 1.5, 2)
    with pytest.raises(ValueError, match="column 1 of y is 0 in every training row"):
        loss_named("poisson", 2).scale(np.array([[1.0, 0.0], [2.0, 0.0]]), None)
