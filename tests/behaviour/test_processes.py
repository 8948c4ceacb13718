import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import joblib
import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

from fastensemble import GradientBoostingClassifier, RandomForestRegressor
from fastensemble.threads import thread_count
from tests.behaviour.combinations import unwrapped
from tests.behaviour.estimators import (
    ADABOOST,
    BAGGING,
    BOOSTERS,
    COMBINED_BOOSTERS,
    COMMITTEES,
    CONFORMAL,
    ESTIMATORS,
    EVERY,
    FORESTS,
    RANDOM_FORESTS,
    TREES,
    assert_same,
    configured,
    each,
    mixed_frame,
    numbers,
    output,
    quick,
    throughout,
)

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals or CPU affinity")


def fit_and_predict(model, X, y):
    return output(clone(model).fit(X, y), X)


@each(EVERY)
def test_one_seed_gives_one_model_for_any_number_of_threads(model):
    model, (frame, y) = (
        model if model.get_params().get("n_estimators") == "auto" else quick(model),
        mixed_frame(model, 4500),
    )
    expected = fit_and_predict(configured(model, n_jobs=1), frame, y)
    for n_jobs in (None, 3):
        assert_same(fit_and_predict(configured(model, n_jobs=n_jobs), frame, y), expected)


@each(EVERY)
def test_predictions_do_not_depend_on_the_batch(model):
    (X, y), (new, _) = numbers(model), numbers(model, 5000, seed=1)
    new[::7, 0] = np.nan
    expected = output(model.fit(X, y), new)
    for size in (1, 2, 23, 24, 32, 33, 257, 1025):
        assert_same(output(model, new[7 : 7 + size]), expected[7 : 7 + size])
    assert_same(output(model, new[::-1]), expected[::-1])
    frame, y = mixed_frame(model)
    assert_same(output(model.fit(frame, y), frame[5:6]), output(model, frame)[5:6])


@on_linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_fit_and_predict_work_after_fork():
    cases = [(quick(model).set_params(n_jobs=2, random_state=0), *numbers(model, 5000)) for model in EVERY]
    expected = [fit_and_predict(*case) for case in cases]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for result, wanted in zip(pool.starmap_async(fit_and_predict, cases).get(120), expected, strict=True):
            assert_same(result, wanted)


def test_fit_and_predict_work_inside_joblib_workers():
    cases = [(quick(model).set_params(random_state=0), *numbers(model)) for model in ESTIMATORS]
    expected = [fit_and_predict(*case) for case in cases]
    # Arrays arrive as read-only memory maps.
    workers = joblib.Parallel(2, max_nbytes=0, idle_worker_timeout=1)
    results = workers(joblib.delayed(lambda model, X, y: model.fit(X, y))(*case) for case in cases)
    for fitted, (_, X, _), wanted in zip(results, cases, expected, strict=True):
        assert_same(output(fitted, X), wanted)
    predicted = workers(
        joblib.delayed(fitted.predict)(X) for fitted, (_, X, _) in zip(results, cases, strict=True)
    )
    assert_same(predicted, [fitted.predict(X) for fitted, (_, X, _) in zip(results, cases, strict=True)])


@each(EVERY)
def test_fit_and_predict_work_from_several_threads_at_once(model):
    model, (X, y) = quick(model).set_params(n_jobs=2), numbers(model, 3000)
    expected, sizes = fit_and_predict(model, X, y), [1, 3000, 5, 100] * 2
    model.fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        for size, result in zip(sizes, pool.map(lambda size: output(model, X[:size]), sizes), strict=True):
            assert_same(result, expected[:size])
        assert_same(list(pool.map(fit_and_predict, [model] * 2, [X] * 2, [y] * 2)), [expected] * 2)


@pytest.fixture
def started_threads(monkeypatch):
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: (started.append(thread), start(thread)))
    return started


@each([*BOOSTERS, *FORESTS, *BAGGING, *COMMITTEES, *CONFORMAL])
def test_n_jobs_decides_whether_threads_share_the_work(model, started_threads):
    X, y = numbers(model, 5000)
    quick(model).set_params(n_jobs=1).fit(X, y)
    n_fits = 3 if hasattr(model, "passthrough") else 1  # a stack's booster is also fitted to two folds
    assert len(started_threads) <= n_fits
    started_threads.clear()
    throughout(model, n_estimators=20).set_params(n_jobs=4).fit(X, y)
    assert len(started_threads) >= 2 * n_fits
    assert not any(thread.is_alive() for thread in started_threads)


@on_linux
def test_the_default_thread_count_respects_cpu_affinity():
    cores = os.sched_getaffinity(0)
    assert thread_count(None) == thread_count(-1) <= len(cores)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert thread_count(None) == thread_count(-2) == 1
    finally:
        os.sched_setaffinity(0, cores)


QUOTA = """
import builtins, io, os
os.cpu_count, os.sched_getaffinity = lambda: 64, lambda _: set(range(64))
exists, real_open, QUOTA = os.path.exists, open, "/sys/fs/cgroup/cpu.max"
os.path.exists = lambda path: path == QUOTA or exists(path)
builtins.open = lambda p, *a, **k: io.StringIO("300000 100000") if p == QUOTA else real_open(p, *a, **k)
import runpy, sys
print(runpy.run_path(sys.argv[1])["thread_count"](None))
"""


