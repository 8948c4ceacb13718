"""What every estimator promises, for those beyond boosting and random forests."""

import multiprocessing
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import fastensemble as fe
from tests.behaviour.test_processes import ctrl_c_after, fit_and_predict, on_linux
from tests.meta.cases import numbers, output, raw_frame

CLASSIFYING = [("tree", fe.DecisionTreeClassifier(max_depth=4)), ("forest", fe.RandomForestClassifier(8))]
REGRESSING = [("tree", fe.DecisionTreeRegressor(max_depth=4)), ("forest", fe.RandomForestRegressor(8))]
CLASSIFIERS = [
    fe.DecisionTreeClassifier(),
    fe.ExtraTreesClassifier(10),
    fe.BaggingClassifier(),
    fe.AdaBoostClassifier(n_estimators=10),
    fe.AdaBoostClassifier(n_estimators=10, algorithm="SAMME"),
    fe.VotingClassifier(CLASSIFYING, voting="soft", weights="auto", cv=2),
    fe.StackingClassifier(CLASSIFYING, cv=2),
]
REGRESSORS = [
    fe.DecisionTreeRegressor(),
    fe.ExtraTreesRegressor(10),
    fe.BaggingRegressor(),
    fe.AdaBoostRegressor(n_estimators=10),
    fe.VotingRegressor(REGRESSING, weights="auto", cv=2),
    fe.StackingRegressor(REGRESSING, cv=2),
]


def each(estimators):
    return pytest.mark.parametrize("model", estimators, ids=lambda each: type(each).__name__, indirect=True)


every = each(CLASSIFIERS + REGRESSORS)


@pytest.fixture
def model(request):
    return clone(request.param).set_params(random_state=0)


def frame_for(model, **options):
    return raw_frame(2 * is_classifier(model), **options)


def numbers_for(model, **options):
    return numbers(2 * is_classifier(model), **options)


@every
def test_a_raw_frame_of_any_library_gives_one_model_that_learns(model):
    (frame, y), (new, y_new) = frame_for(model), frame_for(model, seed=1)
    frame["day"], before = frame["day"].dt.as_unit("ms"), frame.assign(day=frame["day"].dt.as_unit("ms"))
    expected = output(model.fit(frame, y), new)
    assert model.score(new, y_new) > (0.65 if is_classifier(model) else 0.25)
    pd.testing.assert_frame_equal(frame, before)
    for table in (pl.from_pandas(frame), pa.table(frame.reset_index(drop=True))):
        assert_array_equal(output(model.fit(table, y), new), expected)


@every
def test_sparse_dense_listed_and_rescaled_tables_give_the_same_model(model):
    X, y = numbers_for(model)
    X[np.abs(X) < [0.5, 0.5, 1.7, 1.7]] = 0
    expected = output(model.fit(X, y), X)
    for table in (sparse.coo_array(X), X.tolist(), X * [2.0**40, 2.0**-40, 1, 1]):
        assert_array_equal(output(model.fit(table, y), table), expected)


@every
def test_columns_are_matched_by_name_and_categories_by_value(model):
    frame, y = frame_for(model)
    expected = output(model.fit(frame, y), frame)
    assert model.feature_names_in_.tolist() == frame.columns.tolist()
    assert_array_equal(output(model, frame.iloc[:, ::-1].astype({"colour": str})), expected)
    assert_array_equal(output(model, frame.assign(shop="new")), output(model, frame.assign(shop=None)))
    for wrong, words in (
        (frame.drop(columns="day"), "day"),
        (frame.assign(size="1.5"), "'size'.*text"),
        (frame.rename(columns={"day": "shop"}), "duplicate.*'shop'"),
        (frame[:0], "0 sample"),
    ):
        with pytest.raises(ValueError, match=words):
            model.predict(wrong)


@every
@pytest.mark.filterwarnings("ignore:The first member")
def test_constant_and_all_missing_columns_work(model):
    X, y = np.column_stack([np.ones(40), np.full(40, np.nan)]), np.arange(40) % 2
    outputs = output(model.fit(X, y), X)
    assert np.isfinite(outputs).all()
    assert_array_equal(outputs[1:], outputs[:-1])


@every
def test_bad_targets_and_weights_are_errors_that_change_nothing(model):
    X, y = numbers_for(model)
    with pytest.raises(ValueError, match="1 of 240 rows; the first is row 17"):
        model.fit(X, np.where(np.arange(240) == 17, np.nan, y))
    with pytest.raises(NotFittedError):
        model.predict(X)
    expected = output(model.fit(X, y), X)
    for weight in (-1, np.inf, 0):
        with pytest.raises(ValueError, match="sample_weight"):
            model.fit(X[:, :2], y, np.full(240, weight))
    assert_array_equal(output(model, X), expected)


