"""Parquet files give the model of the table that they hold."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from sklearn.base import clone

import fastensemble as fe
from fastensemble.data.streaming import parquet
from tests.data.large_tables import assert_same_model, awkward_frame, cut

X, Y = awkward_frame(2000)
FRAME = X.assign(y=Y)
MODEL = fe.GradientBoostingRegressor(n_estimators=4, random_state=0)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(parquet, "MOST_ROWS", 700)


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"part-{index}.parquet" for index in range(3)]
    schema = pa.Schema.from_pandas(FRAME)  # pandas 2 would give a part's empty text column the type null
    for path, part in zip(paths, cut(FRAME, [1100, 1100]), strict=True):
        part.to_parquet(path, schema=schema, row_group_size=400, write_page_checksum=True)
    return paths


def fitted(source, **options):
    return clone(MODEL).fit(fe.Batches(source, **{"target": "y"} | options))


def in_memory(frame):
    return clone(MODEL).fit(frame.drop(columns="y"), frame["y"])


@pytest.mark.parametrize(
    "source_of",
    [
        lambda paths: paths,
        lambda paths: paths[0].parent,
        lambda paths: str(paths[0].parent),
        lambda paths: ds.dataset(paths[0].parent),
        lambda paths: ds.dataset(pa.Table.from_pandas(FRAME)),
    ],
    ids=["files", "folder", "text", "dataset", "dataset in memory"],
)
def test_files_give_the_model_and_the_predictions_of_their_table(files, source_of):
    found, expected = fitted(source_of(files)), in_memory(FRAME)
    assert_same_model(found, expected)
    np.testing.assert_array_equal(found.predict(fe.Batches(source_of(files))), expected.predict(X))


def test_a_file_gives_its_weights_and_only_the_chosen_columns(tmp_path):
    frame = FRAME.assign(w=np.arange(len(X)) % 3, unusable=[[1]] * len(X))
    frame.to_parquet(tmp_path / "all.parquet")
    found = fitted(tmp_path / "all.parquet", weight="w", columns=["shop", "sorted"])
    assert_same_model(found, clone(MODEL).fit(X[["shop", "sorted"]], Y, frame["w"]))


def test_the_target_may_be_several_columns(files):
    model = fe.RandomForestRegressor(3, random_state=0)
    found = clone(model).fit(fe.Batches(files, target=["y", "count"]))
    assert_same_model(found, model.fit(X.drop(columns="count"), FRAME[["y", "count"]]))


def test_the_index_of_pandas_is_no_feature(tmp_path):
    shuffled = FRAME.sample(frac=1, random_state=0)
    shuffled.to_parquet(tmp_path / "all.parquet")
    assert_same_model(fitted(tmp_path / "all.parquet"), in_memory(shuffled))


def test_partition_folders_become_columns(tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["colour", "constant"], index=False)
    assert_same_model(fitted(tmp_path), in_memory(pd.read_parquet(tmp_path)))


@pytest.mark.parametrize("key", ["colour", "count", "flag", "note"])
def test_a_partition_column_that_the_files_also_hold_is_read_from_them(tmp_path, key):
    pl.from_pandas(FRAME).write_parquet(tmp_path, partition_by=key)
    files = sorted(tmp_path.rglob("*.parquet"))
    expected = in_memory(pl.concat(map(pl.read_parquet, files)).to_pandas())
    for source in (tmp_path, files):
        assert_same_model(fitted(source), expected)


@pytest.mark.parametrize("values", [["01", "a/b=%41 é", "2"], ["a", None, "b"], [7, None, -1]])
def test_a_partition_has_one_type_in_all_the_paths(tmp_path, monkeypatch, values):
    root = tmp_path / "above=1"
    frame = FRAME[["sorted", "y"]].assign(key=pd.array(values)[np.arange(len(FRAME)) % 3])
    pq.write_to_dataset(pa.table(frame), root, ["key"])
    keys = ds.HivePartitioning.discover(infer_dictionary=True)
    table = ds.dataset(root, partitioning=keys).to_table()
    expected = clone(MODEL).fit(table.drop_columns("y"), table["y"])
    monkeypatch.chdir(root)
    monkeypatch.setenv("HOME", str(tmp_path))
    files = [path.relative_to(root) for path in sorted(root.rglob("*.parquet"))]
    for source in (
        root,
        f"{root}/",
        root.as_uri(),
        ".",
        "../above=1",
        "~/above=1",
        files,
        [path.parent for path in files],
    ):
        assert_same_model(fitted(source), expected)


@pytest.mark.parametrize("keys", [("01", "1"), ("0x10", "16"), ("caf%E8", "caf%E9")])
def test_partitions_with_different_names_stay_apart(tmp_path, keys):
    for y, key in enumerate(keys):
        (tmp_path / f"key={key}").mkdir()
        pq.write_table(pa.table({"y": [y] * 50}), tmp_path / f"key={key}" / "rows.parquet")
    batches = fe.Batches(tmp_path, target="y")
    assert fe.DecisionTreeClassifier().fit(batches).predict(batches).tolist() == [0] * 50 + [1] * 50


def test_a_folder_that_a_listed_path_leaves_again_is_no_column(files, tmp_path):
    (tmp_path / "key=1").mkdir()
    assert_same_model(fitted([tmp_path / "key=1" / ".."]), fitted(files))


def test_a_dataset_keeps_its_filter_and_its_types(files):
    dataset = ds.dataset(files).filter(ds.field("count") > 2)
    assert_same_model(fitted(dataset), in_memory(FRAME[FRAME["count"] > 2]))
    schema = pa.schema([("sorted", pa.float32()), ("count", pa.string()), ("y", pa.float64())])
    dataset = ds.dataset(files, schema=schema)
    assert_same_model(fitted(dataset), in_memory(dataset.to_table().to_pandas()))


def test_a_dataset_keeps_its_unit_for_the_timestamps_of_spark(tmp_path):
    table = pa.table({"end": np.array(["2020", "2021", "9999"], "M8[us]"), "y": [0.0, 1.0, 2.0]})
    pq.write_table(table, tmp_path / "all.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    dataset = ds.dataset(tmp_path, format=ds.ParquetFileFormat(coerce_int96_timestamp_unit="us"))
    model = fe.DecisionTreeRegressor().fit(fe.Batches(dataset, target="y"))
    assert model.predict(table).tolist() == [0, 1, 2]


def test_files_may_differ_harmlessly_in_their_types(files):
    first = FRAME[:1100].astype({"count": "int8", "note": object}).assign(note=None)
    first.to_parquet(files[0])
    assert pq.read_schema(files[0]).field("note").type == pa.null()
    assert_same_model(fitted(files[0].parent), in_memory(FRAME))


def overwritten(content):
    return content[:2000] + bytes(byte ^ 1 for byte in content[2000:2100]) + content[2100:]


@pytest.mark.parametrize("damage", [lambda content: content[:-100], lambda content: b"", overwritten])
@pytest.mark.parametrize("index", [0, 2])
def test_a_damaged_file_is_named_and_leaves_no_scratch_files(files, tmp_path_factory, damage, index):
    files[index].write_bytes(damage(files[index].read_bytes()))
    scratch = tmp_path_factory.mktemp("scratch")
    with pytest.raises(OSError, match=re.escape(files[index].name)):
        fitted(files[0].parent, directory=scratch)
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("open_folder", [str, ds.dataset])
@pytest.mark.parametrize(
    ("change", "column"),
    [
        (lambda frame: frame.drop(columns="rare"), "rare"),
        (lambda frame: frame.drop(columns="y"), "y"),
        (lambda frame: frame.assign(count="many"), "count"),
    ],
)
def test_a_file_with_another_schema_is_named(files, open_folder, change, column):
    change(FRAME[1100:]).to_parquet(files[2])
    with pytest.raises(ValueError, match=f"part-2.parquet.*'{column}'"):
        fitted(open_folder(files[0].parent))


def test_a_file_that_is_rewritten_between_passes_is_named(files):
    class Rewriting(fe.Batches):
        def map(self, function):
            yield from super().map(function)
            FRAME[1100:].assign(rare=1.0).to_parquet(files[2])

    with pytest.raises(ValueError, match=r"part-2\.parquet.*changed since the first pass"):
        clone(MODEL).fit(Rewriting(files, target="y"))


def test_a_missing_path_and_an_empty_folder_are_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        fitted(tmp_path / "absent")
    with pytest.raises(ValueError, match="0 sample"):
        fitted(tmp_path)


def test_a_bare_path_is_pointed_to_batches(files):
    with pytest.raises(TypeError, match=r"Batches\(X"):
        clone(MODEL).fit(str(files[0]), "y")


def test_the_folders_above_a_lone_path_are_no_columns_but_those_in_a_list_are(tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["colour"], index=False)
    folders, files = sorted(tmp_path.iterdir()), sorted(tmp_path.rglob("*.parquet"))
    for path in (folders[1], files[1]):
        assert_same_model(fitted(path), in_memory(pd.read_parquet(path)))
    for paths in (folders, files):
        assert_same_model(fitted(paths), in_memory(pd.read_parquet(tmp_path)))


def test_periods_are_the_dates_that_pandas_reads(tmp_path):
    frame = FRAME.assign(when=FRAME["when"].dt.to_period("D").mask(FRAME["flag"]))
    frame.to_parquet(tmp_path / "all.parquet")
    assert_same_model(fitted(tmp_path), in_memory(frame))


def test_a_file_whose_pandas_metadata_is_damaged_is_named(files):
    pq.write_table(pq.read_table(files[2]).replace_schema_metadata({"pandas": '{"index'}), files[2])
    with pytest.raises(OSError, match=re.escape(files[2].name)):
        fitted(files[0].parent)


def test_a_link_to_no_file_is_not_passed_over(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "b.parquet").symlink_to(tmp_path / "gone")
    with pytest.raises(FileNotFoundError, match=r"b\.parquet"):
        fitted(tmp_path)


@pytest.mark.parametrize("name", ["__filename", "__fragment_index", "__batch_index", "__last_in_fragment"])
def test_a_name_that_pyarrow_reserves_is_read_from_files_and_refused_in_a_scan(tmp_path, name):
    frame, path = FRAME.rename(columns={"sorted": name}), tmp_path / "part.parquet"
    frame.to_parquet(path)
    for source in (path, tmp_path, ds.dataset(path)):
        assert_same_model(fitted(source), in_memory(frame))
    for columns in (None, ["count"]):
        with pytest.raises(ValueError, match=rf"part\.parquet.*Column '{name}'.*reserves"):
            fitted(ds.dataset(path).filter(ds.field("count") > 1), columns=columns)
    with pytest.raises(ValueError, match=rf"In the dataset: Column '{name}'.*reserves"):
        fitted(ds.dataset(pa.table(frame)))


def test_a_key_with_two_values_in_one_path_is_refused_only_if_it_is_read(tmp_path):
    frame = FRAME[["sorted", "y"]]
    for folder, part in [
        ("same/k=1/k=1", frame),
        ("held/k=1/k=2", frame.assign(k=3)),
        ("two/k=1/k=2", frame),
    ]:
        (tmp_path / folder).mkdir(parents=True)
        part.to_parquet(tmp_path / folder / "part.parquet")
    for source in (tmp_path / "two", [tmp_path / "two/k=1/k=2"]):
        with pytest.raises(ValueError, match=r"k=1/k=2/part\.parquet.*column 'k' more than one value"):
            fitted(source)
    assert_same_model(fitted(tmp_path / "two", columns=["sorted"]), in_memory(frame))
    assert_same_model(fitted(tmp_path / "held"), in_memory(frame.assign(k=3)))
    assert_same_model(fitted(tmp_path / "same"), in_memory(frame.assign(k=pd.Categorical([1] * len(frame)))))


def test_a_later_file_with_duplicate_column_names_is_named(tmp_path):
    pq.write_table(pa.table([Y, Y], names=["a", "y"]), tmp_path / "0.parquet")
    pq.write_table(pa.table([Y, Y, Y], names=["a", "a", "y"]), tmp_path / "1.parquet")
    with pytest.raises(ValueError, match=r"1\.parquet.*duplicate column names: 'a'"):
        fitted(tmp_path)