@on_linux
def test_the_default_thread_count_respects_a_cgroup_quota():
    command = [sys.executable, "-c", QUOTA, sys.modules[thread_count.__module__].__file__]
    assert subprocess.check_output(command, text=True, timeout=120).strip() == "3"


@contextmanager
def ctrl_c_after(processor_seconds):
    due, pressed, ended = time.process_time() + processor_seconds, [], threading.Event()

    def press():
        while not pressed and not ended.wait(0.01):
            if time.process_time() > due:
                pressed.append(time.process_time())
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous, user = signal.signal(signal.SIGINT, signal.default_int_handler), threading.Thread(target=press)
    gc.disable()  # Python drops an interrupt that lands in one of the collector's callbacks
    user.start()
    try:
        yield pressed
    finally:
        ended.set()
        user.join()
        signal.signal(signal.SIGINT, previous)
        gc.enable()


def many_classes(X, y):
    return X, np.arange(len(y)) % 40


@on_linux
@pytest.mark.parametrize(
    ("model", "shape", "reshaped"),
    [
        *(
            (throughout(model, n_estimators=3000, n_iter_no_change=3000), (40_000, 20), None)
            for model in [
                *BOOSTERS,
                *RANDOM_FORESTS,
                BAGGING[0],
                ADABOOST[0],
                COMMITTEES[2],
                *CONFORMAL,
                COMBINED_BOOSTERS[4],
            ]
        ),
        (
            GradientBoostingClassifier(n_estimators=9, max_leaf_nodes=None, min_samples_leaf=1),
            (100_000, 28),
            many_classes,
        ),
        (RandomForestRegressor(criterion="absolute_error", max_features=None), (150_000, 60), None),
    ],
    ids=lambda value: type(unwrapped(value)[0]).__name__ if hasattr(value, "fit") else "",
)
def test_ctrl_c_stops_a_fit_within_a_second_and_leaves_nothing_behind(model, shape, reshaped):
    """The second is counted in processor time, which other work does not stretch."""
    X, y = numbers(model, *shape)
    X, y = reshaped(X, y) if reshaped else (X, y)
    throughout(model, n_estimators=1).fit(X[:200], y[:200])
    model, threads = configured(model, n_jobs=2), set(threading.enumerate())

    with ctrl_c_after(0.3 + X.size / 2e7) as pressed, pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert time.process_time() - pressed[0] < 1.0 * model.n_jobs
    assert set(threading.enumerate()) <= threads
    with pytest.raises(NotFittedError):
        model.predict(X)


@each([*EVERY, *(configured(model, warm_start=True) for model in [*BOOSTERS, *FORESTS])])
def test_a_fit_that_fails_changes_nothing(model):
    (frame, y), model = mixed_frame(model), quick(model)
    estimator, _ = unwrapped(model)
    with pytest.raises(NotFittedError):
        model.predict(frame)
    for _ in range(2):
        before = dict(vars(estimator))
        with pytest.raises(ValueError, match="sample_weight"):
            model.fit(frame.assign(shop="another"), y, -np.ones(400))
        assert vars(estimator).keys() == before.keys()
        assert all(vars(estimator)[name] is value for name, value in before.items())
        if getattr(model, "warm_start", False):
            model.n_estimators += 1
        expected = output(model.fit(frame, y), frame)
    assert_same(expected, fit_and_predict(model, frame, y))


def bytes_in_arrays():
    traces = tracemalloc.take_snapshot().traces
    return sum(trace.size for trace in traces if trace.domain == np.lib.tracemalloc_domain)


@each(EVERY)
def test_memory_does_not_grow_over_repeated_fits(model):
    model, (frame, y), totals = quick(model), mixed_frame(model, 2000), []
    output(model.fit(frame, y), frame)
    gc.disable()
    gc.freeze()  # so that a full collection is quick
    tracemalloc.start()
    try:
        for _ in range(3):
            output(model.fit(frame, y), frame)
            before = bytes_in_arrays()
            gc.collect()  # a partial one would leave the free lists of tuples growing
            assert before - bytes_in_arrays() < len(y)  # arrays by row must not wait for the collector
            totals.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
        gc.unfreeze()
        gc.enable()
    assert min(np.diff(totals)) < 16_000  # caches of other libraries fill in one fit or another


def keeps_rows_on_request(model):
    parameters = {path.rpartition("__")[2]: value for path, value in model.get_params().items()}
    return (
        "store_targets" in parameters if hasattr(model, "predict_interval") else parameters.get("out_of_bag")
    )


@each([model for model in EVERY if not keeps_rows_on_request(model)])
def test_a_fitted_model_keeps_no_training_rows(model):
    if "base_estimator" in model.get_params() and model.estimator is None:
        model.set_params(estimator=TREES[not is_classifier(model)])
    small = {"n_estimators": 2, "max_depth": 2, "max_bins": 16, "oob_score": False, "store_targets": False}
    model, (X, y) = throughout(model, **small), numbers(model, 100_000, 2)
    watched = [weakref.ref(X), weakref.ref(y)]
    model.fit(X, y).predict(X[:10])
    del X, y
    assert [reference() for reference in watched] == [None, None]
    assert len(pickle.dumps(model)) < 12_500  # not even a bit for each row


@each(ESTIMATORS)
def test_cuda_without_cupy_says_what_to_install(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises((ImportError, RuntimeError, ValueError), match=r"(?is)pip install.*(cupy|cuda)"):
        throughout(model, device="cuda").fit(*numbers(model))
