"""A table that is binned once serves many fits."""

import errno
import pickle
import signal
import sys

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, train_test_split

import fastensemble as fe
from fastensemble.data import edges, effects
from fastensemble.explain import partial_dependence
from tests.data.large_tables import Counted, assert_same_model, awkward_frame, cut

X, Y = awkward_frame(2500)
FRAME = X.assign(y=Y)
MODEL = fe.GradientBoostingRegressor(n_estimators=5, random_state=0)


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(edges, "SAMPLE_ROWS", 900)
    monkeypatch.setattr(effects, "SAMPLE_ROWS", 400)


@pytest.fixture
def table():
    return fe.BinnedTable(X, Y)


@pytest.mark.parametrize("max_bins", [255, 600])
def test_every_fit_equals_the_one_in_memory_and_reads_nothing(max_bins):
    weights = np.arange(len(X)) % 5
    source = Counted(cut(FRAME.assign(w=weights), [800]))
    table = fe.BinnedTable(fe.Batches(source, target="y", weight="w"), max_bins=max_bins)
    for seed, model in enumerate([MODEL, fe.ExtraTreesRegressor(3), fe.DecisionTreeRegressor()]):
        model = clone(model).set_params(random_state=seed, max_bins=max_bins)
        found = clone(model).fit(table)
        assert_same_model(found, model.fit(X, Y, weights))
        np.testing.assert_array_equal(found.predict(table), model.predict(X))
    assert source.n_passes == 2


def test_rows_are_picked_as_from_an_array(table):
    model = clone(MODEL).fit(table)
    for key in (slice(5, 9), [7, -1, 7], Y > 6):
        np.testing.assert_array_equal(model.predict(table[key]), model.predict(X)[key])
        np.testing.assert_array_equal(table[key].y, Y[key])
    np.testing.assert_array_equal(model.predict(table[100:][::-3]), model.predict(X)[100:][::-3])


def test_few_rows_of_plain_numbers_are_predicted():
    numbers = X[["sorted", "narrow"]].to_numpy()
    table = fe.BinnedTable(numbers)
    model = clone(MODEL).fit(table, Y)
    np.testing.assert_array_equal(model.predict(table[:2]), model.predict(numbers[:2]))


def test_a_fold_learns_nothing_from_the_other_targets():
    rows = np.flatnonzero(np.arange(len(X)) % 3)
    spoiled = np.where(np.arange(len(X)) % 3, Y, 1000 - Y)
    assert_same_model(*(clone(MODEL).fit(fe.BinnedTable(X, y)[rows]) for y in (Y, spoiled)))


def test_cross_validation_scores_as_in_memory_where_the_folds_share_their_edges():
    coarse = X[["count", "flag", "colour", "shop"]].assign(count=X["count"].clip(0, 5))
    table, folds = fe.BinnedTable(coarse, Y), KFold(3, shuffle=True, random_state=0)
    np.testing.assert_array_equal(
        cross_val_score(MODEL, table, table.y, cv=folds), cross_val_score(MODEL, coarse, Y, cv=folds)
    )


def test_a_search_splits_a_table_of_labels():
    table = fe.BinnedTable(X, np.where(np.median(Y) < Y, "high", "low"))
    search = GridSearchCV(fe.RandomForestClassifier(5, random_state=0), {"max_depth": [1, 6]}, cv=2)
    search.fit(table, table.y)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert_same_model(search.best_estimator_, clone(search.best_estimator_).fit(X, table.y))


def test_rows_of_the_table_serve_as_a_validation_set_and_a_warm_start(table):
    training, validation = train_test_split(table, random_state=0)
    model = clone(MODEL).set_params(warm_start=True).fit(training, X_val=validation)
    model.set_params(n_estimators=9).fit(training, X_val=validation)
    assert_same_model(model, clone(MODEL).set_params(n_estimators=9).fit(training))
    error = np.mean((model.predict(validation) - validation.y) ** 2)
    assert model.validation_score_[-1] == pytest.approx(error, rel=1e-4)


def test_mapped_bins_give_the_same_model_and_leave_no_files(tmp_path):
    expected = clone(MODEL).fit(X, Y)
    assert_same_model(clone(MODEL).fit(fe.Batches([X], directory=tmp_path), Y), expected)
    table = fe.BinnedTable(X, Y, directory=tmp_path)
    assert_same_model(clone(MODEL).fit(table), expected)
    assert_same_model(clone(MODEL).fit(pickle.loads(pickle.dumps(table))), expected)
    assert list(tmp_path.iterdir()) == []


