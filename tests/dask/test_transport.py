"""Clusters of many shapes, whose workers are threads so that they start quickly."""

import os
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import dask.array as da
import numpy as np
import pytest
from distributed import Scheduler, Security
from distributed.comm import inproc
from distributed.comm.tcp import TCP, TLS
from distributed.protocol import Serialized
from sklearn.base import clone

from fastensemble import GradientBoostingRegressor, RandomForestRegressor
from fastensemble.backends.dask.bins import ClusterBins
from fastensemble.backends.dask.crew import Crew, Post
from fastensemble.backends.dask.latency import on_own_cores
from fastensemble.backends.dask.mesh import Roster, joined
from fastensemble.backends.dask.reduction import HALVED_FROM, Reducer
from tests.behaviour.estimators import numbers
from tests.dask.clusters import (
    assert_fits_as_in_memory,
    assert_nothing_left,
    assert_same_fit,
    cluster_of,
    in_parts,
    wait_until,
)

BOOSTER = GradientBoostingRegressor(n_estimators=3, subsample=0.8, random_state=0)
FOREST = RandomForestRegressor(4, random_state=0)
SIZES = [1, 7, 4 * HALVED_FROM + 3]


@pytest.fixture(scope="module")
def nine_workers():
    with cluster_of(9) as client:
        yield client


def values_of(rank, size):
    return np.random.default_rng([rank, size]).integers(-(2**55), 2**55, size)


def reduce_each_size(roster, rank):
    results = []
    with joined(roster, rank) as mesh:
        reduce = Reducer(mesh)
        for operation, size in [(np.maximum, 5), *((np.add, size) for size in SIZES)]:
            values, mesh.purpose = values_of(rank, size), size
            reduce(values, operation)
            results.append(values)
        mesh.purpose = "leaving"
        for _ in range(2):  # nobody leaves while a large message is on its way
            reduce(np.zeros(1), np.add)
    return results, (mesh.messages_sent[SIZES[-1]], mesh.bytes_sent[SIZES[-1]])


def on_first_workers(client, n_workers, function):
    roster = Roster(
        f"fastensemble-{function.__name__}-{n_workers}", list(client.nthreads())[:n_workers], [1] * n_workers
    )
    return client.gather(
        [
            client.submit(function, roster, rank, key=roster.task_key(rank), workers=[address])
            for rank, address in enumerate(roster.addresses)
        ]
    )


@pytest.mark.parametrize("n_workers", [1, 2, 3, 4, 7, 8, 9])
def test_every_worker_ends_with_the_exact_sum_and_sends_little(nine_workers, n_workers):
    expected = [np.max([values_of(rank, 5) for rank in range(n_workers)], axis=0)]
    expected += [sum(values_of(rank, size) for rank in range(n_workers)) for size in SIZES]
    has_deputies = n_workers.bit_count() > 1
    for results, (n_messages, n_bytes) in on_first_workers(nine_workers, n_workers, reduce_each_size):
        np.testing.assert_array_equal(np.concatenate(results), np.concatenate(expected))
        assert n_messages <= 2 * np.log2(n_workers)
        assert n_bytes < (2 + has_deputies) * expected[-1].nbytes


def send_while_the_leader_is_busy(roster, rank):
    with joined(roster, rank) as mesh:
        if rank == 1:
            for number in range(3):
                mesh.send_bytes(0, memoryview(bytes([number])))
            return mesh.receive(0)
        wait_until(lambda: mesh._inboxes[1]._messages.qsize() == 3)
        mesh.send(1, [bytes(mesh.receive_bytes(1)) for _ in range(3)])
    return None


