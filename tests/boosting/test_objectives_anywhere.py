"""The options of a fit give the same model from batches, and on a GPU."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from fastensemble import Batches
from tests.boosting.boosters import assert_same_fit, curved, quick_default, squared_error
from tests.cuda.conftest import cupy  # noqa: F401

X, Y = curved(400)
FRAME = pd.DataFrame(X).rename(columns=str).assign(level=np.round(X[:, 0] * 8).astype(str))
SMALL = {"n_estimators": 4, "max_leaf_nodes": 4}
CASES = pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (quick_default(loss="poisson", **SMALL), {"offset": X[:, 4] / 2, "groups": "level"}),
        (quick_default(loss=squared_error, scoring="r2", **SMALL), {"times": "4"}),
    ],
    ids=["offset and groups", "own loss, scoring and times"],
)


def in_two_runs(first, second, path, *arguments, **options):
    stop = [lambda stage: stage.n_estimators == 2]
    assert (
        first.set_params(checkpoint=path, callbacks=stop).fit(*arguments, **options).stopped_by_
        == "callbacks"
    )
    return second.set_params(checkpoint=path, callbacks=stop).fit(*arguments, **options)


@CASES
def test_batches_resume_to_the_model_of_the_whole_table(model, arguments, tmp_path):
    batches = Batches([(FRAME[at : at + 150], Y[at : at + 150] ** 2) for at in range(0, 400, 150)])
    resumed = in_two_runs(clone(model), clone(model), tmp_path / "progress", batches, **arguments)
    whole, offset = clone(model).fit(FRAME, Y**2, **arguments), arguments.get("offset")
    assert_same_fit(resumed, whole)
    np.testing.assert_array_equal(
        resumed.predict(batches, offset=offset), whole.predict(FRAME, offset=offset)
    )


@CASES
def test_the_checkpoint_of_a_gpu_resumes_on_the_cpu(cupy, model, arguments, tmp_path):  # noqa: F811
    on_gpu = clone(model).set_params(device="cuda")
    resumed = in_two_runs(on_gpu, clone(model), tmp_path / "progress", FRAME, Y**2, **arguments)
    assert_same_fit(resumed, clone(model).fit(FRAME, Y**2, **arguments))


def test_rows_on_a_gpu_get_their_offset_there(cupy):  # noqa: F811
    model = quick_default(loss="poisson", **SMALL).fit(X, Y**2, offset=X[:, 4])
    predicted = model.predict(cupy.asarray(X), offset=cupy.asarray(X[:, 4].copy()))
    np.testing.assert_array_equal(predicted.get(), model.predict(X, offset=X[:, 4]))