@each(REGRESSORS)
@pytest.mark.parametrize(("scale", "shift"), [(2.0**-30, 0), (2.0**83, 0), (1, 1e9)])
def test_predictions_follow_a_scaled_or_shifted_target(model, scale, shift):
    (X, y), (new, y_new) = numbers(), numbers(n_rows=2000, seed=1)
    plain = np.mean((model.fit(X, y).predict(new) - y_new) ** 2)
    moved = (model.fit(X, y * scale + shift).predict(new) - shift) / scale
    assert np.mean((moved - y_new) ** 2) == pytest.approx(plain, rel=0.03)


@each([*CLASSIFIERS, fe.BaggingClassifier(fe.ExtraTreesClassifier(3), 15, oob_score=True)])
@pytest.mark.parametrize(("odd", "weightless"), [("a", False), ("c", True), ("a", True)])
@pytest.mark.filterwarnings("ignore:The least populated class", "ignore:.*drawn by every member")
def test_a_class_with_one_row_or_no_weight_breaks_nothing(model, odd, weightless):
    X, y = numbers(2)
    labels = np.array(["b", "d"])[y]
    labels[: 20 if weightless else 1] = odd
    declared = pd.Series(pd.Categorical(labels, ["unused", "d", odd, "b"]))
    model.fit(X, declared, (labels != odd) * 1.0 if weightless else None)
    assert model.classes_.tolist() == sorted(["b", "d", odd])
    probabilities = model.predict_proba(X)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert not weightless or not probabilities[:, model.classes_ == odd].any()
    if weightless or getattr(model, "algorithm", None) != "SAMME.R":  # whose own tests cover that case
        assert model.score(X[20:], labels[20:]) > 0.75
    assert getattr(model, "oob_score_", 1) > 0.7


@each([*CLASSIFIERS, *REGRESSORS, fe.BaggingRegressor(fe.ExtraTreesRegressor(2), 3)])
def test_a_row_of_weight_zero_is_absent_and_weights_are_relative(model):
    (frame, y), rng = frame_for(model), np.random.default_rng(0)
    is_present, weights = rng.random(400) < 0.7, rng.uniform(0.5, 2, 400)
    frame.loc[~is_present, "size"] *= 100
    expected = output(model.fit(frame[is_present], y[is_present], weights[is_present]), frame)
    for scale in (1, 2.0**-27, 2.0**27):
        assert_allclose(output(model.fit(frame, y, scale * weights * is_present), frame), expected, rtol=1e-9)
    assert not np.allclose(output(model.fit(frame, y, is_present * 1.0), frame), expected)


@each(CLASSIFIERS[:5] + REGRESSORS[:4])
def test_one_huge_weight_does_not_drown_the_other_rows(model):
    (X, y), (new, y_new) = numbers_for(model, n_rows=1500), numbers_for(model, n_rows=2000, seed=1)
    if isinstance(model, fe.AdaBoostClassifier | fe.AdaBoostRegressor):
        model.set_params(n_estimators=50)
    plain = model.fit(X, y).score(new, y_new)
    assert model.fit(X, y, np.where(np.arange(1500) == 0, 1e6, 1)).score(new, y_new) > plain - 0.05


@each(
    [
        fe.BaggingClassifier(n_estimators=30, oob_score=True),
        fe.ExtraTreesClassifier(30, bootstrap=True, oob_score=True),
    ]
)
def test_an_id_column_of_noise_does_not_raise_the_out_of_bag_score(model):
    X, y = numbers(2, 1200)
    frame = pd.DataFrame(X, columns=list("abcd"))
    plain = model.fit(frame, y).oob_score_
    assert model.fit(frame.assign(id=(np.arange(1200) % 400).astype(str)), y).oob_score_ < plain + 0.015


@every
def test_one_seed_gives_one_model_for_any_threads_and_batches(model):
    frame, y = frame_for(model)
    expected = output(clone(model).set_params(n_jobs=1).fit(frame, y), frame)
    with ThreadPoolExecutor(2) as pool:
        fitted = list(pool.map(lambda n_jobs: clone(model).set_params(n_jobs=n_jobs).fit(frame, y), (2, 3)))
    for other in fitted:
        assert_array_equal(output(other, frame), expected)
    for size in (1, 3, 33):
        assert_array_equal(output(fitted[0], frame[7 : 7 + size]), expected[7 : 7 + size])


