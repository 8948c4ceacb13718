import pickle

import joblib
import numpy as np
import onnxruntime
import pytest
from sklearn.base import clone, is_classifier

import fastensemble as fe
from fastensemble.export import onnx_inputs
from tests.behaviour.combinations import Combination, unwrapped
from tests.behaviour.estimators import EVERY, assert_same, each, mixed_frame, offering, output, quick


def is_sum_of_trees(model):
    learner = getattr(model, "estimator", None)
    is_of_trees = learner is None or isinstance(learner, fe.DecisionTreeClassifier | fe.DecisionTreeRegressor)
    return is_of_trees and not isinstance(model, fe.AdaBoostRegressor)


SUMS_OF_TREES = list(filter(is_sum_of_trees, offering("shap_values", EVERY)))


def fitted_with_awkward_rows(model):
    """The training rows, which hold the thresholds' neighbours, and some with gaps and unseen levels."""
    frame, y = mixed_frame(model)
    rows = frame.assign(shop=frame["shop"].where(frame.index % 9 > 0, "new"))
    return *unwrapped(quick(model).fit(frame, y)), rows.mask(
        np.random.default_rng(0).random(rows.shape) < 0.05
    )


@each(EVERY)
def test_files_pickle_joblib_and_clone_keep_the_predictions(model, tmp_path):
    model, (frame, y) = quick(model), mixed_frame(model)
    expected, (estimator, _) = output(model.fit(frame, y), frame), unwrapped(model)
    estimator.save(tmp_path / "model")
    joblib.dump(estimator, tmp_path / "dump")
    for copy in (
        fe.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(estimator)),
        joblib.load(tmp_path / "dump", mmap_mode="r"),
    ):
        assert_same(output(Combination(copy, getattr(model, "features", ())), frame), expected)
    assert_same(output(clone(model).fit(frame, y), frame), expected)


@each(EVERY)
def test_a_truncated_or_altered_file_is_an_error(model, tmp_path):
    path = tmp_path / "model"
    quick(model).fit(*mixed_frame(model)).save(path)
    whole = path.read_bytes()
    for damaged in (whole[:-40], whole[:-40] + bytes([whole[-40] ^ 1]) + whole[-39:]):
        path.write_bytes(damaged)
        with pytest.raises(fe.ModelFileError, match=r"truncated|altered"):
            fe.load(path)


@each(SUMS_OF_TREES)
def test_explanations_add_up_to_the_prediction(model):
    model, options, rows = fitted_with_awkward_rows(model)
    totals = model.shap_values(rows, **options).sum(axis=-1)
    if hasattr(model, "decision_function"):
        expected = model.decision_function(rows, **options)
    elif not is_classifier(model):
        expected = model.predict(rows, **options)
    elif isinstance(expected := model.predict_proba(rows, **options), list):
        is_boosted = isinstance(model, fe.GradientBoostingClassifier)
        expected = np.transpose(
            [np.log(yes / no) if is_boosted else yes for no, yes in np.transpose(expected, (0, 2, 1))]
        )
    np.testing.assert_allclose(totals, expected, atol=1e-9)


@each(SUMS_OF_TREES)
def test_an_exported_model_predicts_what_the_original_does(model):
    model, options, rows = fitted_with_awkward_rows(model)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString(), settings)
    expected = (
        model.predict_proba(rows, **options) if is_classifier(model) else model.predict(rows, **options)
    )
    if isinstance(expected, list):
        expected = np.transpose([pair[:, 1] for pair in expected])
    exported = session.run(None, onnx_inputs(model, rows, **options))[-1]
    np.testing.assert_allclose(exported.reshape(expected.shape), expected, rtol=1e-5, atol=1e-6)
