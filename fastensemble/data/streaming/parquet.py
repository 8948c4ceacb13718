"""Parquet files as batches. Each is read as it is, so that a column it lacks is not filled with nulls."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from pathlib import Path
from typing import Any

from fastensemble.data.sources import index_columns
from fastensemble.data.streaming.batches import Name, naming, require_columns

try:
    import pyarrow as pa
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq
except ImportError as error:
    raise ImportError("Reading Parquet needs PyArrow. Run pip install 'fastensemble[parquet]'.") from error

BATCH_CELLS, FEWEST_ROWS, MOST_ROWS = 2**22, 2**12, 2**18
BUFFER_BYTES = 2**16  # for each column; without one, a whole row group is read at once


def parquet_batches(source: Any, columns: list[Name] | None, others: list[Name]) -> Iterator[tuple[str, Any]]:
    """Each batch with its name: `columns` and `others`, or all but pandas' index if `columns` is None."""
    is_dataset = isinstance(source, ds.Dataset)
    for dataset in [source] if is_dataset else _datasets(source):
        fragments = _parquet_files(dataset)
        if fragments is None:
            yield from _scanned(dataset, columns, others)
        for fragment in fragments or ():
            yield from _file_batches(dataset, fragment, is_dataset, columns, others)
    pa.default_memory_pool().release_unused()  # hundreds of megabytes, which the fit can use


def _datasets(source: Any) -> Iterator[Any]:
    """As in pandas, the `key=value` folders within a lone path are columns, as are all those of a list."""
    is_list = isinstance(source, list | tuple)
    for path in map(os.fspath, source if is_list else [source]):
        if "://" not in path and not os.path.exists(path):
            raise FileNotFoundError(f"There is no Parquet file or folder {path!r}.")
        if broken := [str(link) for link in Path(path).rglob("[!._]*") if not link.exists()]:
            raise FileNotFoundError(f"{broken[0]!r} links to no file, so its rows would be left out.")
        has_keys = is_list or not os.path.isfile(path)
        keys = ds.HivePartitioning.discover(infer_dictionary=True) if has_keys else None
        with _reading(repr(path)):
            dataset = ds.dataset(path, partitioning=keys, partition_base_dir="/" if is_list else None)
        yield dataset


def _parquet_files(dataset: Any) -> list[Any] | None:
    """None for a dataset that only PyArrow's scanner can read."""
    if not isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat):
        return None
    try:
        return list(dataset.get_fragments())
    except ValueError:  # it has a filter
        return None


def _wanted(schema: Any, columns: list[Name] | None, others: list[Name]) -> list[Name]:
    index = index_columns(schema)
    features = [name for name in schema.names if name not in index] if columns is None else columns
    return list(dict.fromkeys([*features, *others]))


def _batch_rows(n_columns: int) -> int:
    return min(max(BATCH_CELLS // max(n_columns, 1), FEWEST_ROWS), MOST_ROWS)


def _scanned(dataset: Any, columns: list[Name] | None, others: list[Name]) -> Iterator[tuple[str, Any]]:
    name = "the dataset"
    with naming(name):
        wanted = _wanted(dataset.schema, columns, others)
        require_columns(wanted, dataset.schema.names)
    scanner = dataset.scanner(
        columns=wanted, batch_size=_batch_rows(len(wanted)), batch_readahead=1, fragment_readahead=1
    )
    with _reading(name):
        for index, (batch, fragment) in enumerate(scanner.scan_batches()):
            yield f"{getattr(fragment, 'path', name)} (batch {index} of the dataset)", batch


def _file_batches(
    dataset: Any, fragment: Any, has_types: bool, columns: list[Name] | None, others: list[Name]
) -> Iterator[tuple[str, Any]]:
    """`has_types`: the dataset's schema is the user's word, not merely that of its first file."""
    name, first_row = repr(fragment.path), 0
    with _reading(name), fragment.open() as opened:
        options = fragment.format.read_options
        file = pq.ParquetFile(
            opened,
            read_dictionary=list(options.dictionary_columns),
            buffer_size=BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        stored = file.schema_arrow
        in_path = ds.get_partition_keys(fragment.partition_expression)
        keys = [dataset.schema.field(key) for key in dataset.schema.names if key in in_path]
        own = pa.schema([*stored, *(key for key in keys if key.name not in stored.names)], stored.metadata)
        wanted = _wanted(dataset.schema if has_types else own, columns, others)
        with naming(name):
            require_columns(wanted, own.names)
        # A subset of a dataset's rows may be only some of a file's row groups.
        groups = [group.id for group in fragment.row_groups]
        in_file = [each for each in wanted if each in stored.names]
        for batch in file.iter_batches(_batch_rows(len(wanted)), groups, in_file):
            arrays = {}
            for each in wanted:
                if each in stored.names:
                    array = batch.column(each)
                else:
                    array = pa.repeat(pa.scalar(in_path[each], own.field(each).type), len(batch))
                arrays[each] = _cast(array, dataset.schema.field(each), name) if has_types else array
            yield f"{name} (from its row {first_row})" if first_row else name, pa.table(arrays)
            first_row += len(batch)


def _cast(array: Any, field: Any, name: str) -> Any:
    try:
        return array.cast(field.type)
    except pa.ArrowException as error:
        raise ValueError(
            f"In {name}: Column {field.name!r} holds {array.type}, which does not fit the dataset's "
            f"{field.type} ({error}). Give it one type throughout."
        ) from error


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """PyArrow reports a damaged file with several kinds of error, and often without its name."""
    try:
        yield
    except MemoryError:
        raise
    except (OSError, UnicodeDecodeError, JSONDecodeError, pa.ArrowException) as error:
        raise OSError(
            f"Cannot read {name}: {str(error).rstrip('.')}. Repair the file or leave it out."
        ) from error
