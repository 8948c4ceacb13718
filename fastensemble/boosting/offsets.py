"""Offsets: a known part of each row's raw score, which the trees add to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.device import import_cupy, is_on_device, to_host
from fastensemble.data.outputs import has_several_columns
from fastensemble.data.sources import as_array, open_frame
from fastensemble.data.targets import numbers_of, read_vector, refuse_rows, require_rows
from fastensemble_kernels.cpu import links

Floats = NDArray[np.float64]
LARGEST_LOGARITHM = 80.0  # whose exponential float32 holds


def read_offset(offset: Any, n_rows: int, n_outputs: int, link: int, names: Sequence[Any] = ()) -> Floats:
    """(rows, outputs), or (rows, 1) if all the outputs share it.

    A frame whose columns are the outputs' `names` is matched by them.
    """
    offset = to_host(offset)
    if isinstance(offset, np.ndarray) and offset.ndim == 0:
        offset = np.nan if np.ma.is_masked(offset) else offset[()]
    if np.isscalar(offset) and not isinstance(offset, str):
        return np.broadcast_to(numbers_of(read_vector([offset], "offset", 1), "offset"), (n_rows, 1))
    if frame := open_frame(offset):
        require_rows(frame.n_rows, "offset", n_rows)
        labels = list(map(str, frame.labels or ()))  # Arrow and polars name their columns by strings only
        is_named = sorted(labels) == sorted(map(str, names))
        positions = [labels.index(str(name)) for name in names] if is_named else range(frame.n_columns)
        columns = [frame.read(position, "offset") for position in positions]
    else:
        is_matrix = has_several_columns(offset) or len(getattr(offset, "shape", ())) == 2
        vectors = as_array(offset, "offset").T if is_matrix else [offset]
        columns = [read_vector(vector, "offset", n_rows) for vector in vectors]
    n_outputs = 1 if link == links.SORTED else n_outputs  # quantiles move together
    if len(columns) != n_outputs and (len(columns) > 1 or link == links.SOFTMAX):
        raise ValueError(
            f"offset has {len(columns)} column(s), but the model needs {n_outputs}: one for each raw score."
        )
    return np.column_stack([numbers_of(column, "offset") for column in columns])


def check_size(offset: Floats, link: int) -> None:
    if link not in (links.IDENTITY, links.SORTED):
        refuse_rows(
            np.abs(offset) > LARGEST_LOGARITHM,
            offset,
            "offset is added before the link, so an exposure must be given as its logarithm. It exceeds "
            f"{LARGEST_LOGARITHM:g} in magnitude",
        )


def linked(raw: Any, offset: Floats | float, link: int) -> Any:
    """The predictions for raw scores (rows, outputs), on the device that those are on."""
    totals = np.ascontiguousarray(to_host(raw) + offset)
    n_rows, n_outputs = totals.shape
    out = np.empty((n_rows, n_outputs + (link in links.TWO_COLUMN_LINKS)))
    links.link_rows(link, totals, n_outputs, 1, n_rows, n_outputs, 1.0, out, out.shape[1])
    return import_cupy("An array on a GPU").asarray(out) if is_on_device(raw) else out


def residuals(y: Floats, offset: Floats | None) -> Floats:
    return y if offset is None else y - (offset if y.ndim == 2 else offset[:, 0])
