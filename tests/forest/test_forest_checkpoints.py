import multiprocessing
import os
import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import fastensemble as fe
from fastensemble.backends.cpu import forest as backend
from fastensemble.checkpoints import Checkpoint
from fastensemble.forest import base
from fastensemble.storage.errors import ModelFileError
from tests.oracle.bins import assert_same_trees

X = np.random.default_rng(0).random((200, 3))
CASES = {
    "classes": (fe.RandomForestClassifier(), (3 * X[:, 0]).astype(int)),
    "constrained": (fe.ExtraTreesClassifier(monotonic_cst={0: 1}), X[:, 0] > X[:, 1]),
    "pruned outputs": (fe.RandomForestRegressor(ccp_alpha=0.01), X[:, :2] * [1, 1000]),
}


def interrupt(model, y, n_trees, stop=None):
    """Ends the fit once `n_trees` new trees are in its checkpoint."""
    save, calls = base.save_trees, []

    def save_and_stop(*arguments):
        calls.append(save(*arguments))
        if len(calls) == n_trees:
            raise KeyboardInterrupt if stop is None else stop()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "save_trees", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)


def checkpointed(model, path, **parameters):
    return clone(model).set_params(n_estimators=7, checkpoint=path, checkpoint_interval=0, **parameters)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("runs", [[3], [1, 2, 4]])
def test_an_interrupted_fit_grows_only_the_missing_trees_of_the_same_model(name, runs, tmp_path, monkeypatch):
    (model, y), drawn, draws_of = CASES[name], [], backend.draws_of
    resumed = checkpointed(model, tmp_path / "progress")
    for n_trees in runs:
        interrupt(resumed, y, n_trees)
    monkeypatch.setattr(backend, "draws_of", lambda *args: drawn.append(args) or draws_of(*args))
    resumed.fit(X, y)
    assert len(drawn) == 7 - sum(runs)
    assert list(tmp_path.iterdir()) == []
    whole = clone(model).set_params(n_estimators=7, random_state=resumed._seed).fit(X, y)
    assert_same_trees(resumed.model_.trees, whole.model_.trees)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_killed_warm_start_resumes_with_its_out_of_bag_score(tmp_path):
    y, path = X[:, 0], tmp_path / "progress"
    whole = fe.RandomForestRegressor(30, oob_score=True, random_state=0).fit(X, y)
    model = checkpointed(whole, path, warm_start=True, oob_score=False).fit(X, y)
    model.set_params(n_estimators=30, oob_score=True)
    arguments = model, y, 5, lambda: os.kill(os.getpid(), signal.SIGKILL)
    child = multiprocessing.get_context("fork").Process(target=interrupt, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert path.exists()
    assert_same_trees(model.set_params(n_jobs=1).fit(X, y).model_.trees, whole.model_.trees)
    assert_array_equal(model.oob_prediction_, whole.oob_prediction_)


def test_the_checkpoint_of_another_fit_is_refused(tmp_path):
    model = checkpointed(fe.RandomForestRegressor(), tmp_path / "progress")
    interrupt(model, X[:, 0], 2)
    with pytest.raises(ValueError, match="another target y"):
        model.fit(X, X[:, 1])


@pytest.mark.parametrize("field", ["child", "feature"])
def test_saved_trees_are_checked_before_a_kernel_reads_them(field, tmp_path, monkeypatch):
    write, model = Checkpoint.write, checkpointed(fe.RandomForestRegressor(), tmp_path / "progress")

    def write_wrongly(self, arrays):
        write(
            self,
            {
                name: np.where(each > 0, 10**6, each).astype(each.dtype) if field in name else each
                for name, each in arrays.items()
            },
        )

    monkeypatch.setattr(Checkpoint, "write", write_wrongly)
    interrupt(model, X[:, 1], 1)
    with pytest.raises(ModelFileError, match=field):
        model.fit(X, X[:, 1])
