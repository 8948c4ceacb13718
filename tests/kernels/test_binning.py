import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from fastensemble.data.bins import bin_tables
from fastensemble.data.edges import edges_for
from fastensemble.data.features import Features
from fastensemble.data.table import Table
from tests.kernels.boosters import features_for
from tests.oracle.bins import bin_table, bins_of
from tests.oracle.tables import coarse_table

pytestmark = pytest.mark.usefixtures("guarded")
LARGEST = np.finfo(float).max
AWKWARD = np.array([-np.inf, -LARGEST, -1e39, -1e-50, 0, 5e-324, 1e-50, 0.1, 1e39, LARGEST, np.inf])


def spelled_out(bins):
    """(rows, features), from the dense columns and the sparse entries."""
    out = np.empty((bins.n_rows, bins.n_features), int)
    for slot, feature in enumerate(bins.feature_at):
        if slot < bins.n_dense:
            out[:, feature] = bins.by_column[slot, : bins.n_rows]
            np.testing.assert_array_equal(bins.by_row[slot // 28, : bins.n_rows, slot % 28], out[:, feature])
        else:
            entries = slice(*bins.entry_start[slot - bins.n_dense :][:2])
            out[:, feature] = bins.zero_bin[feature]
            out[bins.entry_row[entries], feature] = bins.entry_bin[entries]
    return out


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_edges", [0, 1, 10, 15, 16, 17, 239, 240, 254])
def test_values_on_and_beside_an_edge_get_the_right_bin(n_edges, dtype):
    edges = np.sort(np.append(AWKWARD[:-1], np.random.default_rng(0).normal(size=254))[:n_edges])
    with np.errstate(over="ignore"):
        on = np.append(edges, [*AWKWARD, np.nan, -0.0]).astype(dtype)
        X = np.concatenate([on, np.nextafter(on, dtype(np.inf)), np.nextafter(on, dtype(-np.inf))])[:, None]
    bins = bin_tables(Features.of([(0, edges, np.empty(0, np.uint8))]), [Table(*X.shape, X)], 1)
    np.testing.assert_array_equal(spelled_out(bins)[:, 0], bins_of(X[:, 0], edges))


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("shape", [(1, 1), (127, 28), (129, 29), (257, 57), (9000, 40)])
def test_tables_end_to_end_are_binned_by_column_and_by_row(shape, layout):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, *shape, 200, missing=0.1, zeros=rng.choice([0, 0.95], shape[1]))
    features, rows = features_for(X), rng.permutation(len(X))[:50]
    table = Table(*shape, layout(X))
    bins = bin_tables(features, [table, table.take(rows), Table(*shape, X[::-1])], 3)
    np.testing.assert_array_equal(spelled_out(bins), bin_table(np.vstack([X, X[rows], X[::-1]]), features))


@settings(max_examples=100)
@given(
    st.dictionaries(
        st.floats(allow_nan=False) | st.sampled_from(AWKWARD),
        st.sampled_from([1, 1, 3, 50, 10**6]),
        min_size=1,
    ),
    st.integers(2, 12),
)
def test_edges_leave_no_bin_empty_and_part_all_values_that_have_room(counted, max_bins):
    values, counts = map(np.array, zip(*sorted(counted.items()), strict=True))
    edges = edges_for(values, counts, max_bins)
    assert set(bins_of(values, edges)) == set(range(1, len(edges) + 2))
    assert min(len(values), 2) <= len(edges) + 1 <= max_bins
    if len(values) <= max_bins:
        assert len(edges) + 1 == len(values)


@pytest.mark.parametrize("max_bins", [2, 16, 255, 1000])
def test_bins_hold_about_equal_counts(max_bins):
    values = np.arange(10_007.0)
    sizes = np.bincount(bins_of(values, edges_for(values, np.ones(len(values)), max_bins)))[1:]
    assert len(sizes) == max_bins
    assert np.ptp(sizes) <= 1


@pytest.mark.parametrize("heavy", [0, 500, 999])
def test_a_heavy_value_gets_one_bin_and_the_rest_share_the_others(heavy):
    values = np.arange(1000.0)
    bins = bins_of(values, edges_for(values, np.where(values == heavy, 10**6, 1), 21))
    assert np.count_nonzero(bins == bins[heavy]) == 1
    assert np.bincount(bins).max() <= 60