def test_a_table_is_kept_in_a_file_by_joblib(table, tmp_path):
    joblib.dump(table, tmp_path / "table.joblib")
    loaded = joblib.load(tmp_path / "table.joblib", mmap_mode="r")
    assert_same_model(clone(MODEL).fit(loaded), clone(MODEL).fit(X, Y))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("room", [1000, 40_000], ids=["for the table's bins", "for the fit's panels"])
def test_a_full_disk_is_an_error_that_names_the_folder(tmp_path, room):
    import resource

    clone(MODEL).fit(X, Y)  # so that no kernel is written to its cache meanwhile
    model, limits = clone(MODEL), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN  # so a write past the limit fails instead
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match="scratch file") as raised:
            model.fit(fe.Batches([X], directory=tmp_path), Y)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, str(tmp_path))
    assert list(tmp_path.iterdir()) == []
    assert not hasattr(model, "model_")


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda table: clone(MODEL).set_params(max_bins=9).fit(table), ValueError, "max_bins=9"),
        (
            lambda table: clone(MODEL).set_params(categorical_features=["count"]).fit(table),
            ValueError,
            "'count' is in categorical_features",
        ),
        (
            lambda table: clone(MODEL).fit(X[:900], Y[:900]).predict(table),
            ValueError,
            "other columns or levels",
        ),
        (
            lambda table: clone(MODEL).set_params(max_bins=9).fit(X, Y).predict(table),
            ValueError,
            "has other bins",
        ),
        (lambda table: clone(MODEL).fit(table, times="when"), ValueError, "'when' is needed as values"),
        (lambda table: clone(MODEL).fit(table[:0]), ValueError, "0 sample"),
        (lambda table: Ridge().fit(table, table.y), TypeError, "does not hold the table's values"),
        (lambda table: table[:, 0], TypeError, "rows alone"),
        (lambda table: fe.BinnedTable(X, max_bins=1), ValueError, "max_bins must be"),
        (lambda table: fe.BinnedTable(X, Y[1:]), ValueError, "inconsistent numbers"),
    ],
)
def test_what_the_bins_cannot_answer_is_refused(table, attempt, error, message):
    with pytest.raises(error, match=message):
        attempt(table)


@pytest.mark.parametrize(
    "model", [MODEL, fe.RandomForestRegressor(3, random_state=0)], ids=["boosting", "forest"]
)
def test_repeated_rows_are_encoded_from_the_other_folds_as_in_memory(model):
    rng = np.random.default_rng(0)
    shop = rng.integers(400, size=len(X))
    frame, y = X[["flag"]].assign(shop=shop.astype(str)), shop % 7 + rng.normal(size=len(X))
    rows = rng.permutation(np.tile(np.arange(len(X)), 2))
    found = clone(model).fit(fe.BinnedTable(frame, y)[rows])
    assert_same_model(found, clone(model).fit(frame.iloc[rows], y[rows]))


@pytest.mark.parametrize("rows", [slice(None, None, -1), slice(2000, None), [7, 7, 3]])
def test_some_rows_have_the_partial_dependence_of_their_values(table, rows):
    model, options = clone(MODEL).fit(table), {"grids": {"sorted": [-1, 1]}, "individual": True}
    found, expected = (
        partial_dependence(model, each, ["sorted", "colour"], **options)
        for each in (table[rows], X.iloc[rows])
    )
    np.testing.assert_array_equal(found.individual, expected.individual)


def test_a_checkpoint_is_refused_for_a_table_with_other_edges(tmp_path):
    weights = np.arange(len(X)) % 3
    model, table = clone(MODEL).set_params(checkpoint=tmp_path / "fit.ckpt"), fe.BinnedTable(X, Y, weights)
    clone(model).set_params(callbacks=[lambda stage: True]).fit(table)
    with pytest.raises(ValueError, match="another table X"):
        model.fit(fe.BinnedTable(X, Y), sample_weight=weights)
    assert_same_model(model.fit(fe.BinnedTable(X, Y, weights)), clone(MODEL).fit(X, Y, weights))