def test_messages_are_read_even_if_the_task_does_not_ask_for_them(nine_workers):
    """Or the system would drop the link to a worker that lags."""
    assert on_first_workers(nine_workers, 2, send_while_the_leader_is_busy)[1] == [b"\0", b"\1", b"\2"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a thread choose its cores")
def test_a_thread_and_those_that_it_started_get_their_cores_back():
    cores, addresses = os.sched_getaffinity(0), ["tcp://127.0.0.1:1", "tcp://127.0.0.1:2"]
    with ThreadPoolExecutor(1) as pool:
        with on_own_cores(addresses, 0), on_own_cores(addresses, 1):  # two fits that overlap
            assert pool.submit(os.sched_getaffinity, 0).result() == set(sorted(cores)[::2])
        assert pool.submit(os.sched_getaffinity, 0).result() == os.sched_getaffinity(0) == cores
    with on_own_cores(addresses[:1], 0):
        assert os.sched_getaffinity(0) == cores


def test_members_that_start_side_by_side_share_their_bins(nine_workers):
    model = GradientBoostingRegressor(learning_rate=1.0, n_iter_no_change=1, n_jobs=2, random_state=0)
    (X, y), spread = numbers(model), ClusterBins._spread
    with mock.patch.object(ClusterBins, "_spread", autospec=True, side_effect=spread) as spy:
        assert len(model.fit(in_parts(X[:60], [9]), y[:60]).members_) > 1
    assert spy.call_count == 1


def test_every_thread_of_the_leader_learns_why_a_step_failed(nine_workers):
    def order_twice(roster, rank):
        with joined(roster, rank) as mesh:
            crew = Crew(Post(mesh, {}))
            for step in (lambda post: 1 / 0, lambda post: post.mesh.require_open()):
                with pytest.raises(ZeroDivisionError):
                    crew.order_all(step)

    on_first_workers(nine_workers, 1, order_twice)


def test_a_forest_resumes_from_a_checkpoint_that_has_all_its_trees(nine_workers, tmp_path):
    (X, y), model = numbers(FOREST), clone(FOREST).set_params(checkpoint=tmp_path, checkpoint_interval=0)
    with (
        mock.patch("fastensemble.forest.grove.Grove.model", side_effect=MemoryError),
        pytest.raises(MemoryError),
    ):
        model.fit(in_parts(X, [9]), y)
    assert_same_fit(model.fit(in_parts(X, [9]), y), clone(FOREST).fit(X, y))


def test_closing_the_cluster_ends_its_fit_and_every_thread():
    X, y = numbers(BOOSTER)

    def fit(client):
        with client.as_current():
            clone(BOOSTER).set_params(n_estimators=10**6, n_jobs=2).fit(in_parts(X, [9]), y)

    def count_helpers():
        return sum("fastensemble" in thread.name for thread in threading.enumerate())

    with ThreadPoolExecutor(1) as pool:
        with cluster_of(2) as client:
            fitting = pool.submit(fit, client)
            wait_until(lambda: count_helpers() >= 2)
        assert fitting.exception(timeout=60) is not None
    wait_until(lambda: count_helpers() == 0)


@pytest.mark.parametrize("model", [BOOSTER, FOREST], ids=repr)
def test_many_workers_give_the_model_of_one_machine_even_if_they_outnumber_the_rows(nine_workers, model):
    X, y = numbers(model)
    assert_fits_as_in_memory(model, X, y)
    assert_fits_as_in_memory(model, X[:5], y[:5], cuts=[2])
    assert_nothing_left(nine_workers)


def test_a_fit_waits_for_a_worker_that_is_busy(nine_workers):
    X, y = numbers(BOOSTER)
    leader, *others = sorted(nine_workers.nthreads())
    table = in_parts(X, [9]).persist(workers=others)
    busy = nine_workers.submit(time.sleep, 0.5, workers=[leader])
    assert_same_fit(clone(BOOSTER).fit(table, y), clone(BOOSTER).fit(X, y))
    busy.result()


def test_fits_from_several_threads_share_the_workers(nine_workers):
    X, y = numbers(BOOSTER)

    def fit(seed):
        with nine_workers.as_current():
            assert_fits_as_in_memory(GradientBoostingRegressor(n_estimators=2, random_state=seed), X, y)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(fit, range(3)))


@pytest.mark.parametrize(
    "cluster",
    [{"n_workers": 1}, {"n_workers": 3, "protocol": "inproc", "host": None}],
    ids=["lone", "inproc"],
)
def test_a_lone_worker_and_workers_without_sockets_are_ordinary(cluster, monkeypatch):
    monkeypatch.setattr(inproc.global_manager, "_ip", "127.0.0.1")  # or Dask looks for an outward address
    with cluster_of(nthreads=2, **cluster):
        for model in (BOOSTER, FOREST):
            assert_fits_as_in_memory(model, *numbers(model))


def test_a_cluster_that_requires_tls_is_reached_through_it():
    pytest.importorskip("cryptography")
    with (
        cluster_of(2, protocol="tls", security=Security.temporary()),
        mock.patch.object(TCP, "write", autospec=True, side_effect=TCP.write) as write,
    ):
        assert_fits_as_in_memory(BOOSTER, *numbers(BOOSTER))
    messages = [call.args for call in write.call_args_list if isinstance(call.args[1], list)]
    histogram_links = {type(link) for link, message in messages if isinstance(message[0], Serialized)}
    assert histogram_links == {TLS}


def test_rows_reach_neither_the_client_nor_the_scheduler(nine_workers):
    X = da.random.default_rng(0).random((40_000, 10), chunks=(10_000, 10))
    through_scheduler, scheduler = [], nine_workers.cluster.scheduler

    async def gather(keys, serializers=None):
        through_scheduler.append(await Scheduler.gather(scheduler, keys, serializers))
        return through_scheduler[-1]

    with mock.patch.dict(scheduler.handlers, gather=gather):
        fitted = GradientBoostingRegressor(n_estimators=1, random_state=0).fit(X, X[:, 0])
    assert [len(reply["data"]) for reply in through_scheduler] == [1]
    assert len(pickle.dumps(fitted)) < X[:, 0].nbytes / 4
    table = X.compute(scheduler="sync")
    assert_same_fit(fitted, GradientBoostingRegressor(n_estimators=1, random_state=0).fit(table, table[:, 0]))


def test_a_cluster_without_workers_is_refused():
    X, y = numbers(BOOSTER)
    with cluster_of(0), pytest.raises(RuntimeError, match="has no workers"):
        GradientBoostingRegressor().fit(in_parts(X, []), y)


def test_a_fit_without_a_client_says_what_to_do():
    X, y = numbers(BOOSTER)
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="no Dask client"):
        pool.submit(clone(BOOSTER).fit, in_parts(X, []), y).result()  # a new thread has no current one
