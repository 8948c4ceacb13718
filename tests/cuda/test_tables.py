import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fastensemble import GradientBoostingClassifier, GradientBoostingRegressor
from fastensemble.backends import backend_for
from fastensemble.data.edges import find_edges
from fastensemble.data.features import Features
from fastensemble.data.table import Table
from tests.cuda.parity import assert_same_model, fit_both, make_table

STUMPS = {"n_estimators": 2, "max_depth": 2}


def awkward_columns(n_rows, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    normal, uniform = rng.standard_normal(n_rows), rng.random(n_rows)
    columns = [
        normal,
        np.round(normal * 3),
        np.where(uniform < 0.6, 0, normal),
        np.where(uniform < 0.95, -0.0, normal),
        np.where(uniform < 0.3, np.nan, np.round(normal * 90)),
        np.where(np.arange(n_rows) >= n_rows - 3, normal, 0),
        rng.choice([-np.inf, -info.max, 0, info.max, np.inf], n_rows),
        rng.integers(-300, 300, n_rows) * float(info.smallest_subnormal),
        np.where(uniform < 0.5, np.nan, 1),
        np.full(n_rows, np.nan),
        np.ones(n_rows),
    ]
    return np.stack(columns, axis=1).astype(dtype)


@pytest.mark.parametrize(
    ("n_rows", "dtype", "max_bins"),
    [(1, "f4", 255), (3000, "f4", 255), (1500, "f8", 300), (3000, "f8", 2), (70_000, "f4", 15)],
)
def test_edges_and_bins_equal_the_hosts(cupy, monkeypatch, n_rows, dtype, max_bins):
    monkeypatch.setattr("fastensemble.data.edges.SHARED_BINS", 11 * 32)
    X = awkward_columns(n_rows, dtype)
    table, positions = Table(*X.shape, X), list(range(X.shape[1]))
    placed = backend_for("cuda").place(table, 1)
    assert placed.resident is not None
    expected, found = (find_edges(each, positions, max_bins, 5, 1) for each in (table, placed))
    for own, edges in zip(found, expected, strict=True):
        np.testing.assert_array_equal(own, edges, strict=True)

    no_levels = np.empty(0, np.uint8)
    features = Features.of(
        [(at, edges[:254], no_levels) for at, edges in enumerate(found) if edges is not None]
    )
    on_host, on_device = (backend_for(name).bin_tables(features, [table], 1) for name in ("cpu", "cuda"))
    bins = on_device.by_column.get()[: len(features), :n_rows]
    np.testing.assert_array_equal(bins, on_host.by_column[:, :n_rows])


LAYOUTS = {
    "by column": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[::-1, ::2],
    "float64": lambda X: X.astype(np.float64) + 1e9,
    "int16": lambda X: np.nan_to_num(X * 50).astype(np.int16),
    "huge integers": lambda X: np.nan_to_num(X * 50).astype(np.int64) + 2**60,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_host_arrays_of_any_layout_go_up_in_chunks(constant, layout):
    constant("memory.CHUNK_BYTES", 1000)
    constant("memory.DIRECT_BYTES", 1000)
    X, signal = make_table(500)
    fit_both(GradientBoostingRegressor(n_jobs=2, **STUMPS), LAYOUTS[layout](X), signal)


def test_a_matrix_too_large_to_keep_is_binned_in_chunks(constant):
    constant("bins.RESIDENT_SHARE", 0)
    constant("bins.HOST_CHUNK_CELLS", 700)
    fit_both(GradientBoostingRegressor(**STUMPS), *make_table(500))


def test_frames_with_categories_and_dates(cupy):
    X, signal = make_table(900)
    frame = pd.DataFrame(X).assign(
        shop=[f"shop {level}" for level in np.round(signal * 30 + X[:, 3] * 9)],
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(X[:, 3], "D"),
    )
    fitted = fit_both(GradientBoostingRegressor(**STUMPS), frame.rename(columns=str), signal)
    assert fitted.feature_importances_[5] > 0


@pytest.mark.parametrize("labels", [["a", "b"], [False, True], [3, 4]])
def test_arrow_labels_are_not_taken_for_device_arrays(labels):
    fitted = GradientBoostingClassifier(**STUMPS).fit(np.eye(2), pa.array(labels))
    assert fitted.classes_.tolist() == labels


class Foreign:
    """An array of some other library that speaks DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "options",
    [{"device": "cuda"}, {"device": "cpu"}, {"device": "cuda", "categorical_features": [1]}],
    ids=str,
)
def test_device_arrays_give_the_model_of_host_arrays(cupy, options):
    X, signal = make_table(500)
    given = X, signal > 0, np.random.default_rng(0).integers(3, size=len(X))
    expected = GradientBoostingClassifier(random_state=0, **STUMPS, **options | {"device": "cpu"}).fit(*given)
    fitted = GradientBoostingClassifier(random_state=0, **STUMPS, **options)
    assert_same_model(expected, fitted.fit(*(Foreign(cupy.asarray(values)) for values in given)))
    np.testing.assert_array_equal(fitted.classes_, [False, True], strict=True)


@pytest.mark.parametrize("labels", [[0, 1], [0, 256], [-1, 255], [2.0, 5.0]], ids=str)
def test_device_labels_keep_their_values_and_type(cupy, labels):
    fitted = GradientBoostingClassifier(**STUMPS).fit(np.eye(2), cupy.asarray(np.array(labels)))
    np.testing.assert_array_equal(fitted.classes_, np.array(labels), strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_device_arrays_of_any_layout(cupy, layout):
    X, signal = make_table(500)
    X = LAYOUTS[layout](X)
    on_device = cupy.asarray(np.ascontiguousarray(np.repeat(X, 2, axis=0)[::-1].T)).T[::-2]
    expected = GradientBoostingRegressor(random_state=0, **STUMPS).fit(X, signal)
    fitted = GradientBoostingRegressor(random_state=0, device="cuda", **STUMPS).fit(on_device, signal)
    assert_same_model(expected, fitted)
    np.testing.assert_array_equal(fitted.predict(on_device).get(), expected.predict(X))


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.zeros(3), np.zeros(3), "must be a 2D table"),
        (np.zeros((0, 3)), np.zeros(0), "0 sample"),
        (np.zeros((3, 3), complex), np.zeros(3), "Complex data"),
        (np.eye(3), np.zeros(4), "inconsistent numbers of samples"),
        (np.eye(3), np.array([0, np.nan, 1]), "the first is row 1"),
    ],
)
def test_bad_device_arrays_are_refused_like_host_arrays(cupy, X, y, message):
    for kind in (GradientBoostingRegressor, GradientBoostingClassifier):
        with pytest.raises(ValueError, match=message):
            kind(device="cuda").fit(cupy.asarray(X), cupy.asarray(y))
