"""What estimators ask of a table that is not held whole in memory."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn

from fastensemble.data.table import Table

if TYPE_CHECKING:
    from fastensemble.data.schema import Schema


@dataclass(frozen=True)
class Reading:
    """Without a `schema`, one is learned. With one, it gets the table's new levels if `trains` is set.

    `sample_weight` is the argument of `fit`, which takes the place of the table's own weights.
    `own_targets` tells if the table must bring targets, or may, or if they and its weights go unread.
    """

    estimator_name: str
    schema: "Schema | None" = None
    trains: bool = False
    categorical_features: Any = None
    sample_weight: Any = None
    n_threads: int = 1
    own_targets: Literal["needed", "optional", "ignored"] = "optional"


class Contents(NamedTuple):
    """`y` and `weights` are as a user would pass them, or None."""

    schema: "Schema"
    table: Table
    y: Any
    weights: Any

    def with_arguments(self, y: Any, weights: Any) -> "Contents":
        return self._replace(
            y=self.y if y is None else y, weights=self.weights if weights is None else weights
        )


class LargeTable(ABC):
    @abstractmethod
    def _contents(self, reading: Reading) -> Contents: ...

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"A {type(self).__name__} object does not hold the table's values, which are needed here. It "
            "serves fastensemble's boosting, forests and trees, and bagging and AdaBoost of those trees. "
            "Pass an array or a data frame instead."
        )
