"""The table, targets and weights that a method was given, whether or not the table is in memory."""

from typing import Any

from fastensemble.data.large import Contents, LargeTable, Reading
from fastensemble.data.schema import read_training_table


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
