"""What estimators ask of a back end."""

from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from fastensemble.backends.boosting_task import Booster, BoostingTask
from fastensemble.backends.forest_task import ForestTask, TreeOrder
from fastensemble.data.features import Features
from fastensemble.data.table import Table
from fastensemble.model.trees import Trees


class Backend(Protocol):
    def place(self, table: Table, n_threads: int) -> Table:
        """The training table, with its matrix where this back end reads it fastest."""

    def bin_tables(self, features: Features, tables: Sequence[Table], n_threads: int) -> Any: ...

    def booster(self, bins: Any, task: BoostingTask, n_threads: int) -> AbstractContextManager[Booster]: ...

    def grow_forest(
        self, bins: Any, task: ForestTask, orders: Sequence[TreeOrder], n_threads: int
    ) -> Generator[Trees, None, None]: ...


class Placed:
    """A source of batches that lie where only its own back end can train on them."""

    backend: Backend
