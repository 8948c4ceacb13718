"""Grouping features into the panels that are tallied together."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from fastensemble.data.features import starts_of
from fastensemble_kernels.cpu.boosting.state import LANES, Panels
from fastensemble_kernels.layout import MAX_BINS, PANEL_FEATURES, Bins

SPARSE_PANEL_CELLS = 32768  # their tallies fit the second-level cache


def plan_panels(bins: Bins, min_leaf_rows: int) -> Panels:
    """The last sparse features are left out if they have too few entries to fill a leaf."""
    n_dense = bins.n_dense
    n_features = n_dense + int(np.count_nonzero(bins.n_stored[n_dense:] >= min_leaf_rows))
    first_cell = starts_of(-(-bins.n_bins[bins.feature_at[:n_features]] // LANES) * LANES)
    sparse_panel = (first_cell[n_dense:-1] - first_cell[n_dense]) // SPARSE_PANEL_CELLS
    sparse_starts = n_dense + np.flatnonzero(np.diff(sparse_panel, prepend=-1))
    first_slot = np.concatenate([np.arange(0, n_dense, PANEL_FEATURES), sparse_starts, [n_features]])
    own_first_slot = np.repeat(first_slot[:-1], np.diff(first_slot))
    slots = np.arange(n_features)
    panels = Panels(
        count=len(first_slot) - 1,
        n_dense=-(-n_dense // PANEL_FEATURES),
        n_cells=first_cell[-1],
        first_slot=first_slot,
        first_cell=first_cell,
        tally_cell=np.where(
            slots < n_dense, (slots - own_first_slot) * MAX_BINS, first_cell[:-1] - first_cell[own_first_slot]
        ),
        max_cells=np.diff(first_cell[first_slot]).max(initial=0),
    )
    if n_dense < n_features:
        _list_entries_by_row(bins, panels)
    return panels


def _list_entries_by_row(bins: Bins, panels: Panels) -> None:
    bounds = panels.first_slot[panels.n_dense :] - bins.n_dense
    panels.first_entry = bins.entry_start[bounds]
    panels.row_start = np.empty((len(bounds) - 1, bins.n_rows + 1), np.int32)
    panels.entry_cell = np.empty(len(bins.entry_bin), np.uint16)
    for panel, (first, stop) in enumerate(pairwise(bounds)):
        starts = bins.entry_start[first : stop + 1]
        entries = slice(starts[0], starts[-1])
        first_cells = panels.tally_cell[bins.n_dense :][first:stop].astype(np.uint16)
        cells = np.repeat(first_cells, np.diff(starts)) + bins.entry_bin[entries]
        shape = bins.n_rows, stop - first
        by_row = sparse.csc_array((cells, bins.entry_row[entries], starts - starts[0]), shape=shape).tocsr()
        panels.row_start[panel], panels.entry_cell[entries] = by_row.indptr, by_row.data
