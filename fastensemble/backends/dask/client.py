"""A fit as the client sees it: place the partitions, start a task on each worker, and adopt the result."""

import copy
import inspect
import traceback
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from typing import Any

from dask.delayed import Delayed, delayed
from distributed import Client, Future, get_client, rejoin, secede
from sklearn.utils import check_random_state

from fastensemble.backends.dask.crew import LEADER
from fastensemble.backends.dask.mesh import Roster
from fastensemble.backends.dask.partitions import partitions_of, require_table
from fastensemble.backends.dask.tasks import Job, Outcome, Slot, follow, lead
from fastensemble.backends.dask.watch import Watch
from fastensemble.data.sources import is_collection
from fastensemble.parameters import check_parameters, is_integer, replace_fitted
from fastensemble.randomness import seed_from
from fastensemble.threads import thread_count

Futures = Mapping[str, list[Future]]


def fit(estimator: Any, arguments: Mapping[str, Any]) -> Any:
    check_parameters(estimator)
    if estimator.device != "cpu":
        raise ValueError(f"device={estimator.device!r} cannot fit a Dask collection. Use device='cpu'.")
    if (y := arguments["y"]) is None or isinstance(y, str):
        raise ValueError(f"This estimator requires y to be passed, but y is {y!r}. Pass the target's values.")
    collections: dict[str, Any] = {}
    slotted = {name: _with_slots(name, argument, collections) for name, argument in arguments.items()}
    with _off_the_thread_pool():
        outcome = _run(_current_client(), Job(_for_leader(estimator), slotted), collections)
    for warning in outcome.warnings:
        warnings.warn(warning, stacklevel=_callers_level())
    replace_fitted(estimator, outcome.attributes)
    return estimator


def _callers_level() -> int:
    """The `stacklevel` of the code that called into this package."""
    frames = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return len(list(takewhile(lambda name: name.startswith("fastensemble."), modules)))


def _with_slots(name: str, argument: Any, collections: dict[str, Any]) -> Any:
    """Moves Dask collections to `collections`. A tuple of them is several validation sets."""
    if isinstance(argument, list | tuple) and any(map(is_collection, argument)):
        return [_with_slots(f"{name}[{at}]", item, collections) for at, item in enumerate(argument)]
    if not is_collection(argument):
        return argument
    if _is_table(name):
        require_table(argument, name)
    collections[name] = argument
    return Slot(name)


def _is_table(name: str) -> bool:
    """Tables stay where they are. Every other argument goes to the leader."""
    return name.partition("[")[0] in ("X", "X_val")


def _current_client() -> Client:
    try:
        client = get_client()
    except ValueError:
        raise RuntimeError(
            "X is a Dask collection, but there is no Dask client. Create a dask.distributed.Client first, "
            "or pass X.compute() to fit in this process."
        ) from None
    if client.asynchronous:
        raise RuntimeError("fit waits for its result, so it needs a Dask client with asynchronous=False.")
    return client


@contextmanager
def _off_the_thread_pool() -> Iterator[None]:
    """A Dask task that calls `fit` may hold the thread that the fit needs on its worker."""
    with ExitStack() as stack:
        with suppress(ValueError, AttributeError, KeyError):  # no worker, no task, or it has seceded already
            secede()
            stack.callback(rejoin)
        yield


def _for_leader(estimator: Any) -> Any:
    """The leader draws the seed from a copy of the caller's generator, which moves on as in any fit."""
    twin, state = copy.copy(estimator), estimator.random_state
    if not is_integer(state) and estimator._earlier_model() is None:
        twin.random_state = copy.deepcopy(check_random_state(None) if state is None else state)
        seed_from(state)
    return twin


def _run(client: Client, job: Job, collections: Mapping[str, Any]) -> Outcome:
    partitions: dict[str, list[Future]] = {}
    tasks: list[Future] = []
    watch = Watch(client)
    try:
        partitions |= _start_computing(client, collections)
        watch.wait_for_partitions([future for futures in partitions.values() for future in futures])
        roster = _roster(watch.running_workers(), job.estimator.n_jobs)
        tasks += _submit(client, roster, partitions, job)
        return watch.wait_for_outcome(roster, tasks)
    finally:
        # A traceback would keep them alive. The workers notice that nobody wants their tasks, and stop.
        for future in tasks + [future for futures in partitions.values() for future in futures]:
            future.release()


def _start_computing(client: Client, collections: Mapping[str, Any]) -> dict[str, list[Future]]:
    """In one graph, so that steps that the collections share are taken once."""
    lazy = {
        name: [_under_own_key(client, part) for part in partitions_of(collection)]
        for name, collection in collections.items()
    }
    futures = iter(client.compute([part for parts in lazy.values() for part in parts], optimize_graph=False))
    return {name: [next(futures) for _ in parts] for name, parts in lazy.items()}


def _under_own_key(client: Client, partition: Delayed) -> Delayed:
    """A worker holds its partitions until its task ends, which may be after `fit` has returned.

    Under Dask's key, the next computation could pair those of `X` with a `y` that was shuffled anew.
    """
    return partition if partition.key in client.futures else delayed(_same, pure=False)(partition)


def _same(partition: Any) -> Any:
    return partition


def _roster(workers: Mapping[str, Any], n_jobs: int | None) -> Roster:
    """The worker with the most memory leads. `n_jobs` is by worker, and counts down from its threads."""
    addresses = sorted(workers, key=lambda address: (-(workers[address]["memory_limit"] or 0), address))
    n_threads = [thread_count(n_jobs, workers[address]["nthreads"]) for address in addresses]
    return Roster(f"fastensemble-{uuid.uuid4().hex}", addresses, n_threads)


def _submit(client: Client, roster: Roster, partitions: Futures, job: Job) -> list[Future]:
    tables = {name: futures for name, futures in partitions.items() if _is_table(name)}
    vectors = {name: futures for name, futures in partitions.items() if not _is_table(name)}
    tasks = []
    for rank, own in enumerate(_by_holder(client, roster, tables)):
        call = (lead, roster, own, vectors, job) if rank == LEADER else (follow, roster, rank, own)
        tasks.append(client.submit(*call, key=roster.task_key(rank), workers=[roster.addresses[rank]]))
    return tasks


def _by_holder(client: Client, roster: Roster, tables: Futures) -> list[dict[str, dict[int, Future]]]:
    """By rank, table and position. A partition goes to a worker that has it already."""
    holders = client.who_has([future for futures in tables.values() for future in futures])
    ranks = {address: rank for rank, address in enumerate(roster.addresses)}
    held: list[dict[str, dict[int, Future]]] = [{name: {} for name in tables} for _ in ranks]
    load: Counter[int] = Counter()
    for name, futures in tables.items():
        for position, future in enumerate(futures):
            having = [ranks[address] for address in holders[future.key] if address in ranks]
            rank = min(having or ranks.values(), key=load.__getitem__)
            held[rank][name][position] = future
            load[rank] += 1
    return held
