"""The back end as the leading worker's `fit` sees it."""

from collections.abc import Sequence

from fastensemble.backends.dask.bins import ClusterBins
from fastensemble.backends.dask.booster import booster
from fastensemble.backends.dask.crew import Crew
from fastensemble.backends.dask.forest import grow_forest
from fastensemble.data.features import Features
from fastensemble.data.table import Table


class ClusterBackend:
    booster, grow_forest = staticmethod(booster), staticmethod(grow_forest)

    def __init__(self, crew: Crew) -> None:
        self.crew = crew

    def place(self, table: Table, n_threads: int) -> Table:
        return table

    def bin_tables(self, features: Features, tables: Sequence[Table], n_threads: int) -> ClusterBins:
        return ClusterBins(self.crew, features, tables)