@each([each for each in CLASSIFIERS + REGRESSORS if "device" in each.get_params()])
def test_cuda_without_cupy_never_falls_back(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises((ImportError, RuntimeError, ValueError), match=r"(?i)cupy"):
        model.set_params(device="cuda").fit(*numbers_for(model))


@each(
    [
        fe.BaggingRegressor(fe.DecisionTreeRegressor(max_depth=1), 2),
        fe.AdaBoostRegressor(Ridge(), n_estimators=2),
        fe.StackingRegressor([("a", Ridge())], cv=2, n_jobs=1),
    ]
)
def test_a_fitted_model_keeps_nothing_by_row(model):
    assert len(pickle.dumps(model.fit(*numbers(n_rows=80_000, n_columns=2)))) < 10_000


@each(
    [
        *CLASSIFIERS,
        *REGRESSORS,
        fe.StackingRegressor(REGRESSING, fe.BaggingRegressor(), cv=2, passthrough=True),
        fe.BaggingRegressor(fe.ExtraTreesRegressor(2), 2, max_features=2),
    ]
)
def test_saving_and_pickling_keep_the_predictions(model, tmp_path):
    frame, y = frame_for(model)
    model.fit(frame, y).save(tmp_path / "model")
    for copy in (fe.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert repr(copy) == repr(model)
        assert_array_equal(output(copy, frame), output(model, frame))


def test_saving_another_librarys_member_is_refused_by_name(tmp_path):
    with pytest.raises((TypeError, ValueError), match="Ridge"):
        fe.VotingRegressor([("ridge", Ridge())]).fit(*numbers()).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@every
@pytest.mark.parametrize("value", ["nonsense", -1.5, [[]]], ids=str)
def test_every_parameter_refuses_nonsense_by_name(model, value):
    X, y = numbers_for(model)
    for name in model.get_params(deep=False):
        with pytest.raises((ValueError, TypeError), match=name):
            clone(model).set_params(**{name: value}).fit(X, y)


@each(
    [
        fe.BaggingRegressor(),
        fe.BaggingRegressor(Ridge()),
        fe.AdaBoostClassifier(n_estimators=10),
        REGRESSORS[-1],
    ]
)
def test_only_verbose_shows_a_progress_bar(model, capsys):
    model.fit(*numbers_for(model))
    assert "%" not in capsys.readouterr().err
    model.set_params(verbose=1).fit(*numbers_for(model))
    assert "100%" in capsys.readouterr().err


@each(CLASSIFIERS[:4])
def test_a_rare_flag_gets_a_probability_near_one_half(model):
    X, y = np.zeros((20_000, 1)), np.zeros(20_000, int)
    X[::500], y[::1000] = 1, 1
    assert model.fit(X, y).predict_proba([[1]])[0, 1] == pytest.approx(0.5, abs=0.1)


def test_balanced_bagging_has_an_out_of_bag_recall_close_to_the_held_out_one():
    rng = np.random.default_rng(0)
    y = rng.random(30_000) < 0.1
    X, tree = (
        rng.normal(size=(30_000, 3)) + y[:, None],
        fe.DecisionTreeClassifier(class_weight="balanced", max_depth=5),
    )
    model = fe.BaggingClassifier(tree, 30, oob_score=True, random_state=0).fit(X[:15_000], y[:15_000])
    held_out = model.predict(X[15_000:])[y[15_000:]].mean()
    assert held_out > 0.7
    assert model.oob_decision_function_.argmax(axis=1)[y[:15_000]].mean() == pytest.approx(held_out, abs=0.04)


@on_linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_fit_and_predict_work_after_fork():
    cases = [(clone(each).set_params(random_state=0, n_jobs=2), *numbers()) for each in REGRESSORS]
    expected = [fit_and_predict(*case) for case in cases]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.starmap_async(fit_and_predict, cases).get(60), expected)


@on_linux
@each(
    [
        fe.BaggingClassifier(n_estimators=5000),
        fe.AdaBoostClassifier(n_estimators=5000),
        fe.StackingClassifier([("a", fe.ExtraTreesClassifier(5000))]),
    ]
)
def test_ctrl_c_leaves_no_thread_and_no_half_fitted_estimator(model):
    few = {name: 2 for name in model.get_params() if name.endswith("n_estimators")}
    clone(model).set_params(**few).fit(*numbers(2))  # the compiler's callbacks would drop an interrupt
    threads = set(threading.enumerate())
    with ctrl_c_after(0.3), pytest.raises(KeyboardInterrupt):
        model.fit(*numbers(2, 20_000))
    for _ in range(100):  # a pool cannot wait for a thread that it was just starting, which ends by itself
        time.sleep(0 if set(threading.enumerate()) <= threads else 0.01)
    assert set(threading.enumerate()) <= threads
    with pytest.raises(NotFittedError):
        model.predict([[0] * 4])
