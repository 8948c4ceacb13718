import errno
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

from fastensemble import GradientBoostingClassifier, GradientBoostingRegressor, checkpoints
from fastensemble.boosting import base, supervision
from tests.boosting.boosters import assert_same_fit, curved, quick_default, squared_error

(X, Y), (NEW, Y_NEW) = curved(300), curved(100, seed=1)
FRAME = pd.DataFrame(X).rename(columns=str).assign(level=np.round(X[:, 0] * 8).astype(str))


class Killed(Exception):
    pass


def kill_at(n_stages):
    def callback(stage):
        if stage.n_estimators == n_stages:
            raise Killed

    return callback


def interrupted(model, path, *arguments, n_stages=3, **options):
    """Leaves a checkpoint, and returns a new estimator for it."""
    model = clone(model).set_params(checkpoint=path, checkpoint_interval=0)
    with pytest.raises(Killed):
        clone(model).set_params(callbacks=[kill_at(n_stages)]).fit(*arguments, **options)
    return model


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when a test says so."""
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    clock.tick = lambda *_: setattr(clock, "now", clock.now + 1)
    for module in (base, supervision, checkpoints):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_a_callback_that_only_watches_changes_nothing_and_runs_in_the_callers_thread(n_jobs):
    stages, threads = [], set()
    callbacks = [stages.append, lambda stage: threads.add(threading.get_ident()) or "not True"]
    model = quick_default(callbacks=callbacks, n_jobs=n_jobs, max_time=1e6).fit(X, Y)
    assert_same_fit(model, quick_default().fit(X, Y))
    assert [stage.n_estimators for stage in stages] == list(range(1, len(stages) + 1))
    assert (stages[0].train_score, stages[0].validation_score) == (
        model.train_score_[0],
        model.validation_score_[0],
    )
    assert threads == {threading.get_ident()}
    assert model.stopped_by_ == "early_stopping"


def test_a_callback_stops_all_the_members_at_one_stage():
    model = quick_default(learning_rate=0.05, callbacks=[lambda stage: stage.n_estimators == 6]).fit(X, Y)
    assert [member["n_estimators"] for member in model.members_] == [6] * 4
    assert model.stopped_by_ == "callbacks"


def test_a_stopped_fit_still_keeps_its_best_round():
    model = quick_default(
        n_estimators=99, n_iter_no_change=50, callbacks=[lambda stage: stage.n_estimators == 20]
    )
    assert model.fit(X, Y, X_val=NEW, y_val=-Y_NEW).n_estimators_ == 1


@pytest.mark.parametrize(("max_time", "n_stages"), [(4.5, 5), (1e-9, 1)])
def test_max_time_ends_the_fit_with_the_stage_that_it_runs_out_in(clock, max_time, n_stages):
    model = quick_default(early_stopping=False, max_time=max_time, callbacks=[clock.tick]).fit(X, Y)
    assert [member["n_estimators"] for member in model.members_] == [n_stages] * 4
    assert model.stopped_by_ == "max_time"


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (quick_default(), {"X": FRAME, "y": Y}),
        (
            quick_default(loss="huber", n_iter_no_change=4),
            {"X": X, "y": Y, "X_val": (X, NEW), "y_val": (Y, Y_NEW)},
        ),
        (
            quick_default(loss=squared_error, n_iter_no_change=4),
            {"X": X, "y": Y, "X_val": NEW, "y_val": Y_NEW},
        ),
        (quick_default(loss=squared_error, n_estimators=40), {"X": X, "y": Y, "times": X[:, 4]}),
        (quick_default(n_estimators=20, scoring="r2"), {"X": FRAME, "y": Y, "groups": "level"}),
        (
            quick_default(loss="poisson", n_estimators=20, subsample=0.5),
            {"X": X, "y": Y**2, "offset": X[:, 4]},
        ),
        (
            quick_default(GradientBoostingClassifier, n_estimators=20),
            {
                "X": sparse.csr_array(X * (X > 1.2)),
                "y": np.digitize(Y, [0, 1]),
                "sample_weight": np.arange(300) % 3,
            },
        ),
    ],
    ids=["members", "huber", "own loss", "own loss by time", "scoring", "offset", "classes"],
)
def test_a_fit_that_is_interrupted_twice_ends_with_the_same_model(model, arguments, tmp_path):
    stages, rest = [], []
    whole = clone(model).set_params(callbacks=[lambda stage: stages.append(stage)]).fit(**arguments)
    for n_stages in (2, len(stages) - 1):  # by the second, some members have stopped
        resumed = interrupted(model, tmp_path / "progress", n_stages=n_stages, **arguments)
    assert_same_fit(resumed.set_params(callbacks=[rest.append], n_jobs=2).fit(**arguments), whole)
    assert [stage.n_estimators for stage in rest] == [len(stages)]
    assert list(tmp_path.iterdir()) == []


def test_a_process_that_dies_is_resumed_with_the_seed_that_it_drew(tmp_path):
    script = (
        "import os, sys, numpy as np; from tests.boosting.boosters import curved, quick_default; "
        "np.random.seed(7); "
        "die = lambda stage: stage.n_estimators == 4 and os._exit(9); "
        "quick_default(random_state=None, checkpoint=sys.argv[1], checkpoint_interval=0, "
        "callbacks=[die]).fit(*curved(300))"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert (
        subprocess.run([sys.executable, "-c", script, tmp_path / "progress"], env=environment).returncode == 9
    )
    resumed = quick_default(random_state=None, checkpoint=tmp_path / "progress").fit(X, Y)
    assert_same_fit(resumed, quick_default(random_state=np.random.RandomState(7)).fit(X, Y))


def test_a_fit_can_be_spread_over_runs_of_limited_time(clock, tmp_path):
    model, reasons = (
        quick_default(n_estimators=8, max_time=3, callbacks=[clock.tick], checkpoint=tmp_path / "progress"),
        [],
    )
    for _ in range(3):
        reasons.append((model.fit(X, Y).n_estimators_, model.stopped_by_))
    assert reasons == [(3, "max_time"), (6, "max_time"), (8, "n_estimators")]
    assert_same_fit(model, quick_default(n_estimators=8).fit(X, Y))


def test_a_warm_start_can_be_resumed(tmp_path):
    model = quick_default(
        n_estimators=3, warm_start=True, checkpoint=tmp_path / "progress", checkpoint_interval=0
    )
    with pytest.raises(Killed):
        model.fit(X, Y).set_params(n_estimators=9, callbacks=[kill_at(6)]).fit(X, Y)
    assert_same_fit(model.fit(X, Y), quick_default(n_estimators=9).fit(X, Y))


@pytest.mark.parametrize(("write_seconds", "stages"), [(0, [0, 10, 20, 30, 40]), (1, [0, 20, 40])])
def test_checkpoints_keep_their_interval_and_take_a_twentieth_of_the_time(
    clock, write_seconds, stages, tmp_path, monkeypatch
):
    written, done = [], []

    def slow_sync(_):
        clock.now += write_seconds
        written.append(len(done))

    monkeypatch.setattr(os, "fsync", slow_sync)
    callbacks = [clock.tick, done.append]
    quick_default(
        n_estimators=45, checkpoint=tmp_path / "progress", checkpoint_interval=10, callbacks=callbacks
    ).fit(X, Y)
    assert written == stages


def changed(values):
    values = values.copy()
    values.flat[-1] += 1e-9
    return values


@pytest.mark.parametrize(
    ("parameters", "arguments", "difference"),
    [
        ({"learning_rate": 0.3}, {}, "learning_rate"),
        ({"random_state": 1}, {}, "random_state"),
        ({}, {"X": changed(X)}, "table X"),
        ({}, {"y": changed(Y)}, "target y"),
        ({}, {"sample_weight": np.arange(300)}, "sample_weight"),
        ({}, {"offset": X[:, 0]}, "offset"),
        ({}, {"groups": np.arange(300) // 5}, "groups"),
        ({}, {"X_val": NEW, "y_val": Y_NEW}, "validation set"),
    ],
)
def test_the_checkpoint_of_another_fit_is_refused_and_left_alone(parameters, arguments, difference, tmp_path):
    path = tmp_path / "progress"
    model, before = interrupted(quick_default(), path, X, Y), path.read_bytes()
    with pytest.raises(ValueError, match=f"progress.*{difference}"):
        model.set_params(**parameters).fit(**{"X": X, "y": Y} | arguments)
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["loss", "scoring"])
def test_a_function_that_has_changed_under_its_name_is_noticed(name, tmp_path):
    def functions(factor):
        return {
            "loss": lambda y, raw: (raw - y, factor),
            "scoring": lambda model, X, y: model.score(X, y) * factor,
        }

    model = interrupted(quick_default(**{name: functions(1)[name]}), tmp_path / "progress", X, Y)
    with pytest.raises(ValueError, match=f"progress.*{name}"):
        model.set_params(**{name: functions(2)[name]}).fit(X, Y)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-99] + bytes(99), lambda data: b"notes"]
)
def test_a_damaged_checkpoint_is_an_error_that_names_it(damage, tmp_path):
    path = tmp_path / "progress"
    model = interrupted(quick_default(), path, X, Y)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=r"checkpoint.*progress.*Delete"):
        model.fit(X, Y)


def test_a_saved_model_is_not_taken_for_a_checkpoint(tmp_path):
    quick_default(n_estimators=2).fit(X, Y).save(tmp_path / "model")
    with pytest.raises(ValueError, match="finished model"):
        quick_default(checkpoint=tmp_path / "model").fit(X, Y)


def test_a_full_disk_names_the_file_and_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    model = interrupted(quick_default(), tmp_path / "progress", X, Y)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=r"checkpoint.*progress"):
            model.fit(X, Y)
    assert [path.name for path in tmp_path.iterdir()] == ["progress"]
    assert_same_fit(model.set_params(checkpoint_interval=60).fit(X, Y), quick_default().fit(X, Y))


def test_a_path_that_cannot_be_written_is_refused_before_any_round(tmp_path):
    with pytest.raises(OSError, match="absent"):
        GradientBoostingRegressor(checkpoint=tmp_path / "absent" / "progress", callbacks=[kill_at(1)]).fit(
            X, Y
        )


@pytest.mark.parametrize(
    "parameters", [{}, {"scoring": "r2"}, {"loss": squared_error}], ids=["loss", "scorer", "own loss"]
)
def test_growing_again_on_the_latest_rows_is_resumed_too(parameters, tmp_path):
    model, times = quick_default(n_estimators=4, **parameters), np.arange(300)
    whole = clone(model).fit(FRAME, Y, times=times)
    model.set_params(checkpoint=tmp_path / "progress", max_time=1e-9)
    reasons = [model.fit(FRAME, Y, times=times).stopped_by_ for _ in range(7)]
    assert reasons == ["max_time"] * 6 + ["n_estimators"]
    assert_same_fit(model, whole)
    assert list(tmp_path.iterdir()) == []


def test_each_fit_of_a_search_has_its_own_file_in_a_folder(tmp_path):
    models = [interrupted(quick_default(max_depth=depth), tmp_path, X, Y) for depth in (2, 3)]
    assert len(list(tmp_path.iterdir())) == 2
    for model in models:
        stages = []
        model.set_params(callbacks=[stages.append], checkpoint_interval=60).fit(X, Y)
        assert stages[0].n_estimators == 4
        assert_same_fit(model, quick_default(max_depth=model.max_depth).fit(X, Y))
    assert list(tmp_path.iterdir()) == []


def test_the_next_run_removes_what_a_kill_during_a_write_left(tmp_path):
    script = (
        "import os, sys; from tests.boosting.boosters import curved, quick_default; "
        "arm = lambda stage: setattr(os, 'fsync', lambda _: os._exit(9)); "
        "quick_default(checkpoint=sys.argv[1], checkpoint_interval=0, callbacks=[arm]).fit(*curved(300))"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script, tmp_path / "progress"], env=environment)
    assert len(list(tmp_path.iterdir())) == 2
    assert_same_fit(quick_default(checkpoint=tmp_path / "progress").fit(X, Y), quick_default().fit(X, Y))
    assert list(tmp_path.iterdir()) == []
