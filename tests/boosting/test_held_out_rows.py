import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import mean_squared_error

from fastensemble import GradientBoostingClassifier, GradientBoostingRegressor
from fastensemble.boosting.holdout import Order, hold_out
from tests.boosting.boosters import assert_same_fit, curved, quick_default


def held_out(y, groups=None, times=None, fraction=0.1, kind=GradientBoostingRegressor):
    data = kind(random_state=0)._read_training_set(np.zeros((len(y), 1)), y, None)
    return np.array(hold_out(data, fraction, 4, Order.read(data, groups, times)))


def patients(n_patients, n_visits, seed=0):
    """A column of ids, and one that is as good as an id. Neither says anything of a new patient."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(n_patients), n_visits)
    frame = pd.DataFrame(
        {"patient": [f"{seed}-{each}" for each in patient], "dose": rng.normal(size=len(patient))}
    )
    return frame, 2 * rng.normal(size=n_patients)[patient] + frame["dose"] + 0.3 * rng.normal(
        size=len(patient)
    )


def test_each_member_holds_out_other_whole_groups():
    groups = np.random.default_rng(0).integers(100, size=2000)
    masks = held_out(curved(2000)[1], groups)
    assert masks.sum(axis=0).max() == 1
    for mask in masks:
        assert 200 <= mask.sum() < 240
        assert set(groups[mask]).isdisjoint(groups[~mask])


@pytest.mark.parametrize(
    "sizes", [[50, 50], [90, 5, 5], [99, 1], [20] * 5, [1] * 100], ids=lambda each: str(each[:3])
)
def test_few_or_uneven_groups_leave_half_the_rows_to_learn_categories_from(sizes):
    masks = held_out(curved(100)[1], np.repeat(np.arange(len(sizes)), sizes), fraction=0.3)
    assert masks.any(axis=1).all()
    assert masks.any(axis=0).sum() <= 50


def test_a_class_that_lies_in_one_group_is_trained_on():
    groups = np.arange(400) // 10
    y = np.where(groups < 30, groups + 2, np.arange(400) % 2)
    for mask in held_out(y, groups, fraction=0.4, kind=GradientBoostingClassifier):
        assert set(y[~mask]) == set(y)
        assert set(groups[mask]).isdisjoint(groups[~mask])


def test_the_latest_rows_are_held_out_and_one_time_is_never_divided():
    times = np.random.default_rng(0).permutation(1000) // 30
    assert (held_out(curved(1000)[1], times=times) == (times >= 30)).all()


def as_arrow(categorical):
    return pa.chunked_array([pa.array(categorical[:30]), pa.array(categorical[30:])])


def as_enum(categorical):
    names = [None if pd.isna(each) else str(each) for each in categorical]
    return pl.Series(names, dtype=pl.Enum(list(map(str, categorical.categories))))


def as_arrow_backed(categorical):
    return pd.Series(pd.arrays.ArrowExtensionArray(as_arrow(categorical)))


@pytest.mark.parametrize("levels", [[11, 12, 1, 2], ["Nov", "Dec", "Jan", "Feb"]])
@pytest.mark.parametrize(
    "container", [pd.array, pd.Series, pd.Index, pa.array, as_arrow, as_arrow_backed, as_enum]
)
def test_ordered_categories_are_times_in_their_declared_order(container, levels):
    ranks, y = np.arange(100) % 4, curved(100)[1]
    times = pd.Categorical.from_codes(ranks, levels, ordered=True)
    assert (held_out(y, times=container(times), fraction=0.25) == (ranks == 3)).all()
    times[5] = np.nan
    with pytest.raises(ValueError, match="times is missing in 1 of 100 rows; the first is row 5"):
        held_out(y, times=container(times))


def test_with_groups_and_times_the_groups_that_begin_last_are_held_out():
    groups = np.arange(1000) % 50
    assert (held_out(curved(1000)[1], groups, times=np.arange(1000)) == (groups >= 45)).all()


@pytest.mark.parametrize("parameters", [{}, {"n_estimators": 200}], ids=str)
@pytest.mark.parametrize("shape", [(100, 45), (400, 8)], ids=["ranked levels", "out-of-fold means"])
@pytest.mark.parametrize("argument", ["groups", "times"])
def test_a_column_of_ids_does_not_flatter_the_validation_loss(argument, shape, parameters):
    (frame, y), (new, y_new) = patients(*shape), patients(400, 2, seed=1)
    order = {"groups": "patient", "times": np.arange(len(y))}[argument]
    model = quick_default(**parameters).fit(frame, y, **{argument: order})
    assert model.validation_score_[-1] > 0.5 * mean_squared_error(y_new, model.predict(new))
    assert quick_default(n_estimators=20, early_stopping=True).fit(frame, y).validation_score_[-1] < 1


def test_stopping_by_group_does_not_learn_the_groups_by_heart():
    rng, groups = np.random.default_rng(0), np.arange(2400) // 8
    X = rng.normal(size=(300, 4))[groups]
    y = X[:, 0] + rng.normal(size=300)[groups]
    errors = [
        mean_squared_error(
            y[1200:], quick_default(learning_rate=0.2).fit(X[:1200], y[:1200], groups=each).predict(X[1200:])
        )
        for each in (groups[:1200], None)
    ]
    assert errors[0] < 0.95 * errors[1]


def test_times_and_groups_may_come_in_any_form():
    (X, y), days = curved(300), np.random.default_rng(0).permutation(300) // 3
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    frame = pd.DataFrame(X).rename(columns=str).assign(date=dates)
    forms = [
        "date",
        days.tolist(),
        dates,
        dates.tz_localize("Asia/Tokyo"),
        dates.date,
        pl.Series(dates),
        pd.Categorical(days),
    ]
    for argument in ("times", "groups"):
        first, *others = (quick_default(n_estimators=6).fit(frame, y, **{argument: form}) for form in forms)
        assert first.do_early_stopping_
        for other in others:
            assert_same_fit(first, other)


def test_rows_of_weight_zero_need_no_group():
    (X, y), kept = curved(300), np.arange(300) % 4 > 0
    groups = np.where(kept, np.arange(300) // 6, np.nan)
    assert_same_fit(
        quick_default(n_estimators=6).fit(X, y, kept * 1.0, groups=groups),
        quick_default(n_estimators=6).fit(X[kept], y[kept], groups=groups[kept]),
    )


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({}, {"groups": "ward"}, "groups='ward' names no column"),
        ({}, {"groups": [1] * 119}, "groups has 119"),
        ({}, {"groups": [1] * 120}, "only one group"),
        ({}, {"groups": ["a", None] * 60}, "groups is missing in 60"),
        ({}, {"times": [1] * 120}, "times is the same"),
        ({}, {"times": "patient"}, "times holds text"),
        ({}, {"times": pd.to_datetime([None, "2020-01-01"] * 60)}, "times is missing"),
        ({"early_stopping": False}, {"groups": "patient"}, "groups.*early_stopping=False"),
        ({}, {"times": "dose", "X_val": patients(2, 2)[0], "y_val": np.ones(4)}, "times.*X_val is given"),
    ],
)
def test_groups_and_times_that_cannot_be_used_are_refused(parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingRegressor(**parameters).fit(*patients(20, 6), **arguments)


def shifted_at_the_end(n_rows=600):
    """A level that occurs only in the latest rows, and raises their targets."""
    (X, y), times = curved(n_rows), np.arange(n_rows)
    is_late = times >= 0.92 * n_rows
    return (
        pd.DataFrame(X).rename(columns=str).assign(shop=np.where(is_late, "new", "old")),
        y + 3 * is_late,
        times,
    )


@pytest.mark.parametrize("parameters", [{}, {"n_estimators": 200}, {"scoring": "r2"}], ids=str)
def test_the_latest_rows_are_trained_on_in_the_end(parameters):
    frame, y, times = shifted_at_the_end()
    model = quick_default(**parameters).fit(frame, y, times=times)
    new = frame[:100].assign(shop="new")
    assert np.mean(model.predict(new) - model.predict(frame[:100])) > 0.5  # an unseen level would add 0
    assert model.train_score_.shape == model.validation_score_.shape == (model.n_estimators_,)
    assert model.stopped_by_ == "early_stopping"


def test_times_give_the_model_of_all_the_rows_and_the_losses_of_rows_that_were_unseen():
    frame, y, times = shifted_at_the_end()
    model = quick_default(n_estimators=200).fit(frame, y, times=times)
    whole = quick_default(n_estimators=model.n_estimators_).fit(frame, y)
    np.testing.assert_array_equal(model.predict(frame), whole.predict(frame))
    np.testing.assert_array_equal(model.train_score_, whole.train_score_)
    assert model.validation_score_[-1] > 2 * mean_squared_error(y[-60:], model.predict(frame[-60:]))


def test_latest_rows_of_a_single_class_are_joined_by_earlier_ones():
    times = np.arange(1000)
    y = (times % 5 == 0) & (times < 850)
    assert (held_out(y, times=times, kind=GradientBoostingClassifier) == (times >= 800)).all()


def test_a_late_row_that_outweighs_the_others_does_not_decide_alone():
    (X, y), times = curved(600), np.arange(600)
    plain = quick_default().fit(X, y, times=times)
    heavy = quick_default().fit(X, np.append(y[:-1], 0), np.where(times == 599, 1e6, 1), times=times)
    assert heavy.score(*curved(600, seed=1)) > plain.score(*curved(600, seed=1)) - 0.1


@pytest.mark.parametrize("argument", ["groups", "times"])
def test_groups_and_times_may_name_a_sparse_column(argument):
    rng = np.random.default_rng(0)
    dense = pd.DataFrame({"x": rng.normal(size=300), "week": np.arange(300) // 20})
    models = [GradientBoostingRegressor(n_estimators=5, random_state=0) for _ in range(2)]
    for model, X in zip(models, (dense, dense.astype({"week": pd.SparseDtype(int, 0)})), strict=True):
        model.fit(X, dense["x"], **{argument: "week"})
    np.testing.assert_array_equal(*(model.validation_score_ for model in models))
