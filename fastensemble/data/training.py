"""From the table, targets and weights that `fit` gets to the rows that a model is trained on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.categories import Responses
from fastensemble.data.device import to_host
from fastensemble.data.features import Features, TrainingView, learn_features
from fastensemble.data.large import Contents, LargeTable, Reading
from fastensemble.data.outputs import Outputs, has_several_columns
from fastensemble.data.schema import Schema, read_training_table
from fastensemble.data.table import Table
from fastensemble.data.targets import class_factors, encode_labels, read_labels, read_numbers, read_weights


class TargetForm(NamedTuple):
    """One column of labels has `classes`, several columns have `outputs`, and one of numbers has neither."""

    classes: NDArray[Any] | None = None
    outputs: Outputs | None = None

    @property
    def names(self) -> Sequence[Any]:
        """Of the classes or the outputs, if they have any."""
        if self.outputs is not None:
            return self.outputs.labels or ()
        return () if self.classes is None else self.classes.tolist()

    def read(self, y: Any, n_rows: int) -> NDArray[Any]:
        if self.outputs is not None:
            return self.outputs.read(y, n_rows)
        return read_numbers(y, n_rows) if self.classes is None else encode_labels(y, self.classes, n_rows)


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


@dataclass(frozen=True)
class Examples:
    """Rows with their targets: numbers, positions among the classes, or (rows, outputs) as `Outputs` reads.

    `weights` are the user's times the class weights; `user_weights` lack the latter. Either may be None.
    """

    table: Table
    target: NDArray[Any]
    weights: NDArray[np.float64] | None
    user_weights: NDArray[np.float64] | None

    @classmethod
    def weighted(
        cls,
        table: Table,
        target: NDArray[Any],
        weights: NDArray[np.float64] | None,
        class_factors: NDArray[np.float64] | None,
    ) -> Self:
        if class_factors is None:
            return cls(table, target, weights, weights)
        return cls(table, target, class_factors[target] * (1.0 if weights is None else weights), weights)

    def __len__(self) -> int:
        return self.table.n_rows

    def take(self, rows: NDArray[np.intp]) -> Self:
        return replace(
            self,
            table=self.table.take(rows),
            target=self.target[rows],
            weights=None if self.weights is None else self.weights[rows],
            user_weights=None if self.user_weights is None else self.user_weights[rows],
        )

    def present(self) -> Self:
        """Without the rows of weight zero, which count for nothing."""
        return self if self.weights is None or self.weights.all() else self.take(np.flatnonzero(self.weights))


@dataclass(frozen=True)
class TrainingSet:
    """`examples` are the rows of positive weight among those that were `given`."""

    schema: Schema
    given: Examples
    examples: Examples
    classes: NDArray[Any] | None
    class_factors: NDArray[np.float64] | None
    seed: int
    outputs: Outputs | None = None  # if there are several
    monotone: NDArray[np.int8] | None = None

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def n_outputs(self) -> int:
        return 1 if self.outputs is None else self.outputs.count

    @property
    def label_pairs(self) -> list[NDArray[Any]] | None:
        return None if self.outputs is None else self.outputs.label_pairs

    @property
    def target_form(self) -> TargetForm:
        return TargetForm(self.classes, self.outputs)

    def learn_features(
        self,
        max_bins: int,
        n_threads: int,
        is_held_out: NDArray[np.bool_] | None = None,
        in_sample: bool = False,
    ) -> tuple[Features, TrainingView]:
        """Nothing is learned from the targets of the rows that are held out.

        `in_sample` ranks levels by the targets of all the rows, so training rows are binned like new ones.
        """
        examples = self.examples
        if examples.weights is None:
            weights = np.broadcast_to(1.0, len(examples))
        else:
            weights = examples.weights / examples.weights.max()
        if is_held_out is not None and self.schema.level_counts:
            weights = weights * ~is_held_out
        responses = Responses(examples.target, self.n_classes, weights, self.seed, in_sample)
        return learn_features(self.schema, examples.table, responses, max_bins, n_threads)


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
