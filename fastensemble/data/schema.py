"""What the columns of the training table were, and how to read later tables in the same way."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_series

from fastensemble.data.column import NOTHING, factorized
from fastensemble.data.encoding import PLAIN, Encoding, Levels, learn_encoding
from fastensemble.data.large import LargeTable, Reading
from fastensemble.data.matrices import KERNEL_DTYPES, empty_columns, huge_integer_columns
from fastensemble.data.sources import Label, Source, open_table
from fastensemble.data.table import RoundedIntegers, Table
from fastensemble.parameters import MOST_LISTED, is_integer, is_listing, listed
from fastensemble.threads import map_in_threads, threads_for

_EMPTY = Encoding(NOTHING)


@dataclass(frozen=True, eq=False)
class Schema:
    """The fields are plain data, so that a schema can be saved without pickle.

    labels  : the column labels of the training frame, or None after training on an array.
    encoded : (position, kind, origin, levels) for each column that does not hold plain numbers.
    empty   : the other columns that held only missing values, and so accept anything.
    """

    n_columns: int
    labels: tuple[Label, ...] | None = None
    encoded: tuple[tuple[int, str, int, Levels | None], ...] = ()
    empty: tuple[int, ...] = ()

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        """The labels if they are all strings, which is when scikit-learn calls them feature names."""
        names = tuple(label for label in self.labels or () if isinstance(label, str))
        return names if len(names) == self.n_columns else None

    @property
    def is_plain(self) -> bool:
        """Whether a numeric array needs no conversion at all."""
        return not self.encoded

    @property
    def level_counts(self) -> dict[int, int]:
        """The number of levels of each categorical column, by position."""
        return {position: len(levels) for position, _, _, levels in self.encoded if levels is not None}

    def encoding(self, position: int) -> Encoding:
        return self._encodings.get(position, PLAIN)

    def levels(self, position: int) -> Levels:
        """The values of a categorical column: code 1 stands for the first."""
        levels = self.encoding(position).levels
        if levels is None:
            raise ValueError(f"{subject_of(self.labels, position)} is not categorical, so it has no levels.")
        return levels

    def read(self, X: Any, estimator_name: str) -> Table:
        """Read a table to predict or validate on."""
        if self.is_plain and _is_kernel_ready(X, self.n_columns):
            return Table(len(X), self.n_columns, X)
        if isinstance(X, LargeTable):
            return X._contents(Reading(estimator_name, self, own_targets="ignored")).table
        source = self.aligned(open_table(X), estimator_name)
        columns = {}
        rounded: tuple[RoundedIntegers, ...] = ()
        for position in sorted({*source.loose, *(entry[0] for entry in self.encoded)}):
            subject = subject_of(self.labels, position)
            encoding, column = self.encoding(position), source.read(position, subject)
            columns[position] = encoding.encode(column, subject)
            if encoding.origin:
                rounded += encoding.rounded_integers(column, position, subject)
        return Table(source.n_rows, self.n_columns, source.matrix, columns, rounded=rounded)

    def extended(self, X: Any, estimator_name: str = "the model") -> "Schema":
        """The schema for more training on `X`: new levels follow the old ones, whose codes stay valid.

        A column that has been empty so far takes on whatever it holds now.
        """
        source = self.aligned(open_table(X), estimator_name)
        encodings = {}
        for position, encoding in self._encodings.items():
            subject = subject_of(self.labels, position)
            encodings[position] = encoding.extended(source.read(position, subject), subject)
        return schema_of(self.n_columns, self.labels, encodings)

    def aligned(self, source: Source, estimator_name: str) -> Source:
        """With the training columns, in their order."""
        positions = self.positions_in(source, estimator_name, source.row_names)
        return source if positions is None else source.select(positions)

    def equals(self, other: "Schema") -> bool:
        def comparable(schema: Schema) -> Any:
            encoded = [(*entry[:3], None if entry[3] is None else list(entry[3])) for entry in schema.encoded]
            return schema.n_columns, schema.labels, schema.empty, encoded

        return self is other or comparable(self) == comparable(other)

    def positions_in(
        self, given: "Schema | Source", estimator_name: str, row_names: tuple[str, ...] = ()
    ) -> list[int] | None:
        """Where the training columns are: by label if both sides have labels. None if they are in place.

        `row_names` count only if one is out of place: `itertuples` renames columns that are no identifiers.
        """
        if any(self._positions.get(name, at) != at for at, name in enumerate(row_names)):
            given = Schema(len(row_names), row_names)
        if self.labels is None or given.labels is None:
            if given.n_columns != self.n_columns:
                raise ValueError(
                    f"X has {given.n_columns} features, but {estimator_name} is expecting "
                    f"{self.n_columns} features as input."
                )
            return None
        if given.labels == self.labels:
            return None
        require_distinct(given.labels)
        positions = {label: position for position, label in enumerate(given.labels)}
        if absent := [label for label in self.labels if label not in positions]:
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                "Feature names seen at fit time, yet now missing:\n"
                + "".join(f"- {label}\n" for label in absent[:MOST_LISTED])
                + f"Give {estimator_name} a table that has every training column; this one lacks "
                f"{len(absent)} and has {listed(given.labels)}."
            )
        return [positions[label] for label in self.labels]

    def position_of(self, parameter: str, key: Any) -> int:
        """Of the column that a parameter gives by its name or its position."""
        named = self._positions.get(key) if isinstance(key, str | tuple) or is_integer(key) else None
        is_position = is_integer(key) and 0 <= key < self.n_columns
        if named is not None and is_position and named != key:
            raise ValueError(
                f"In {parameter}, {key!r} is both the name of one column and the position of another. "
                "Give the columns of X names that are strings."
            )
        if named is None and not is_position:
            known = f"Its columns are {listed(self.labels, like=key)}" if self.labels else "It has no names"
            raise ValueError(
                f"{parameter} names the column {key!r}, which X does not have. {known}, "
                f"and its positions run from 0 to {self.n_columns - 1}."
            )
        return int(key) if named is None else named

    def by_column(self, parameter: str, values: Any) -> list[tuple[int, Any]]:
        """(position, value), from a dict or a pandas series by column, or a list with one for each."""
        needs_matching = is_pandas_series(values) and self.labels not in (None, tuple(values.index))
        if isinstance(values, Mapping) or needs_matching:
            pairs = [(self.position_of(parameter, key), value) for key, value in values.items()]
            if len(dict(pairs)) < len(pairs):
                raise ValueError(f"{parameter} names a column twice. Give each column one value.")
            return pairs
        if not is_listing(values) or isinstance(values, Set):
            raise ValueError(
                f"{parameter} must be a dict by column, or a list with a value for each of the "
                f"{self.n_columns} columns. Got {values!r:.200} instead."
            )
        if len(values) != self.n_columns:
            raise ValueError(
                f"{parameter} must have a value for each of the {self.n_columns} columns, but has length "
                f"{len(values)}."
            )
        return list(enumerate(values))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _positions(self) -> dict[Label, int]:
        return {label: position for position, label in enumerate(self.labels or ())}

    @cached_property
    def _encodings(self) -> dict[int, Encoding]:
        encoded = {
            position: Encoding(kind, origin, levels) for position, kind, origin, levels in self.encoded
        }
        return dict.fromkeys(self.empty, _EMPTY) | encoded


def read_training_table(
    X: Any, categorical_features: Any = "from_dtype", n_threads: int = 1
) -> tuple[Schema, Table]:
    """Learn the schema of `X` and read it.

    Text, category and enum columns are always categorical. `categorical_features` may add others,
    as a list of names, a list of positions or a boolean mask.
    """
    source = open_table(X)
    require_distinct(source.labels)
    requested = requested_positions(categorical_features, Schema(source.n_columns, source.labels))
    positions = {*source.loose, *requested}
    encodings = {}
    if source.matrix is not None:
        positions.update(huge_integer_columns(source.matrix))
        encodings = dict.fromkeys(empty_columns(source.matrix), _EMPTY)

    def read(position: int) -> tuple[Encoding, Any]:
        subject = subject_of(source.labels, position)
        column = source.read(position, subject)
        if position in requested:
            column = factorized(column)
        encoding = learn_encoding(column, is_categorical=position in requested)
        return encoding, encoding.encode(column, subject)

    columns, ordered = {}, sorted(positions)
    results = map_in_threads(read, ordered, threads_for(source.n_rows, n_threads))
    for position, (encoding, values) in zip(ordered, results, strict=True):
        encodings[position], columns[position] = encoding, values
    schema = schema_of(source.n_columns, source.labels, encodings)
    return schema, Table(source.n_rows, source.n_columns, source.matrix, columns)


def schema_of(n_columns: int, labels: tuple[Label, ...] | None, encodings: dict[int, Encoding]) -> Schema:
    encoded, empty = [], []
    for position, encoding in sorted(encodings.items()):
        if encoding.kind == NOTHING and encoding.levels is None:
            empty.append(position)
        elif encoding is not PLAIN:
            encoded.append((position, encoding.kind, encoding.origin, encoding.levels))
    return Schema(n_columns, labels, tuple(encoded), tuple(empty))


def _is_kernel_ready(X: Any, n_columns: int) -> bool:
    has_shape = type(X) is np.ndarray and X.shape[1:] == (n_columns,) and len(X) > 0
    return has_shape and X.dtype in KERNEL_DTYPES and X.flags.aligned


def requested_positions(categorical_features: Any, layout: Schema) -> set[int]:
    """The columns that `categorical_features` chooses."""
    name, request = "categorical_features", categorical_features
    if request is None or (isinstance(request, str) and request == "from_dtype"):
        return set()
    if is_listing(request):
        entries = list(request)
        if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
            return {position for position, is_chosen in layout.by_column(name, request) if is_chosen}
        if all(isinstance(entry, str) for entry in entries) or all(map(is_integer, entries)):
            return {layout.position_of(name, entry) for entry in entries}
    raise ValueError(
        "categorical_features must be 'from_dtype', None, a list of column names, a list of column "
        f"positions or a boolean mask, but is {request!r:.200}."
    )


def require_distinct(labels: Sequence[Label] | None, name: str = "X") -> None:
    if labels is not None and len(set(labels)) < len(labels):
        repeated = [label for label, count in Counter(labels).items() if count > 1]
        raise ValueError(
            f"{name} has duplicate column names: {listed(repeated)}. Give each column its own name."
        )


def subject_of(labels: tuple[Label, ...] | None, position: int) -> str:
    """The words for a column at the start of an error."""
    return f"Column {position if labels is None else labels[position]!r}"
