"""Fitting and predicting Dask arrays, on two worker processes of one thread each."""

from contextlib import ExitStack, contextmanager

import numpy as np

from .cases import CASES, THREADS, Case
from .measuring import unit

WORK = {"boosting": Case(1_000_000, 28), "forest": CASES["forest"]}
PARTITIONS_PER_WORKER = 4


@contextmanager
def local_client(n_workers=THREADS, processes=True):
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    with (
        LocalCluster(n_workers=n_workers, processes=processes, protocol="tcp", **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def spread(client, values):
    """A Dask array whose chunks lie on the workers in turn."""
    import dask.array

    workers = sorted(client.nthreads()) * PARTITIONS_PER_WORKER
    return dask.array.concatenate(
        [
            dask.array.from_delayed(
                client.scatter(part, workers=[worker], hash=False), part.shape, part.dtype
            )
            for part, worker in zip(np.array_split(values, len(workers)), workers, strict=True)
        ]
    )


class Cluster:
    param_names, params = ("work",), list(WORK)
    number, repeat, rounds, warmup_time = 1, 5, 2, 0

    def setup(self, work):
        self.stack, data = ExitStack(), WORK[work].data()
        self.client = self.stack.enter_context(local_client())
        self.X, self.y = spread(self.client, data.X), spread(self.client, data.y)
        self.model = WORK[work].model(threads=None).fit(self.X, self.y)

    def teardown(self, work):
        self.stack.close()

    def time_fit(self, work):
        self.model.fit(self.X, self.y)

    def time_predict(self, work):
        self.model.predict_proba(self.X).compute()

    @unit("bytes")
    def track_bytes_sent(self, work):
        return sum(sum(worker["bytes"].values()) for worker in traffic(self.client))

    @unit("messages")
    def track_messages_sent(self, work):
        return sum(sum(worker["messages"].values()) for worker in traffic(self.client))


def traffic(client):
    """What each worker sent to the others in the last fit."""
    events = [event for _, event in client.get_events("fastensemble")]
    return [event for event in events if event["fit"] == events[-1]["fit"]]
