"""The members' predictions for rows that they were not fitted on, and the scores that those give."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
import sklearn
from numpy.typing import NDArray

from fastensemble.meta.user_data import UserData

Rows = NDArray[np.intp]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class HeldOut:
    """By member: its outputs for `rows`, and where they come from."""

    rows: Rows
    outputs: list[Floats]
    sources: list[str]

    @classmethod
    def of(cls, outputs: list[Floats], sources: list[str]) -> Self:
        """Keeps the rows for which no member's outputs are NaN."""
        rows = np.flatnonzero(~np.isnan(np.hstack(outputs)).any(axis=1))
        return cls(rows, [each[rows] for each in outputs], sources)

    def scores(self, names: list[str], data: UserData) -> dict[str, Any]:
        """A table with a row for each member, as a dict of columns."""
        examples, table = data.given.take(self.rows), {"member": names, "source": self.sources}
        if data.classes is None:
            metrics = {"r2": sklearn.metrics.r2_score, "rmse": sklearn.metrics.root_mean_squared_error}
            predictions: list[NDArray[Any]] = [each[:, 0] for each in self.outputs]
        else:
            metrics = {"accuracy": sklearn.metrics.accuracy_score}
            predictions = [each.argmax(axis=1) for each in self.outputs]
        return table | {
            name: np.array(
                [metric(examples.target, each, sample_weight=examples.weights) for each in predictions]
            )
            for name, metric in metrics.items()
        }


def out_of_fold_outputs(parts: Iterable[tuple[Rows, Floats]], n_rows: int) -> Floats:
    """By row: the mean of its outputs, or NaN if no split tests it."""
    rows, outputs = map(np.concatenate, zip(*parts, strict=True))
    if not np.isfinite(outputs).all():
        raise ValueError(
            "A member predicted NaN or infinity for rows that it was not fitted on. Check it alone."
        )
    sums, counts = np.zeros((n_rows, outputs.shape[1])), np.bincount(rows, minlength=n_rows)
    np.add.at(sums, rows, outputs)
    return sums / np.where(counts > 0, counts, np.nan)[:, None]


def out_of_bag_outputs(member: Any, data: UserData) -> Floats:
    """By row, with NaN for those that are absent or that every bag drew."""
    present = data.present
    out = np.full((len(data.given), 1 if data.classes is None else len(data.classes)), np.nan)
    if data.classes is None:
        out[present, 0] = member.oob_prediction_
    else:
        out[present] = 0
        out[np.ix_(present, np.unique(data.given.target[present]))] = member.oob_decision_function_
    if bags := getattr(member, "estimators_samples_", None):  # scikit-learn gives those rows 0, not NaN
        out[present[reduce(np.intersect1d, bags)]] = np.nan
    return out
