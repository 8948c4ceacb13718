"""Batches give the model of the whole table."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

import fastensemble as fe
from fastensemble.data import edges, effects
from fastensemble.data.streaming import column_survey
from tests.data.large_tables import Counted, assert_same_model, awkward_frame, cut

X, Y = awkward_frame(3000)
LABELS = np.array(["low", "middle", "high"])[np.digitize(Y, np.quantile(Y, [0.3, 0.7]))]
BOUNDS = [0, 1, 40, 40, 1500, 2980]
ESTIMATORS = [
    fe.GradientBoostingRegressor(n_estimators=8),
    fe.GradientBoostingRegressor(n_estimators=8, max_bins=700, loss="absolute_error", early_stopping=True),
    fe.GradientBoostingClassifier(n_estimators=4, class_weight="balanced", categorical_features=["count"]),
    fe.RandomForestClassifier(n_estimators=30, oob_score=True, max_depth=6),
    fe.ExtraTreesRegressor(n_estimators=3, ccp_alpha=0.01, categorical_features=["when"]),
    fe.DecisionTreeRegressor(max_bins=20),
    fe.BaggingRegressor(n_estimators=3, max_features=0.7),
    fe.AdaBoostClassifier(n_estimators=4),
]


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    """So that a few thousand rows are sampled as millions are."""
    monkeypatch.setattr(edges, "SAMPLE_ROWS", 600)
    monkeypatch.setattr(effects, "SAMPLE_ROWS", 400)


def booster(**parameters):
    return fe.GradientBoostingRegressor(**{"n_estimators": 5, "random_state": 0} | parameters)


def in_batches(*parts, bounds=BOUNDS):
    return list(zip(*(cut(part, bounds) for part in parts), strict=True))


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda each: type(each).__name__)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_two_passes_give_the_model_of_the_whole_table(estimator, is_weighted):
    estimator, y = clone(estimator).set_params(random_state=3), LABELS if is_classifier(estimator) else Y
    weights = np.random.default_rng(1).integers(3, size=len(X)) * (np.arange(len(X)) >= 40)
    arguments = (X, y, weights) if is_weighted else (X, y)
    source = Counted(in_batches(*arguments))
    found, expected = clone(estimator).fit(fe.Batches(source)), clone(estimator).fit(*arguments)
    assert source.n_passes == 2
    assert_same_model(found, expected)
    assert getattr(found, "oob_score_", None) == getattr(expected, "oob_score_", None)
    np.testing.assert_array_equal(found.predict(fe.Batches(source)), expected.predict(X), strict=True)


@pytest.mark.parametrize("seed", range(4))
def test_the_cuts_between_batches_do_not_matter(seed):
    bounds = np.sort(np.random.default_rng(seed).integers(len(X), size=seed**2)).tolist()
    found = booster().fit(fe.Batches(in_batches(X, Y, bounds=bounds)))
    assert_same_model(found, booster().fit(X, Y))


def test_many_tiny_batches_give_the_same_model():
    found = booster().fit(fe.Batches(in_batches(X[-900:], Y[-900:], bounds=range(6, 900, 6))))
    assert_same_model(found, booster().fit(X[-900:], Y[-900:]))


def test_large_batches_on_threads_give_the_same_model(monkeypatch):
    monkeypatch.undo()
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(200_000, 3)).astype(np.float32)
    numbers[:-30, 2] = 0
    y = numbers.sum(axis=1)
    found = booster(n_jobs=2).fit(fe.Batches(in_batches(numbers, y, bounds=[60_001, 199_990])))
    assert_same_model(found, booster().fit(numbers, y))


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, pa.RecordBatch.from_pandas])
def test_frames_may_hold_their_target_and_weights(convert):
    weights = np.arange(len(X)) % 4
    frames = [convert(part) for part in cut(X.assign(label=LABELS, w=weights), [7, 2000])]
    model = fe.GradientBoostingClassifier(n_estimators=3, random_state=0)
    found = clone(model).fit(fe.Batches(frames, target="label", weight="w", columns=list(X)))
    assert_same_model(found, model.fit(X, pd.Series(LABELS), weights))
    np.testing.assert_array_equal(found.classes_, model.classes_, strict=True)


def test_targets_and_weights_may_be_passed_whole():
    weights, source = np.arange(len(X)) % 3, Counted(cut(X, BOUNDS))
    assert_same_model(booster().fit(fe.Batches(source), Y, weights), booster().fit(X, Y, weights))
    assert source.n_passes == 2


def test_types_and_column_order_may_differ_harmlessly_between_batches():
    first, second, third = cut(X, [1000, 2000])
    first = first.astype({"count": "int8", "colour": "category", "shop": str, "flag": float, "note": float})
    second = second.astype({"count": "Float32", "narrow": float, "constant": "uint8"})[X.columns[::-1]]
    batches = fe.Batches([first, second, pa.Table.from_pandas(third, preserve_index=False)])
    found = booster(categorical_features=[2]).fit(batches, Y)
    assert_same_model(found, booster(categorical_features=[2]).fit(X, Y))


def test_sparse_batches_predict_as_the_sparse_matrix_does():
    matrix = sparse.random_array((2000, 6), density=0.3, format="csr", rng=0)
    y = matrix.sum(axis=1)
    found = booster().fit(fe.Batches([matrix[:700], matrix[700:700], matrix[700:]]), y)
    assert_same_model(found, booster().fit(matrix, y))


def test_a_source_may_refill_one_buffer():
    numbers = X[["sorted", "narrow", "rare"]].to_numpy()

    def batches():
        rows, targets = np.empty((500, 3)), np.empty(500)
        for first in range(0, len(X), 500):
            rows[:], targets[:] = numbers[first : first + 500], Y[first : first + 500]
            yield rows, targets

    assert_same_model(booster().fit(fe.Batches(batches)), booster().fit(numbers, Y))


def test_a_class_of_weight_zero_is_absent_from_the_edges():
    model = fe.RandomForestClassifier(3, class_weight={"low": 0}, random_state=0)
    assert_same_model(clone(model).fit(fe.Batches(in_batches(X, LABELS))), model.fit(X, LABELS))


def test_rare_values_at_the_start_of_a_sorted_table_get_their_bins(monkeypatch):
    monkeypatch.setattr(column_survey, "VARIED_ROWS", 10)
    frame, y = X[::-1], Y[::-1]
    found = booster().fit(fe.Batches(in_batches(frame, y, bounds=[30, 1000])))
    assert_same_model(found, booster().fit(frame, y))


def test_an_array_that_changes_between_passes_is_refused():
    numbers = X[["sorted", "rare"]].to_numpy()
    passes = iter([[numbers], [numbers[::-1]]])
    with pytest.raises(ValueError, match="In batch 0: The rows have changed"):
        booster().fit(fe.Batches(lambda: next(passes)), Y)


def test_rare_values_too_many_to_tally_take_one_more_pass(monkeypatch):
    monkeypatch.setattr(column_survey, "MAX_TALLIED", 10)
    source = Counted(in_batches(X, Y))
    assert_same_model(booster().fit(fe.Batches(source)), booster().fit(X, Y))
    assert source.n_passes == 3


@pytest.mark.parametrize(
    "model", [booster(), fe.RandomForestRegressor(5, random_state=0)], ids=["boost", "bag"]
)
@pytest.mark.parametrize("n_first", [2000, 3000])
def test_a_warm_start_continues_on_batches(model, n_first):
    found, expected = (clone(model).set_params(warm_start=True) for _ in range(2))
    found.fit(fe.Batches(in_batches(X[:n_first], Y[:n_first], bounds=[900])))
    found.set_params(n_estimators=8).fit(fe.Batches(in_batches(X, Y)))
    expected.fit(X[:n_first], Y[:n_first]).set_params(n_estimators=8).fit(X, Y)
    assert_same_model(found, expected)


@pytest.mark.parametrize("streams_training", [False, True])
def test_the_validation_set_may_be_batches(streams_training):
    X_val, y_val = awkward_frame(500, seed=1)
    training = fe.Batches(cut(X, BOUNDS)) if streams_training else X
    found = booster().fit(training, Y, X_val=fe.Batches(in_batches(X_val, y_val, bounds=[100])))
    expected = booster().fit(X, Y, X_val=X_val, y_val=y_val)
    np.testing.assert_array_equal(found.validation_score_, expected.validation_score_)


def test_a_validation_batch_of_another_type_is_named():
    batches = fe.Batches([X[:5], X[5:].assign(count="many")])
    with pytest.raises(ValueError, match="In batch 1: Column 'count' held numbers in fit"):
        booster().fit(X, Y, X_val=batches, y_val=Y)


def test_a_column_may_give_the_times_for_early_stopping():
    found = booster(early_stopping=True).fit(fe.Batches(in_batches(X, Y)), times="when")
    assert_same_model(found, booster(early_stopping=True).fit(X, Y, times="when"))


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": "accuracy", "early_stopping": True},
        {"loss": lambda y, raw: (raw - 1000 * y, 1.0)},
        {"monotonic_cst": {"sorted": 1}},
        {"n_estimators": "auto"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_the_options_of_boosting_give_the_same_model(options):
    model = fe.GradientBoostingClassifier(**{"n_estimators": 4, "random_state": 0} | options)
    frame, y = X[::4], Y[::4] > np.median(Y)
    batches = fe.Batches(in_batches(frame, y, bounds=[200]))
    expected = clone(model).fit(frame, y)
    assert_same_model(clone(model).fit(batches), expected)
    assert_same_model(clone(model).fit(fe.BinnedTable(batches)), expected)


def test_a_checkpoint_resumes_on_the_same_batches_only(tmp_path):
    model = booster(checkpoint=tmp_path / "fit.ckpt")
    clone(model).set_params(callbacks=[lambda stage: True]).fit(fe.Batches(in_batches(X, Y)))
    with pytest.raises(ValueError, match="table X"):
        model.fit(fe.Batches(in_batches(X.assign(sorted=-X["sorted"]), Y)))
    assert_same_model(model.fit(fe.Batches(in_batches(X, Y))), booster().fit(X, Y))


def test_predictions_come_a_batch_at_a_time():
    model, read = fe.GradientBoostingClassifier(n_estimators=3).fit(X, LABELS), []

    def batches():
        for part in cut(X, [10, 10, 1000]):
            read.append(len(part))
            yield part

    results = fe.predict_batches(model, fe.Batches(batches), "predict_proba")
    first = next(results)
    assert read == [10]
    np.testing.assert_array_equal(np.vstack([first, *results]), model.predict_proba(X))
    np.testing.assert_array_equal(model.apply(fe.Batches(batches)), model.apply(X))
    *_, last = model.staged_predict_proba(fe.Batches(batches))
    np.testing.assert_array_equal(last, model.predict_proba(X))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.assign(count="many"), "'count' holds text, but held numbers"),
        (lambda frame: frame.assign(colour=1), "'colour' holds numbers, but held text"),
        (lambda frame: frame.astype({"count": "category"}), "'count' has a category type in some"),
        (lambda frame: frame.drop(columns="rare"), r"\['rare'\] are missing"),
        (lambda frame: frame.assign(extra=1), r"\['extra'\] are new"),
        (lambda frame: frame.drop(columns="y"), r"\['y'\] are missing"),
        (lambda frame: frame.assign(y="high"), "y is text, but was numbers"),
        (lambda frame: frame.assign(y=np.nan), "y is missing in 2000 of 2000 rows"),
        (lambda frame: frame.assign(w=-1), "sample_weight is negative"),
    ],
)
def test_a_bad_batch_is_named(change, message):
    first, second = cut(X.assign(y=Y, w=1), [1000])
    with pytest.raises(ValueError, match=f"In batch 1: .*{message}"):
        booster().fit(fe.Batches([first, change(second)], target="y", weight="w"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, b: [a, b[::-1]], "In batch 1: The rows have changed"),
        (lambda a, b: [a, b.replace({"colour": {"amber": "red"}})], "In batch 1: The rows have changed"),
        (lambda a, b: [a.assign(y=a.y + 1), b], "In batch 0: The rows have changed"),
        (lambda a, b: [a, b, b], "In batch 2: The rows have changed"),
        (lambda a, b: [a], "had 3000 rows in the first pass, but now ends after batch 0"),
        (lambda a, b: [], "had 3000 rows in the first pass"),
    ],
)
def test_a_source_that_changes_between_passes_is_refused(change, message):
    parts, model = cut(X.assign(y=Y), [1000]), booster()
    passes = iter([parts, change(*parts)])
    with pytest.raises(ValueError, match=message):
        model.fit(fe.Batches(lambda: next(passes), target="y"))
    assert not hasattr(model, "model_")


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: fe.Batches(iter([X])), TypeError, "only once"),
        (lambda: fe.Batches(X), TypeError, "one table"),
        (lambda: fe.Batches(3), TypeError, "source must be"),
        (lambda: fe.Batches([X], target="id", columns=["id"]), ValueError, "more than once"),
        (lambda: fe.Batches([X], directory="no such folder"), NotADirectoryError, "no such folder"),
        (lambda: booster().fit(fe.Batches([X])), ValueError, "target="),
        (lambda: booster().fit(fe.Batches([X]), "count"), ValueError, "target="),
        (lambda: booster().fit(fe.Batches([(X, Y)], target="count")), ValueError, "also names"),
        (lambda: booster().fit(fe.Batches([(X, Y, Y**2)], weight="count")), ValueError, "also names"),
        (lambda: fe.Batches([X], columns=[]), ValueError, "columns is empty"),
        (lambda: booster().fit(fe.Batches(lambda: X), Y), TypeError, "one table"),
        (lambda: booster().fit(fe.Batches([pl.LazyFrame({"a": [1]})]), Y), TypeError, "is a LazyFrame"),
        (lambda: next(fe.predict_batches(booster(), fe.Batches([X]))), NotFittedError, "^This"),
        (lambda: booster().fit(fe.Batches([X]), Y[1:]), ValueError, "inconsistent numbers"),
        (lambda: booster().fit(fe.Batches([X[:0]]), Y[:0]), ValueError, "0 sample"),
        (lambda: booster().fit(fe.Batches([np.eye(3)], target="y")), TypeError, "give tuples"),
        (lambda: booster().fit(fe.Batches([sparse.eye_array(5000)]), Y), ValueError, "one sparse matrix"),
        (lambda: fe.BaggingRegressor(booster()).fit(fe.Batches([X]), Y), TypeError, "Batches object"),
    ],
)
def test_what_cannot_be_streamed_is_refused(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def test_a_batch_may_be_a_list_of_its_parts():
    batches = fe.Batches(list(map(list, in_batches(X, Y))))
    assert_same_model(booster().fit(batches), booster().fit(X, Y))


def test_rows_whose_targets_are_not_known_yet_are_predicted_by_every_method():
    forest = fe.RandomForestRegressor(3, store_targets=True, max_depth=4).fit(X, Y)
    batches = fe.Batches(cut(X.assign(y=np.nan, w=-1), BOUNDS), target="y", weight="w")
    for method in (forest.apply, forest.shap_values, lambda rows: forest.predict_quantiles(rows, 0.5)):
        np.testing.assert_array_equal(method(batches), method(X))


@pytest.mark.parametrize("categorical", [None, ["id"]])
def test_signed_and_unsigned_batches_keep_huge_integers_apart(categorical):
    ids = np.repeat(np.arange(2**63 - 2, 2**63 + 2, dtype=np.uint64), 50)
    whole = pd.DataFrame({"id": ids, "y": ids})
    model = fe.DecisionTreeClassifier(categorical_features=categorical)
    model.fit(fe.Batches([whole[:100].astype(np.int64), whole[100:]], target="y"))
    assert model.predict(whole).tolist() == ids.tolist()


def test_listed_labels_that_end_in_nul_stay_as_they_are():
    rows, labels = np.arange(4.0)[:, None], ["a", "b", "a\0", "c\0\0"]
    batches = fe.Batches([(rows[:2], labels[:2]), (rows[2:], labels[2:])])
    for arguments in [(rows, labels), (batches,), (fe.BinnedTable(rows, labels),)]:
        assert fe.DecisionTreeClassifier().fit(*arguments).predict(rows).tolist() == labels


def test_several_targets_may_be_sparse_or_a_record_batch():
    rows, labels = np.arange(4.0)[:, None], np.array([[0, 1], [1, 1], [0, 0], [1, 0]])
    tree, named = fe.DecisionTreeClassifier(), pa.record_batch({"a": labels[:, 0], "b": labels[:, 1]})
    for y in (sparse.csr_array(labels), named):
        for table in (fe.Batches([(rows, y)]), fe.BinnedTable(rows, y)):
            np.testing.assert_array_equal(tree.fit(table).predict(rows), labels)
    assert fe.BinnedTable(rows, named).y.column_names == ["a", "b"]


@pytest.mark.parametrize("repeats", [1, 70])
@pytest.mark.parametrize(
    "parts",
    [
        [[10**20 + 1, 10**20 + 2, 0]],
        [[10**20, 0], [10**20 + 1]],
        [[2**63 + 1, 2**63 + 2], [-1]],
        [[-1], [2**63 + 1], [2**63 + 2]],
        [[2**64 - 1], [2**64]],
    ],
)
def test_integers_that_rounding_would_merge_are_no_labels_or_categories(parts, repeats):
    parts = [part * repeats for part in parts]
    as_targets = fe.Batches([(np.array(part, float)[:, None], part) for part in parts])
    for source in (as_targets, fe.BinnedTable(as_targets)):
        with pytest.raises(ValueError, match=r"y holds huge numbers.*text"):
            fe.DecisionTreeClassifier().fit(source)
    as_features = fe.Batches([(pd.DataFrame({"x": part}, dtype=object), [0] * len(part)) for part in parts])
    with pytest.raises(ValueError, match=r"Column 'x' holds huge numbers.*text"):
        fe.DecisionTreeClassifier(categorical_features=["x"]).fit(as_features)
    y = [value for part in parts for value in part]
    expected = fe.DecisionTreeRegressor(random_state=0).fit(np.array(y, float)[:, None], y)
    assert_same_model(fe.DecisionTreeRegressor(random_state=0).fit(as_targets), expected)


def test_huge_integers_that_stay_apart_are_labels_and_categories():
    ids = [10**20 + 1, -1, 2**63 + 1, 3 * 10**20 + 1] * 40
    X, model = pd.DataFrame({"x": ids}), fe.DecisionTreeClassifier(categorical_features=["x"], random_state=0)
    found = clone(model).fit(fe.Batches(list(zip(cut(X, [1, 2, 3]), cut(ids, [1, 2, 3]), strict=True))))
    assert_same_model(found, model.fit(X, ids))
    np.testing.assert_array_equal(found.classes_, model.classes_, strict=True)


def test_labels_of_bytes_are_refused_as_in_memory():
    labels = LABELS.astype(bytes)
    for arguments in [(X, labels), (fe.Batches(in_batches(X, labels)),), (fe.BinnedTable(X, labels),)]:
        with pytest.raises(ValueError, match="y holds bytes"):
            fe.DecisionTreeClassifier().fit(*arguments)


@pytest.mark.parametrize("categorical", [None, ["id"]])
@pytest.mark.parametrize("are_decimals", [False, True])
def test_a_batch_of_small_ids_does_not_round_the_huge_ones_of_another(are_decimals, categorical):
    ids = [1, 2, None] * 30 + [2**60 + 1, 2**60 + 2] * 50
    y = [0, 0, 1] * 30 + [2, 3] * 50
    if are_decimals:
        table = pa.table({"id": pa.array(ids, pa.decimal128(20))})
    else:
        table = pd.DataFrame({"id": [np.nan if each is None else each for each in ids]}, dtype=object)
    model = fe.DecisionTreeClassifier(categorical_features=categorical, random_state=0)
    batches = fe.Batches(list(zip(cut(table, [90]), cut(y, [90]), strict=True)))
    found = clone(model).fit(batches)
    assert_same_model(found, model.fit(table, y))
    assert found.predict(batches).tolist() == y


@pytest.mark.parametrize(
    "twins", [pd.DataFrame({0: Y, 1: Y}).set_axis(["a", "a"], axis=1), pa.table([Y, Y], names=["a", "a"])]
)
def test_duplicate_column_names_are_named(twins):
    tree = fe.DecisionTreeRegressor()
    for attempt, subject in [
        (lambda: tree.fit(X, twins), "y"),
        (lambda: fe.BinnedTable(X, twins), "y"),
        (lambda: tree.fit(fe.Batches([(X, twins)])), "In batch 0: y"),
        (lambda: tree.fit(fe.Batches([twins], target="a")), "In batch 0: The table"),
    ]:
        with pytest.raises(ValueError, match=f"^{subject} has duplicate column names: 'a'"):
            attempt()


def test_the_named_columns_of_y_may_come_in_any_order():
    y = pd.DataFrame({"level": np.where(LABELS == "low", "low", "other"), "flag": X["flag"]})
    (first, rest), tables = cut(y, [1000]), cut(X, [1000])
    batches = fe.Batches(list(zip(tables, [first, rest[["flag", "level"]]], strict=True)))
    assert fe.BinnedTable(batches).y.to_dict("list") == y.to_dict("list")
    model = fe.DecisionTreeClassifier(max_depth=4, random_state=0)
    assert_same_model(clone(model).fit(batches), model.fit(X, y))
    renamed = fe.Batches(list(zip(tables, [first, rest.rename(columns={"flag": "other"})], strict=True)))
    with pytest.raises(ValueError, match=r"batch 1: y is .*'other'.* but was .*'flag'"):
        model.fit(renamed)
