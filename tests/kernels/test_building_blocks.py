"""Vectors, structs, elementary functions, hashes, the heap and the team, each through a small kernel."""

import numpy as np
import pytest
from numpy.typing import NDArray
from scipy import stats

from fastensemble.randomness import key_for, uniforms
from fastensemble_kernels import vectors as v
from fastensemble_kernels.cpu.elementary import exp32, log32, log64
from fastensemble_kernels.cpu.hashing import below, column_rank, draw_uniforms, mix
from fastensemble_kernels.cpu.heap import Heap, pop, push
from fastensemble_kernels.cpu.team import lead_job, new_team, staffed
from fastensemble_kernels.intrinsics import atomic_add, is_null
from fastensemble_kernels.jit import kernel
from fastensemble_kernels.structs import Records, Struct, allocate
from tests.kernels.guards import guarded_buffers

Floats, Singles, Integers, Bytes = (
    NDArray[np.float64],
    NDArray[np.float32],
    NDArray[np.int64],
    NDArray[np.uint8],
)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """The shared cache would not notice an edit to the kernels of this file."""
    monkeypatch.setenv("FASTENSEMBLE_CACHE_DIR", str(tmp_path))


class Item(Struct):
    gain: float
    key: int
    data: NDArray[np.uint8]


@kernel
def elementary(
    x: Singles, exps: Singles, y: Singles, logs: Singles, z: Floats, wide_logs: Floats, n: int
) -> None:
    for at in range(0, n, 8):
        v.store(exps + at, exp32(v.load(x + at, 8)))
        v.store(logs + at, log32(v.load(y + at, 8)))
        v.store(wide_logs + at, log64(v.load(z + at, 8)))


def test_exp_and_log_are_accurate_over_their_whole_range():
    x = np.linspace(-80, 80, 8000, dtype=np.float32)
    y = np.append(np.geomspace(1e-37, 1e38, 4000), np.linspace(0.5, 2, 4000)).astype(np.float32)
    z = np.append(np.geomspace(1e-300, 1e300, 4000), np.linspace(0.5, 2, 4000))
    exps, logs, wide_logs = map(np.empty_like, (x, y, z))
    elementary(x, exps, y, logs, z, wide_logs, 8000)
    np.testing.assert_allclose(exps, np.exp(x.astype(float)), rtol=4e-7)
    np.testing.assert_allclose(logs, np.log(y.astype(float)), rtol=4e-7)
    np.testing.assert_allclose(wide_logs, np.log(z), rtol=2e-15)


def test_exp_saturates_and_log_is_finite_at_zero():
    x, y = np.float32([-np.inf, -1e9, -80, 0, 0, 80, 1e9, np.inf]), np.float32([0, 1] * 4)
    exps, logs, wide_logs = np.empty_like(x), np.empty_like(x), np.empty(8)
    elementary(x, exps, y, logs, y.astype(float), wide_logs, 8)
    assert 0 < exps[0] == exps[1] == exps[2] < exps[3] == 1 < exps[5] == exps[6] == exps[7] < np.inf
    assert not (y * logs).any()
    assert not (y * wide_logs).any()


@kernel
def vector_operations(numbers: Floats, small: Bytes, out: Floats) -> None:
    a, b, picks = v.load(numbers, 8), v.load(numbers + 8, 8), v.load(small, 8)
    v.store(out, (a + 1) * b - 2 / a)
    v.store(out + 8, v.where(a < b, v.floor(a), v.absolute(b)))
    v.store(out + 16, v.maximum(v.minimum(a, b), -3))
    v.store(out + 24, v.running_total(a))
    v.store(out + 32, v.every(v.interleave(a, b), 2, 1))
    v.store(out + 40, v.gather(numbers, small, 8))
    v.store(out + 48, v.convert(picks - 3 >> 1, np.float64))
    v.store(out + 56, v.convert(v.convert(v.convert(a, np.int32) >> 1, np.int64), np.float64))
    v.store(out + 64, v.convert(v.permute(picks, 7 - v.arange(8, np.uint8)), np.float64))
    out[72], out[73], out[74], out[75] = v.total(a), v.largest(a), v.smallest(a), v.lane(b, 5)
    out[76], out[77] = v.bits(picks - 3 > 100), v.lane(v.reinterpret(picks, np.uint16), 1)


def test_vector_operations_match_numpy():
    numbers = np.random.default_rng(0).permutation(16) * 1.5 - 11.25
    a, b, picks, out = numbers[:8], numbers[8:], np.uint8([15, 0, 2, 9, 3, 3, 1, 12]), np.empty(78)
    vector_operations(numbers, picks, out)
    wrapped = picks - np.uint8(3)
    expected = [
        (a + 1) * b - 2 / a,
        np.where(a < b, np.floor(a), np.abs(b)),
        np.maximum(np.minimum(a, b), -3),
        a.cumsum(),
        b,
        numbers[picks],
        wrapped >> 1,
        a.astype(int) >> 1,
        picks[::-1],
        [a.sum(), a.max(), a.min(), b[5], (wrapped > 100) @ 2 ** np.arange(8), picks.view(np.uint16)[1]],
    ]
    np.testing.assert_array_equal(out, np.concatenate(expected))


