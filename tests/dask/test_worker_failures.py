"""Callbacks run on the leading worker in the middle of a fit, so they cause the failures."""

import os
import signal
import sys
import threading
from functools import partial

import dask.config
import numpy as np
import pytest
from distributed import Client

from fastensemble import GradientBoostingRegressor, RandomForestRegressor
from tests.behaviour.estimators import numbers
from tests.dask.clusters import assert_nothing_left, assert_same_fit, in_parts, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
X, y = numbers(GradientBoostingRegressor())
ENDLESS = 10**6


def signal_at_stage_two(pids, number, stage):
    """To those of `pids` that are not the leader's; to the leader if there are none."""
    if stage.n_estimators == 2:
        for pid in set(pids) - {os.getpid()} or {os.getpid()}:
            os.kill(pid, number)


def booster(n_estimators, pids=(), number=None, **parameters):
    callbacks = [partial(signal_at_stage_two, list(pids), number)] if number else None
    return GradientBoostingRegressor(
        n_estimators=n_estimators, callbacks=callbacks, random_state=0, **parameters
    )


def fit(model):
    return model.fit(in_parts(X, [100]), y)


def is_growing_trees():
    return any("fastensemble" in thread.name for thread in threading.enumerate())


@pytest.fixture
def pids(processes):
    """Of the workers, by address. A dead one's nanny starts another."""
    processes.wait_for_workers(2, timeout=60)
    return processes.run(os.getpid)


def test_ctrl_c_stops_the_workers_and_leaves_nothing(processes, pids):
    model = booster(ENDLESS, [os.getpid()], signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        fit(model)
    assert not hasattr(model, "model_")
    assert_nothing_left(processes)


def test_a_forest_stops_when_its_client_has_gone(processes, pids):
    def fit_in_vain(client):
        with client.as_current(), pytest.raises(BaseException):  # noqa: B017, PT011  (Dask's, of any kind)
            RandomForestRegressor(20_000).fit(in_parts(np.tile(X, (300, 1)), [100]), np.tile(y, 300))

    with Client(processes.scheduler.address, set_as_default=False) as client:
        (thread := threading.Thread(target=fit_in_vain, args=(client,))).start()
        wait_until(lambda: all(processes.run(is_growing_trees).values()))
    thread.join()
    assert_nothing_left(processes)


def test_an_error_in_a_callback_reaches_the_caller(processes, pids):
    with pytest.raises(ZeroDivisionError):
        fit(GradientBoostingRegressor(callbacks=[lambda stage: 1 / 0]))
    assert_nothing_left(processes)


def test_a_worker_that_falls_silent_is_given_up(processes, pids):
    try:
        with (
            dask.config.set({"fastensemble.worker-timeout": "2s"}),
            pytest.raises(RuntimeError, match="silent for 2 s"),
        ):
            fit(booster(ENDLESS, pids.values(), signal.SIGSTOP))
    finally:
        for pid in pids.values():
            os.kill(pid, signal.SIGCONT)
    assert_nothing_left(processes)


@pytest.mark.parametrize("victim", ["follower", "leader"])
def test_a_dead_worker_is_named_and_the_fit_resumes_from_its_checkpoint(processes, pids, victim, tmp_path):
    saving = {"checkpoint": tmp_path / "fit", "checkpoint_interval": 0}
    with pytest.raises(RuntimeError, match=r"worker tcp://\S+ died") as caught:
        fit(booster(6, pids.values() if victim == "follower" else (), signal.SIGKILL, **saving))
    (dead,) = pids.keys() - processes.nthreads().keys()
    assert dead in str(caught.value)
    resumed = fit(booster(6, (), signal.SIGKILL, **saving))  # would die if it began again
    assert_same_fit(resumed, booster(6).fit(X, y))
    assert_nothing_left(processes)
