"""Reading and checking the table, targets and weights of a fit, whether or not the table is in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from fastensemble.data.device import to_host
from fastensemble.data.large import Contents, LargeTable, Reading
from fastensemble.data.outputs import Outputs, has_several_columns
from fastensemble.data.schema import read_training_table
from fastensemble.data.table import Table
from fastensemble.data.targets import class_factors, read_labels, read_numbers, read_weights
from fastensemble.data.training import Examples, TargetForm, TrainingSet


@dataclass(frozen=True)
class TargetRules:
    """What an estimator takes as `y`.

    may_be_narrow : classes may be numbered in fewer than 32 bits, to save memory and time.
    earlier       : the form that a warm start keeps.
    """

    are_labels: bool
    may_be_several: bool
    may_be_narrow: bool
    class_weight: Any
    earlier: TargetForm | None

    def read(self, y: Any, n_rows: int, n_threads: int) -> tuple[TargetForm, NDArray[Any]]:
        if self.earlier is not None:
            return self.earlier, self.earlier.read(y, n_rows)
        if self.may_be_several and has_several_columns(y):
            outputs, target = Outputs.learn(y, n_rows, self.are_labels)
            return TargetForm(outputs=outputs), target
        if self.are_labels:
            classes, codes = read_labels(y, n_rows, n_threads, self.may_be_narrow)
            return TargetForm(classes), codes
        return TargetForm(), read_numbers(to_host(y, n_threads), n_rows)


def read_training_set(
    X: Any, y: Any, reading: Reading, rules: TargetRules, place: Callable[[Table, int], Table]
) -> TrainingSet:
    """`place` moves the table to where it is trained on. The seed is left at 0."""
    n_threads, factors = reading.n_threads, None
    schema, table, y, sample_weight = read_arguments(X, y, reading)
    (classes, outputs), target = rules.read(y, table.n_rows, n_threads)
    if outputs is not None and rules.class_weight is not None:
        raise ValueError("class_weight needs one column of labels. With several, use sample_weight.")
    weights = read_weights(to_host(sample_weight, n_threads), table.n_rows)
    if classes is not None and rules.class_weight is not None:
        factors = class_factors(rules.class_weight, classes, target, weights)
    examples = Examples.weighted(place(table, n_threads), target, weights, factors)
    return TrainingSet(schema, examples, examples.present(), classes, factors, 0, outputs)


def read_arguments(X: Any, y: Any, reading: Reading) -> Contents:
    """A large table may bring targets and weights of its own."""
    if isinstance(X, LargeTable):
        return X._contents(reading).with_arguments(y, reading.sample_weight)
    if reading.schema is None:
        schema, table = read_training_table(X, reading.categorical_features, reading.n_threads)
    else:
        schema = reading.schema.extended(X, reading.estimator_name) if reading.trains else reading.schema
        table = schema.read(X, reading.estimator_name)
    return Contents(schema, table, y, reading.sample_weight)
