import json

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone

import fastensemble as fe
from fastensemble.storage.container import FORMAT_VERSION
from tests.storage.stored_models import FOLDER, results


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*/*.fe")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_a_stored_model_predicts_what_it_did(path):
    model = fe.load(path)
    found, expected = results(model), json.loads(path.with_suffix(".json").read_text())
    assert "predict" in expected
    for method, values in expected.items():
        if np.asarray(values).dtype.kind == "f":  # the last bit of `exp` depends on the platform
            np.testing.assert_allclose(found[method], values, rtol=1e-12, atol=1e-13)
        else:
            assert found[method] == values
    assert clone(model).get_params(deep=False).keys() == model.get_params(deep=False).keys()


def test_every_estimator_has_a_stored_model_in_the_current_format():
    exported = (getattr(fe, name) for name in fe.__all__)
    estimators = {each for each in exported if isinstance(each, type) and issubclass(each, BaseEstimator)}
    assert {type(fe.load(path)) for path in FOLDER.glob(f"format-{FORMAT_VERSION}/*.fe")} == estimators
