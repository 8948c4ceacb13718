"""Fitting many members, side by side where that pays, without using more threads than the ensemble has."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed

from fastensemble.meta.learners import nested_parameters, outputs_of
from fastensemble.meta.user_data import UserData, part_of
from fastensemble.threads import thread_count

SMALL_TABLE = 100_000  # cells; by default their fits are not worth starting worker processes for


@dataclass(frozen=True)
class Job:
    """A fit on `rows`. Its result is the fitted member, or with `test_rows` its outputs for those."""

    name: str
    learner: Any
    rows: NDArray[np.intp]
    parameters: dict[str, Any] = field(default_factory=dict)
    columns: NDArray[np.int32] | None = None
    test_rows: NDArray[np.intp] | None = None
    method: str = "predict"


def run_jobs(jobs: Sequence[Job], data: UserData, n_jobs: int | None, progress: Any) -> list[Any]:
    """Workers are processes, because some learners keep one random generator for all their threads."""
    n_threads = thread_count(n_jobs)
    is_small = len(data.given) * (data.schema.n_columns if data.schema else 1) < SMALL_TABLE
    spread_themselves = all(_package(job.learner) == "fastensemble" for job in jobs)
    n_workers = 1 if spread_themselves or (n_jobs is None and is_small) else min(n_threads, len(jobs))
    tasks, results = (delayed(run_job)(job, data, n_threads // n_workers) for job in jobs), []
    with progress(len(jobs), "fit") as bar:
        for result in Parallel(n_workers, return_as="generator")(tasks):
            results.append(result)
            bar.update()
    return results


def run_job(job: Job, data: UserData, n_threads: int) -> Any:
    if get_tags(job.learner).input_tags.pairwise and not np.array_equal(job.rows, range(len(data.given))):
        raise ValueError(
            f"The {type(job.learner).__name__} that is {job.name} takes a precomputed kernel or distances, "
            "whose columns would not match its sample of the rows. Let it compute them from the features."
        )
    X, target = part_of(data.X, job.rows, job.columns), data.given.target
    member, parameters = clone(job.learner), job.parameters
    if data.classes is not None and np.ptp(target[job.rows]) == 0 and np.ptp(target[data.present]) > 0:
        member, parameters = sklearn.dummy.DummyClassifier(), {}  # most learners refuse a single class
    try:
        with _limited_to(n_threads, member):
            member.fit(X, data.y[job.rows], **parameters)
            if job.test_rows is None:
                return member
            return outputs_of(member, part_of(data.X, job.test_rows, job.columns), job.method, data.classes)
    except Exception as error:
        error.add_note(f"Raised by {job.name}, a {type(job.learner).__name__}.")
        raise


@contextmanager
def _limited_to(n_threads: int, learner: Any) -> Iterator[None]:
    """joblib limits OpenMP and BLAS in its workers, but many learners count the cores for themselves."""
    everything, own = learner.get_params(), {}
    for path, value in nested_parameters(learner, "n_jobs").items():
        holder = everything.get(path.removesuffix("__n_jobs")) if "__" in path else learner
        is_serial = value is None and _package(holder) == "sklearn"
        if not is_serial and thread_count(value) > n_threads:
            own[path] = value
    if own:
        learner.set_params(**dict.fromkeys(own, n_threads))
    yield
    if own:
        learner.set_params(**own)


def _package(learner: Any) -> str:
    return type(learner).__module__.partition(".")[0]
