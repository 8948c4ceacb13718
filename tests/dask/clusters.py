"""Clusters on the loopback interface, and tables for them."""

import gc
import logging
import os
import threading
import time
from contextlib import contextmanager
from dataclasses import fields
from itertools import pairwise

import dask.array as da
import dask.config
import dask.dataframe as dd
import numpy as np
from distributed import Client, Scheduler, SpecCluster, Worker
from sklearn.base import clone

from fastensemble.backends.dask.crew import Post

LOOPBACK = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # Dask serves its health checks there


@contextmanager
def cluster_of(n_workers, kind=Worker, nthreads=1, **options):
    """A `Worker` runs in this process, and a `Nanny` starts a process for one."""
    options = LOOPBACK | {"host": "127.0.0.1", "port": 0} | options
    own = {"nthreads": nthreads, "memory_limit": 0, "silence_logs": logging.WARNING}
    workers = dict.fromkeys(range(n_workers), {"cls": kind, "options": options | own})  # noqa: RUF024
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        SpecCluster(
            workers, {"cls": Scheduler, "options": options}, security=options.get("security")
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
        client.as_current(),
    ):
        yield client


def in_parts(values, cuts):
    """A Dask array, frame or series. Equal cuts give an empty partition."""
    ends = [0, *cuts, len(values)]
    if hasattr(values, "iloc"):
        return dd.from_map(lambda rows: values[slice(*rows)], list(pairwise(ends)), meta=values[:0])
    return da.from_array(values, chunks=(tuple(np.diff(ends).tolist()), *values.shape[1:]))


def assert_same_fit(first, second):
    for part in ("trees", "features"):
        for field in fields(getattr(first.model_, part)):
            ours, theirs = (getattr(getattr(model.model_, part), field.name) for model in (first, second))
            np.testing.assert_array_equal(ours, theirs, field.name, strict=True)
    np.testing.assert_array_equal(first.model_.baseline, second.model_.baseline)
    assert vars(first).keys() == vars(second).keys()
    for name, value in vars(first).items():
        if name.endswith("_") and isinstance(value, np.ndarray | float | int):
            np.testing.assert_array_equal(value, vars(second)[name], name, strict=True)


def assert_fits_as_in_memory(model, X, y, cuts=(100, 100, 170), **arguments):
    """Every argument is cut in another way. Returns the model of the cluster."""
    spread = {name: in_parts(value, [len(name), 50]) for name, value in arguments.items()}
    fitted = clone(model).fit(in_parts(X, cuts), in_parts(y, [3]), **spread)
    assert_same_fit(fitted, clone(model).fit(X, y, **arguments))
    return fitted


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def _traces(dask_worker):
    return [
        *(name for name in dask_worker.handlers if "fastensemble" in name),
        *map(str, dask_worker.state.tasks),
        *(thread.name for thread in threading.enumerate() if "fastensemble" in thread.name),
    ]


def _count_posts():
    gc.collect()
    return sum(type(each) is Post for each in gc.get_objects())


def assert_nothing_left(client):
    """No task, result, handler, thread or bins."""
    wait_until(lambda: not any(client.run(_traces).values()))
    one_by_process = {pid: address for address, pid in client.run(os.getpid).items()}
    wait_until(lambda: not any(client.run(_count_posts, workers=list(one_by_process.values())).values()))
