"""Sweeps, walks and the path for a few rows, on random trees, against the oracle."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from platform import machine
from threading import Barrier, BrokenBarrierError
from weakref import ref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special

from fastensemble.data import binner
from fastensemble.data.features import Features
from fastensemble.data.table import Table
from fastensemble.model.packing import ranks_of
from fastensemble.model.predictor import Predictor
from fastensemble.model.trees import Trees
from fastensemble_kernels.cpu import links
from fastensemble_kernels.cpu.abreast import shuffles_bytes
from tests.kernels.guards import guarded_buffers
from tests.oracle.bins import LEAF, bin_table, split_up


def features_of(columns):
    return Features.of([(column, np.linspace(0, 1, 254), np.empty(0, np.uint8)) for column in columns])


FEATURES = features_of([0, 1, 1, 3, 4])


def random_tree(rng, n_leaves, width, output, used):
    size, leaves = 2 * n_leaves - 1, [0]
    feature, child = np.full(size, LEAF, np.int32), np.zeros(size, np.int32)
    for left in range(1, size, 2):
        node = leaves.pop(rng.integers(len(leaves)))
        feature[node], child[node] = used[rng.integers(len(used))], left
        leaves += [left, left + 1]
    child[leaves] = np.arange(n_leaves)
    threshold = np.clip(rng.integers(-20, 275, size), 0, 255).astype(np.uint8)
    return Trees(
        start=np.array([0, size]),
        output=np.int32([output]),
        feature=feature,
        child=child,
        threshold=threshold,
        missing_right=(rng.integers(2, size=size) * (threshold > 0)).astype(np.uint8),
        cover=rng.choice(np.float32([1, 1, 1, 0.01, 0.001]), size)
        if n_leaves % 2
        else np.ones(size, np.float32),
        gain=np.zeros(size),
        values=rng.normal(size=(n_leaves, width)),
    )


def random_case(sizes, n_rows, width=1, n_outputs=1, features=FEATURES):
    """A predictor, rows, and each tree's leaf and addition for each row."""
    trees, baseline, *rest = random_parts(sizes, n_rows, width, n_outputs, features)
    return Predictor(features, trees, baseline, 1), *rest


def random_parts(sizes, n_rows, width, n_outputs, features):
    rng = np.random.default_rng(n_rows)
    shape, used = (n_rows, len(features)), np.delete(np.arange(len(features)), 1)
    X = np.where(rng.random(shape) < 0.1, np.nan, rng.uniform(-0.1, 1.1, shape).astype(np.float32)).astype(
        float
    )
    trees = Trees.joined(
        [random_tree(rng, size, width, at % n_outputs * (width == 1), used) for at, size in enumerate(sizes)]
    )
    bins, baseline = bin_table(X, features), rng.normal(size=n_outputs)
    leaves, additions = [], np.zeros((len(sizes), n_rows, n_outputs))
    for tree, first, addition in zip(split_up(trees), trees.output, additions, strict=True):
        leaves.append(tree.apply(bins))
        addition[:, first : first + width] = tree.value[leaves[-1]]
    return trees, baseline, X, np.transpose(leaves), additions


def running_totals(predictor, additions):
    return np.cumsum([np.broadcast_to(predictor.baseline, additions[0].shape), *additions], axis=0)[1:]


