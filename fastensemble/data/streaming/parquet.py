"""Parquet files as batches. Each is read as it is, so that a column it lacks is not filled with nulls."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from json import JSONDecodeError
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

from fastensemble.data.schema import require_distinct
from fastensemble.data.sources import index_columns
from fastensemble.data.streaming.batches import Name, naming, require_columns

try:
    import pyarrow as pa
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq
    from pyarrow.fs import FileSystem
except ImportError as error:
    raise ImportError("Reading Parquet needs PyArrow. Run pip install 'fastensemble[parquet]'.") from error

BATCH_CELLS, FEWEST_ROWS, MOST_ROWS = 2**22, 2**12, 2**18
BUFFER_BYTES = 2**16  # for each column; without one, a whole row group is read at once
NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
SCANNER_COLUMNS = ("__filename", "__fragment_index", "__batch_index", "__last_in_fragment")


def parquet_batches(source: Any, columns: list[Name] | None, others: list[Name]) -> Iterator[tuple[str, Any]]:
    """Each batch with its name: `columns` and `others`, or all but pandas' index if `columns` is None."""
    if not isinstance(source, ds.Dataset):
        for fragment, keys, ambiguous in _files_with_keys(source):
            yield from _file_batches(fragment, keys, None, columns, others, ambiguous)
    elif (fragments := _parquet_files(source)) is None:
        yield from _scanned(source, columns, others)
    else:
        for fragment in fragments:
            found = ds.get_partition_keys(fragment.partition_expression)
            keys = {
                key.name: pa.scalar(found[key.name], key.type) for key in source.schema if key.name in found
            }
            yield from _file_batches(fragment, keys, source.schema, columns, others)
    pa.default_memory_pool().release_unused()  # hundreds of megabytes, which the fit can use


def _files_with_keys(source: Any) -> Iterator[tuple[Any, dict[Name, Any], set[str]]]:
    """As in pandas, the `key=value` folders within a lone path are columns, as are all those of a list.

    PyArrow would type a key anew for each path, and refuse one that the files also hold, as polars' do.
    """
    is_list = isinstance(source, list | tuple)
    files: list[tuple[Any, dict[str, str], set[str]]] = []
    for path in map(os.path.expanduser, source if is_list else [source]):
        if "://" not in path and not os.path.exists(path):
            raise FileNotFoundError(f"There is no Parquet file or folder {path!r}.")
        if broken := [str(link) for link in Path(path).rglob("[!._]*") if not link.exists()]:
            raise FileNotFoundError(f"{broken[0]!r} links to no file, so its rows would be left out.")
        with _reading(repr(path)):
            fragments = list(ds.dataset(path).get_fragments())
            root = _parts(FileSystem.from_uri(path)[1] if "://" in path else path)
        for fragment in fragments:
            folders = _parts(fragment.path)[0 if is_list else len(root) : -1]
            files.append((fragment, *_keys_of(folders)))
    names = {name for _, keys, _ in files for name in keys}
    values = {name: _key_values([keys.get(name, NULL_FOLDER) for _, keys, _ in files]) for name in names}
    for index, (fragment, keys, ambiguous) in enumerate(files):
        yield fragment, {name: values[name][index] for name in keys}, ambiguous


def _keys_of(folders: tuple[str, ...]) -> tuple[dict[str, str], set[str]]:
    """The text of each key, and the keys that have several."""
    pairs = [list(map(_decoded, folder.split("=", 1))) for folder in folders if "=" in folder]
    keys = dict(pairs)
    return keys, {key for key, text in pairs if text != keys[key]}


def _parts(path: str) -> tuple[str, ...]:
    """Without the folders that `..` leaves again."""
    return PurePath(os.path.normpath(path)).parts


def _decoded(text: str) -> str:
    """Bytes that are no UTF-8 stay distinct, as in any column of bytes."""
    return unquote(text, errors="backslashreplace")


def _key_values(texts: list[str]) -> Any:
    """Categories: integers if they all are, as PyArrow infers them, unless that merges "01" and "1"."""
    values = pa.array([None if text == NULL_FOLDER else text for text in texts], pa.string())
    with suppress(pa.ArrowInvalid):
        if len((integers := values.cast(pa.int32())).unique()) == len(values.unique()):
            values = integers
    return values.dictionary_encode()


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
    _refuse_scanner_columns(dataset)
    scanner = dataset.scanner(
        columns=wanted, batch_size=_batch_rows(len(wanted)), batch_readahead=1, fragment_readahead=1
    )
    with _reading(name):
        for index, (batch, fragment) in enumerate(scanner.scan_batches()):
            yield f"{getattr(fragment, 'path', name)} (batch {index} of the dataset)", batch


def _refuse_scanner_columns(dataset: Any) -> None:
    """The scanner adds columns of these names, and fails on their twins even if they are not chosen."""
    if taken := [name for name in SCANNER_COLUMNS if name in dataset.schema.names]:
        files = getattr(dataset, "files", None)
        raise ValueError(
            f"In the dataset{f' of {files!r:.300}' if files else ''}: Column {taken[0]!r} has a name that "
            "PyArrow's scanner reserves. Rename it, or pass the paths of Parquet files, without a filter."
        )


def _file_batches(
    fragment: Any,
    keys: dict[Name, Any],
    schema: Any,
    columns: list[Name] | None,
    others: list[Name],
    ambiguous: Collection[str] = (),
) -> Iterator[tuple[str, Any]]:
    """`keys` are the values that the file's folders give. `schema` is that of the user's dataset, or None."""
    name, first_row = repr(fragment.path), 0
    with _reading(name), fragment.open() as opened:
        options = fragment.format.read_options
        file = pq.ParquetFile(
            opened,
            read_dictionary=list(options.dictionary_columns),
            coerce_int96_timestamp_unit=options.coerce_int96_timestamp_unit,
            buffer_size=BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        stored = file.schema_arrow
        in_path = [(key, value.type) for key, value in keys.items() if key not in stored.names]
        own = pa.schema([*stored, *in_path], stored.metadata)
        wanted = _wanted(own if schema is None else schema, columns, others)
        with naming(name):
            require_columns(wanted, own.names)
            require_distinct(own.names, "The file")
            if repeated := [key for key in wanted if key in ambiguous and key not in stored.names]:
                raise ValueError(
                    f"The folders of this path give the column {repeated[0]!r} more than one value. "
                    "Rename one of them, or choose other columns with `columns`."
                )
        # A subset of a dataset's rows may be only some of a file's row groups.
        groups = [group.id for group in fragment.row_groups]
        in_file = [each for each in wanted if each in stored.names]
        for batch in file.iter_batches(_batch_rows(len(wanted)), groups, in_file):
            arrays = {}
            for each in wanted:
                array = batch.column(each) if each in stored.names else pa.repeat(keys[each], len(batch))
                arrays[each] = array if schema is None else _cast(array, schema.field(each), name)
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
