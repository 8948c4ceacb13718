"""Training from Parquet, and from a table that is binned already."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastensemble

from . import datasets
from .cases import FEWEST_ROWS, SCALE, THREADS, Case
from .measuring import Fitting, peak_bytes, unit

COLUMNS, FILE_ROWS = 28, 1_000_000


def parts(n_rows, target=datasets.two_classes):
    """(X, y) for each file: one table, each time shuffled, with 1% of noise and with labels drawn anew."""
    rng = np.random.default_rng(0)
    table, signals = datasets.dense_table(rng, min(n_rows, FILE_ROWS), COLUMNS)
    noise = np.float32(0.01) * (table != np.rint(table)).any(axis=0)  # counts stay whole
    for first in range(0, n_rows, FILE_ROWS):
        rows = rng.permutation(len(table))[: n_rows - first]
        X = table[rows]
        X *= 1 + noise * rng.random(X.shape, np.float32)
        yield X, target(rng, signals[rows])


def write_files(folder, n_rows, target=datasets.two_classes):
    """With PyArrow's default settings."""
    for index, (X, y) in enumerate(parts(n_rows, target)):
        columns = {f"x{position}": column for position, column in enumerate(X.T)}
        pq.write_table(pa.table(columns | {"y": y}), Path(folder, f"part-{index:04}.parquet"))


class Parquet(Fitting):
    def setup(self):
        n_rows = max(int(400_000 * SCALE), FEWEST_ROWS)
        self.folder = tempfile.TemporaryDirectory()
        write_files(self.folder.name, n_rows)
        self.batches = fastensemble.Batches(self.folder.name, target="y")
        self.table = fastensemble.BinnedTable(self.batches, n_jobs=THREADS)
        self.model = Case(n_rows, COLUMNS).model(n_estimators=20).fit(self.table)

    def teardown(self):
        self.folder.cleanup()

    def time_bin(self):
        fastensemble.BinnedTable(self.batches, n_jobs=THREADS)

    def time_fit(self):
        self.model.fit(self.batches)

    def time_fit_binned(self):
        self.model.fit(self.table)

    def time_predict(self):
        self.model.predict(self.batches)

    @unit("bytes")
    def track_fit_bytes(self):
        return peak_bytes(self.model.fit, self.batches)
