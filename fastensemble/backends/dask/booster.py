"""Boosting on shares of the rows. Every worker grows the same tree, from the sums of all their histograms."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends import cpu
from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.backends.dask.bins import ClusterBins
from fastensemble.backends.dask.crew import Crew, Post
from fastensemble.backends.dask.reduction import Reducer
from fastensemble.losses import ByOutput

ROUNDS_PER_ORDER = 10


@contextmanager
def booster(bins: ClusterBins, task: BoostingTask, n_threads: int) -> Iterator["ClusterBooster"]:
    """Each worker uses its own number of threads."""
    bins_number, shares = bins.shares()
    crew, number = bins.crew, next(bins.crew.numbers)
    tasks = [task.share(slice(own.start, own.stop)) for own in shares]
    crew.order(start_booster, [(number, bins_number, own) for own in tasks])
    yield ClusterBooster(crew, number, shares)
    crew.order_all(Post.release, number)  # after a failure, each worker does that by itself


class ClusterBooster:
    def __init__(self, crew: Crew, number: int, shares: list[range]) -> None:
        self.crew, self.number, self.shares = crew, number, shares
        self._parameter: ByOutput = 0.0
        self._ahead: deque[Any] = deque()  # trees and losses in turn, of rounds that were promised

    def evaluate(self, parameter: ByOutput) -> tuple[float, float]:
        self._parameter = parameter
        if self._ahead:
            return self._ahead.popleft()
        return self.crew.order_all(call_booster, self.number, "evaluate", parameter)

    def set_gradients(self, gradients: NDArray[Any], hessians: NDArray[Any]) -> None:
        cuts = [np.s_[:, share.start : share.stop] for share in self.shares]
        orders = [(self.number, "set_gradients", gradients[cut], hessians[cut]) for cut in cuts]
        self.crew.order(call_booster, orders)

    def grow_round(self, key: int, next_keys: Iterable[int] = ()) -> list[NDArray[Any]]:
        if not self._ahead:
            keys = [key, *islice(next_keys, ROUNDS_PER_ORDER - 1)]
            self._ahead += self.crew.order_all(grow_rounds, self.number, keys, self._parameter)
        return self._ahead.popleft()

    def scores(self, rows: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        return self._by_row("scores", rows, axis=1)

    def residuals(self, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        return self._by_row("residuals", rows, axis=0)

    def _by_row(self, method: str, rows: NDArray[np.intp] | slice, axis: int) -> NDArray[np.float32]:
        starts, n_rows = [share.start for share in self.shares], self.shares[-1].stop
        if isinstance(rows, slice) and rows.step is None:
            start, stop, _ = rows.indices(n_rows)
            cuts = [slice(max(start - first, 0), max(stop - first, 0)) for first in starts]
            return self._joined(method, cuts, axis)
        listed = np.arange(n_rows)[rows] if isinstance(rows, slice) else rows
        distinct, places = np.unique(listed, return_inverse=True)
        runs = np.split(distinct, np.searchsorted(distinct, starts[1:]))
        own_rows = [run - first for run, first in zip(runs, starts, strict=True)]
        return self._joined(method, own_rows, axis).take(places, axis)

    def _joined(self, method: str, rows_by_rank: list[Any], axis: int) -> NDArray[np.float32]:
        parts = self.crew.ask(call_booster, [(self.number, method, rows) for rows in rows_by_rank])
        return np.concatenate(parts, axis)


def start_booster(post: Post, number: int, bins_number: int, task: BoostingTask) -> None:
    post.hold(number, cpu.booster(post[bins_number], task, post.n_threads, Reducer(post.mesh)))


def grow_rounds(post: Post, number: int, keys: list[int], parameter: ByOutput) -> list[Any]:
    """The trees of each round, with the losses between one round and the next."""
    results = [post[number].grow_round(keys[0])]
    for key in keys[1:]:
        results += [post[number].evaluate(parameter), post[number].grow_round(key)]
    return results


def call_booster(post: Post, number: int, method: str, *arguments: Any) -> Any:
    return getattr(post[number], method)(*arguments)
