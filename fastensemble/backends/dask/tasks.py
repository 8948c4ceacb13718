"""The long tasks of a fit. The leader's runs the estimator's ordinary `fit`, and the others follow it."""

import copy
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastensemble.backends.dask.backend import ClusterBackend
from fastensemble.backends.dask.batches import Partitions
from fastensemble.backends.dask.crew import LEADER, Crew, posted
from fastensemble.backends.dask.mesh import Roster
from fastensemble.backends.dask.partitions import concatenated


@dataclass(frozen=True)
class Slot:
    """Stands for a Dask collection among the arguments of `fit`."""

    name: str


@dataclass(frozen=True)
class Job:
    """An argument, or each item of one that is a list or tuple, may be a `Slot`."""

    estimator: Any
    arguments: Mapping[str, Any]

    def filled(self, values: Mapping[str, Any]) -> dict[str, Any]:
        def fill(argument: Any) -> Any:
            if isinstance(argument, list | tuple) and any(isinstance(item, Slot) for item in argument):
                return tuple(map(fill, argument))
            return values[argument.name] if isinstance(argument, Slot) else argument

        return {name: fill(argument) for name, argument in self.arguments.items()}


class Outcome(NamedTuple):
    attributes: dict[str, Any]
    warnings: list[Warning]


def follow(roster: Roster, rank: int, partitions: Mapping[str, Mapping[int, Any]]) -> None:
    with posted(roster, rank, partitions) as post:
        post.follow()


def lead(
    roster: Roster,
    partitions: Mapping[str, Mapping[int, Any]],
    vectors: Mapping[str, Sequence[Any]],
    job: Job,
) -> Outcome | None:
    """`vectors` has all the partitions of the target and its like. Returns None if the mesh broke."""
    with posted(roster, LEADER, partitions) as post, _recorded_warnings() as issued:
        crew, estimator = Crew(post), copy.copy(job.estimator)
        estimator.n_jobs = post.n_threads
        backend, has_checkpoint = ClusterBackend(crew), getattr(estimator, "checkpoint", None) is not None
        tables = {name: Partitions(backend, crew, name, has_checkpoint) for name in partitions}
        estimator.fit(**job.filled(tables | {name: concatenated(parts) for name, parts in vectors.items()}))
        parameters = estimator.get_params(deep=False)
        attributes = {name: each for name, each in vars(estimator).items() if name not in parameters}
        return Outcome(attributes, issued)
    return None


_recorders: dict[int, list[Warning]] = {}  # by thread
_recording, _recorders_lock = ExitStack(), threading.Lock()


@contextmanager
def _recorded_warnings() -> Iterator[list[Warning]]:
    """Those of this thread. Python's own recorder is one for the process, so overlapping fits share it."""
    with _recorders_lock:
        if not _recorders:
            _recording.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("always", category=UserWarning)
            warnings.showwarning = _recording_instead_of(warnings.showwarning)
        issued = _recorders[threading.get_ident()] = []
    try:
        yield issued
    finally:
        with _recorders_lock:
            del _recorders[threading.get_ident()]
            if not _recorders:
                _recording.close()


def _recording_instead_of(show: Any) -> Any:
    def record(message: Any, *place: Any) -> None:
        if (issued := _recorders.get(threading.get_ident())) is None:
            show(message, *place)
        else:
            issued.append(message)

    return record