@settings(max_examples=80)
@given(
    st.lists(st.sampled_from([1, 2, 31, 255, 256, 257, 400, 901]), min_size=1, max_size=4),
    st.sampled_from([1, 7, 23, 24, 25, 511, 512, 513, 1023, 1024, 1025, 2500]),
    st.sampled_from([(1, 1), (1, 3), (2, 2), (8, 8), (11, 11)]),
    st.sampled_from([np.asarray, np.float32, np.asfortranarray, sparse.csr_array]),
)
def test_every_path_adds_the_same_leaves_in_the_same_order(sizes, n_rows, widths, container):
    with guarded_buffers():
        predictor, X, leaves, additions = random_case(sizes, n_rows, *widths)
        table, totals = Table(*X.shape, container(X)), running_totals(predictor, additions)
        np.testing.assert_array_equal(predictor.predict(table, links.IDENTITY, 1), totals[-1])
        np.testing.assert_array_equal(predictor.leaves(table, 1), leaves)
        np.testing.assert_array_equal(
            list(predictor.staged(table, links.IDENTITY, range(1, len(sizes) + 1), 1)), totals
        )
        in_bag = np.random.default_rng(0).random((len(sizes), n_rows)) < 0.6
        sums = predictor.out_of_bag_sums(table, np.packbits(in_bag, axis=1, bitorder="little"), 1)
        np.testing.assert_array_equal(sums, running_totals(predictor, additions * ~in_bag[:, :, None])[-1])
        predict_few = predictor.predict_few_sparse if table.is_sparse else predictor.predict_few
        np.testing.assert_array_equal(predict_few(table.matrix[31::-1], links.IDENTITY), totals[-1, 31::-1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
def test_a_few_sparse_rows_predict_like_dense_ones(dtype, index_dtype):
    predictor, X, *_ = random_case([31, 300], 20)
    X = np.where(np.random.default_rng(0).random((20, 7)) < 0.5, 0, np.c_[X, X[:, :2]]).astype(dtype)
    rows = sparse.csr_array(X)
    rows.indices, rows.indptr = rows.indices.astype(index_dtype), rows.indptr.astype(index_dtype)
    np.testing.assert_array_equal(
        predictor.predict_few_sparse(rows, links.IDENTITY), predictor.predict_few(X, links.IDENTITY)
    )


@pytest.mark.parametrize(
    ("indices", "starts"),
    [
        ([1, 1], [0, 2]),
        ([3, 1], [0, 2]),
        ([-1, 1], [0, 2]),
        ([1, 5], [0, 2]),
        ([0, 1], [0, 3]),
        ([0, 1], [0]),
    ],
)
def test_sparse_rows_that_are_not_canonical_do_not_take_the_short_way(indices, starts):
    predictor, rows = random_case([5], 1)[0], sparse.csr_array([[1.0, 1, 0, 0, 0]])
    rows.indices, rows.indptr = np.int32(indices), np.int32(starts)
    assert predictor.predict_few_sparse(rows, links.IDENTITY) is None


@pytest.mark.parametrize("n_trees", [15, 16, 17, 511, 512, 513, 1100])
def test_a_few_rows_pass_through_any_number_of_trees(n_trees):
    predictor, X, _, additions = random_case(np.arange(n_trees) % 5 + 1, 3, n_outputs=3)
    np.testing.assert_array_equal(
        predictor.predict_few(X, links.IDENTITY), running_totals(predictor, additions)[-1]
    )


@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize(
    ("n_used", "goes_abreast"), [(15, True), (16, True), (17, True), (100, True), (128, True), (129, False)]
)
def test_small_trees_of_mixed_sizes_go_abreast_to_their_own_leaves(n_used, goes_abreast, n_outputs):
    goes_abreast &= shuffles_bytes()
    sizes = np.random.default_rng(0).choice([1, 2, 5, 12], 700)
    sizes[[3, 200]] = 256, 255
    with guarded_buffers():
        predictor, X, _, additions = random_case(sizes, 20, 1, n_outputs, features_of(range(n_used + 1)))
        assert (ranks_of(predictor.packed, predictor.n_used) is not None) == goes_abreast
        totals = running_totals(predictor, additions)[-1]
        np.testing.assert_array_equal(predictor.predict_few(X, links.IDENTITY), totals)


@pytest.mark.skipif(machine() not in ("x86_64", "AMD64"), reason="names features of x86")
@pytest.mark.parametrize(("features", "expected"), [("", False), ("+ssse3", True)])
def test_trees_go_abreast_only_if_the_kernels_can_shuffle_bytes(features, expected):
    script = f"from fastensemble_kernels.cpu import abreast; assert abreast.shuffles_bytes() is {expected}"
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    environment = os.environ | target | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0


@pytest.mark.parametrize("n_features", [40, 400])
def test_trees_with_more_rules_than_one_run_holds_keep_their_answers(n_features):
    with guarded_buffers():
        predictor, X, _, additions = random_case([200] * 70, 600, features=features_of(range(n_features)))
        table, totals = Table(*X.shape, X), running_totals(predictor, additions)
        assert predictor.packed.crowns.run[-1] > 0
        ends = np.array([1, 3, 60, 70])
        np.testing.assert_array_equal(
            list(predictor.staged(table, links.IDENTITY, ends, 1)), totals[ends - 1]
        )
        np.testing.assert_array_equal(predictor.predict(table, links.IDENTITY, 1), totals[-1])


@pytest.mark.parametrize("n_threads", [1, 3])
def test_many_rows_are_cut_into_batches_without_a_seam(n_threads):
    predictor, X, leaves, additions = random_case([20, 300], 70_001, 2, 2)
    table, in_bag = Table(*X.shape, X), np.random.default_rng(0).random((2, len(X))) < 0.5
    np.testing.assert_array_equal(
        predictor.predict(table, links.IDENTITY, n_threads), running_totals(predictor, additions)[-1]
    )
    np.testing.assert_array_equal(predictor.leaves(table, n_threads), leaves)
    sums = predictor.out_of_bag_sums(table, np.packbits(in_bag, axis=1, bitorder="little"), n_threads)
    np.testing.assert_array_equal(sums, running_totals(predictor, additions * ~in_bag[:, :, None])[-1])


@pytest.mark.parametrize(
    ("link", "n_outputs", "function"),
    [
        (links.EXP, 1, np.exp),
        (links.LOGISTIC, 1, lambda scores: special.expit(scores * [-1, 1])),
        (links.DOUBLE_LOGISTIC, 1, lambda scores: special.expit(scores * [-2, 2])),
        (links.LOGISTIC_EACH, 3, special.expit),
        (links.SORTED, 4, np.sort),
        (links.SOFTMAX, 4, lambda scores: special.softmax(scores, axis=1)),
    ],
)
@pytest.mark.parametrize("scale", [1, 60])
def test_links_keep_their_precision_in_both_tails(link, n_outputs, function, scale):
    predictor, X, _, additions = random_case([5] * 4, 30, n_outputs=n_outputs)
    predictor.baseline *= scale
    batch = predictor.predict(Table(*X.shape, X), link, 1)
    np.testing.assert_allclose(batch, function(running_totals(predictor, additions)[-1]), rtol=1e-13)
    np.testing.assert_array_equal(predictor.predict_few(X, link), batch)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_threads_that_start_together_get_search_tables_that_stay_alive(dtype, monkeypatch):
    """Kernels hold only the address of a table, so a thread's table must not be replaced by another's."""
    allocate, barrier = binner.allocate, Barrier(2)

    def allocate_together(*args):
        with suppress(BrokenBarrierError):  # one thread may rightly wait for the other's tables
            barrier.wait(0.2)
        return allocate(*args)

    monkeypatch.setattr(binner, "allocate", allocate_together)
    shared = binner.Binner(FEATURES, np.arange(len(FEATURES)))
    with ThreadPoolExecutor(2) as pool:
        tables = list(pool.map(lambda _: ref(shared.search_tables(np.dtype(dtype))), range(2)))
    assert all(table() is not None for table in tables)