@kernel
def read_items(items: Records[Item], count: int, offset: int) -> None:
    for index in range(count):
        item = items[index]
        item.gain *= 2
        item.key = -1 if is_null(item.data) else (item.data + offset)[0] - 256


def test_kernels_and_python_share_a_structs_fields():
    members = [Item(gain=1.25, data=np.uint8([1, 200])), Item(gain=-3)]
    read_items(Records.of(members), 2, 1)
    assert [(member.gain, member.key) for member in members] == [(2.5, -56), (-6, -1)]


@pytest.mark.parametrize("data", [np.zeros(4, np.int8), np.zeros(8, np.uint8)[::2]])
def test_a_pointer_refuses_another_dtype_or_stride(data):
    with pytest.raises(TypeError, match="contiguous uint8"):
        Item(data=data)


@pytest.mark.parametrize("shape", [1, 63, (3, 5)])
def test_buffers_are_zero_and_start_on_a_cache_line(shape):
    buffer = allocate(shape, np.float32)
    np.testing.assert_array_equal(buffer, np.zeros(shape, np.float32), strict=True)
    assert buffer.ctypes.data % 64 == 0


def test_the_guards_notice_a_write_beyond_a_buffer():
    def overrun():
        with guarded_buffers():
            draw_uniforms(0, 0, 48, uniforms(0, 16))

    with pytest.raises(AssertionError, match="beyond the buffer"):
        overrun()


@kernel
def heap_sort(heap: Heap, items: Records[Item], count: int, out: Integers) -> None:
    for index in range(count):
        push(heap, items, index)
    for index in range(count):
        out[index] = pop(heap, items)


@pytest.mark.parametrize("count", [1, 2, 3, 100])
def test_the_heap_gives_the_highest_gain_and_then_the_highest_key(count):
    rng, items, out = np.random.default_rng(0), Records(Item, count), np.empty(count, np.int64)
    items.memory["gain"], items.memory["key"] = rng.integers(9, size=count), rng.permutation(count)
    heap_sort(Heap(items=np.empty(count, np.int64)), items, count, out)
    np.testing.assert_array_equal(out, np.lexsort((items.memory["key"], items.memory["gain"]))[::-1])


@kernel
def count_task(counts: Integers, task: int, worker: int) -> None:
    atomic_add(counts + task, 1)


@pytest.mark.parametrize("size", [1, 2, 6])
def test_a_team_runs_each_task_once_before_the_job_returns(size):
    team, counts, expected = new_team(size), np.zeros(3000, np.int64), np.zeros(3000, np.int64)
    with staffed(team):
        for n_tasks in [0, 1, 2, 3, 3000] * 40:
            lead_job(team, count_task.address, counts.ctypes.data, n_tasks)
            expected[:n_tasks] += 1
            assert np.array_equal(counts, expected)


def is_even(cells, n_cells):
    return stats.chisquare(np.bincount(cells, minlength=n_cells)).pvalue > 1e-4


@pytest.mark.parametrize("key", [0, key_for(0, "test"), key_for(1, "test")])
def test_row_draws_are_uniform_and_independent_of_neighbours_and_other_keys(key):
    draws, others = uniforms(key, 100_000), uniforms(key_for(2, "test"), 100_000)
    assert 0 <= draws.min() <= draws.max() < 1
    assert is_even((draws * 256).astype(int), 256)
    for first, second in [(draws[::2], draws[1::2]), (draws[:50_000], draws[50_000:]), (draws, others)]:
        assert is_even((first * 16).astype(int) * 16 + (second * 16).astype(int), 256)


def test_a_rows_draw_does_not_depend_on_where_the_run_starts():
    out = allocate(50, np.float32)
    draw_uniforms(9, 37, 50, out)
    np.testing.assert_array_equal(out, uniforms(9, 87)[37:])


@kernel
def draw_ranks(n_keys: int, n_columns: int, ranks: Integers, picks: Integers) -> None:
    for index in range(n_keys):
        picks[index] = below(mix(5, index), n_columns)
        for column in range(n_columns):
            ranks[index * n_columns + column] = column_rank(mix(5, index), column, n_columns)


@pytest.mark.parametrize("n_columns", [2, 3, 5, 8, 9, 28, 65])
def test_column_ranks_are_permutations_that_favour_no_column(n_columns):
    ranks, picks = np.empty((10_000, n_columns), np.int64), np.empty(10_000, np.int64)
    draw_ranks(10_000, n_columns, ranks, picks)
    assert (np.sort(ranks) == np.arange(n_columns)).all()
    assert is_even(picks, n_columns)
    assert all(is_even(column, n_columns) for column in ranks.T)
    assert np.abs((ranks[:, :1] < ranks[:, 1:]).mean(axis=0) - 0.5).max() < 0.02


@pytest.mark.parametrize(
    ("n_columns", "tied"), [(4, [0, 1, 2]), (8, [0, 1, 2]), (8, [0, 3, 4]), (30, [4, 5, 6, 7])]
)
def test_each_of_several_tied_columns_comes_first_as_often(n_columns, tied):
    ranks, picks = np.empty((20_000, n_columns), np.int64), np.empty(20_000, np.int64)
    draw_ranks(20_000, n_columns, ranks, picks)
    np.testing.assert_allclose(np.bincount(ranks[:, tied].argmin(axis=1)) / 20_000, 1 / len(tied), atol=0.015)
