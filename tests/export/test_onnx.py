import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnx.reference import ReferenceEvaluator
from scipy import sparse
from sklearn.base import is_classifier

import fastensemble as fe
from fastensemble.export import onnx_inputs
from tests.explain.models import MODELS, fitted, mixed_table

X, y = mixed_table()


def run(model, inputs):
    graph = model.to_onnx()
    onnx.checker.check_model(graph, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph.SerializeToString(), options).run(None, inputs)


def assert_agrees(model, rows, inputs=None):
    outputs = run(model, onnx_inputs(model, rows) if inputs is None else inputs)
    if is_classifier(model):
        assert outputs[0].tolist() == model.predict(rows).tolist()
    expected = model.predict_proba(rows) if is_classifier(model) else model.predict(rows)
    assert outputs[-1].shape == expected.shape
    np.testing.assert_allclose(outputs[-1], expected, rtol=1e-9)


def memorised(values):
    """A tree that tells all the rows apart."""
    table = pd.DataFrame({"a": values})
    model = fe.DecisionTreeRegressor(random_state=0).fit(table, np.arange(len(table)))
    assert model.get_n_leaves() == len(table)
    return model, table


@pytest.mark.parametrize("name", MODELS)
def test_an_exported_model_predicts_what_the_original_does(name):
    assert_agrees(fitted(name), X[:400])


@pytest.mark.parametrize("name", ["multiclass", "extra trees"])
def test_the_reference_implementation_of_the_specification_agrees(name):
    model = fitted(name)
    probabilities = ReferenceEvaluator(model.to_onnx()).run(None, onnx_inputs(model, X[:40]))[1]
    np.testing.assert_allclose(probabilities, model.predict_proba(X[:40]), rtol=1e-9)


@pytest.mark.parametrize("name", ["boosting", "forest", "forest of classes"])
def test_values_on_and_beside_every_edge_go_the_same_way(name):
    model = fitted(name)
    nodes = model.trees_table()
    edges = np.unique(nodes["threshold"][nodes["column"] == "size"])
    sizes = np.hstack(
        [edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf), -np.inf, np.inf, np.nan]
    )
    assert_agrees(model, X.sample(len(sizes), replace=True, random_state=0).assign(size=sizes))


def test_unseen_and_missing_categories_are_handled_inside_the_graph():
    model, towns = fitted("forest"), ["nowhere", "None", "", "Köln", "köln", "a b\0"] * 20
    shops = np.resize([5.0, np.nan, -0.0, 10.0, 10.5, np.inf, 590], 120)
    inputs = onnx_inputs(model, X[:120]) | {"town": np.array(towns, object), "shop": shops}
    assert_agrees(model, X[:120].assign(town=towns, shop=shops), inputs)


@pytest.mark.parametrize(
    "values",
    [
        [-np.inf, -1e308, 1.0, np.nextafter(1, 2), 1e308, np.inf, np.nan],
        [-np.inf, np.nan],
        pd.array([True, False, None]),
        pd.Categorical([0.5, 2, None, 2**40]),
        ["", "_", None, "a\0b", "a"],
        pd.to_datetime([1_700_000_000 * 10**9 + step for step in range(4)] + [None]),
        pd.to_datetime([-3, -1, 0, 1], unit="ms", utc=True).tz_convert("Asia/Tokyo"),
        pd.Categorical(pd.to_datetime([-1100, 300, 5700, None], unit="ms")),
        pd.to_timedelta([-1.5, 0, 1e-6, None], unit="s"),
    ],
)
def test_every_kind_of_column_keeps_its_precision(values):
    assert_agrees(*memorised(values))


def test_times_on_an_edge_go_the_same_way():
    model, _ = memorised(pd.to_datetime(1_700_000_000_000 + 2 * np.arange(100), unit="ms"))
    assert_agrees(model, pd.DataFrame({"a": pd.to_datetime(1_700_000_000_000 + np.arange(200), unit="ms")}))


@pytest.mark.parametrize("container", [np.float32, sparse.csr_array])
def test_a_model_of_an_array_takes_one_matrix(container):
    rows = container(np.random.default_rng(0).normal(size=(300, 3)).clip(0))
    model = fe.GradientBoostingRegressor(n_estimators=5).fit(rows, y[:300])
    assert [each.name for each in model.to_onnx().graph.input] == ["X"]
    assert_agrees(model, rows)


def test_any_column_name_stays_plain_text():
    names = ["label", "", "_", "Concat_9", 'a "b"\n<é>']
    rows = X[:300].set_axis(names, axis=1)
    model = fe.RandomForestClassifier(3, random_state=0).fit(rows, y[:300] > 1)
    graph = model.to_onnx().graph
    assert [each.name for each in graph.input] == ["label", "__", *names[2:]]
    assert [each.name for each in graph.output] == ["label_", "probabilities"]
    assert_agrees(model, rows)


@pytest.mark.parametrize(
    "kind", [fe.GradientBoostingClassifier, fe.RandomForestClassifier, fe.ExtraTreesRegressor]
)
@pytest.mark.parametrize("rows", [pd.DataFrame({"a": ["x"] * 9, "b": [None] * 9}), np.ones((9, 1))])
def test_trees_without_splits_are_exported(kind, rows):
    assert_agrees(kind(n_estimators=3, random_state=0).fit(rows, np.arange(9) % 4 * 5), rows)


def test_lone_leaves_may_stand_between_other_trees():
    rows = np.arange(6.0)[:, None]
    model = fe.RandomForestRegressor(20, random_state=0).fit(rows, [1, 1, 1, 1, 1, 3])
    assert {tree.get_n_leaves() for tree in model.estimators_} == {1, 2}
    assert_agrees(model, rows)


@pytest.mark.parametrize("container", [np.asarray, pd.Categorical])
def test_integers_beyond_float64_are_refused_by_name_and_leave_the_old_file(container, tmp_path):
    fitted("tree").to_onnx(path := tmp_path / "model.onnx")
    with pytest.raises(ValueError, match="Column 'a' holds integers beyond"):
        memorised(container(2**60 + np.arange(4)))[0].to_onnx(path)
    assert onnx.load(path) == fitted("tree").to_onnx()
    assert list(tmp_path.iterdir()) == [path]


def test_a_column_of_huge_integers_that_no_tree_reads_is_no_input():
    rows = pd.DataFrame({"id": np.full(9, 2**60), "a": np.arange(9)})
    model = fe.DecisionTreeRegressor().fit(rows, rows["a"])
    assert list(onnx_inputs(model, rows)) == ["a"]
    assert_agrees(model, rows)


def test_a_date_beyond_nanoseconds_is_refused_by_name():
    model, table = memorised(np.array(["2020-01-01", "9999-12-31"], "M8[s]"))
    with pytest.raises(ValueError, match="Column 'a' holds a time"):
        onnx_inputs(model, table)


@pytest.mark.parametrize("method", ["to_onnx", "save"])
def test_a_full_disk_is_an_error_that_names_the_file_and_leaves_the_old_one(method, tmp_path):
    resource = pytest.importorskip("resource")
    write, limits = getattr(fitted("tree"), method), resource.getrlimit(resource.RLIMIT_FSIZE)
    write(path := tmp_path / "model")
    before = path.read_bytes()
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as raised:
            write(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.filename == str(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


@pytest.mark.parametrize("dtype", [">i4", ">f8", np.longdouble, bool])
def test_labels_of_any_numeric_type_are_exported(dtype):
    rows = np.arange(4.0)[:, None]
    assert_agrees(fe.DecisionTreeClassifier().fit(rows, np.array([0, 1, 1, 0], dtype)), rows)


BROKEN = "caf\udce9"  # what errors="surrogateescape" makes of Latin-1
HALVES = np.arange(40) % 2


def two_texts(other):
    return pd.Series(["tea", other] * 20, dtype=object)


@pytest.mark.parametrize(
    ("rows", "labels", "subject"),
    [
        (pd.DataFrame({"shop": two_texts(BROKEN)}), HALVES, "A level of column 'shop'"),
        (pd.DataFrame(HALVES, columns=pd.Index([BROKEN], object)), HALVES, "The name of column 0"),
        (HALVES[:, None], two_texts(BROKEN), "A class of y"),
        (HALVES[:, None], pd.DataFrame({"a": HALVES, "b": two_texts(BROKEN)}), "A class of y's column 'b'"),
    ],
    ids=["level", "name", "class", "label"],
)
def test_a_lone_surrogate_is_refused_with_its_place(rows, labels, subject):
    model = fe.DecisionTreeClassifier().fit(rows, labels)
    with pytest.raises(ValueError, match=rf"{subject}, 'caf\\udce9', holds a lone surrogate"):
        model.to_onnx()


def test_a_lone_surrogate_in_a_column_that_no_tree_reads_is_no_obstacle():
    rows = pd.DataFrame({"shop": pd.Series([BROKEN] * 40, dtype=object), "a": HALVES})
    assert_agrees(fe.DecisionTreeClassifier().fit(rows, HALVES), rows)


@pytest.mark.parametrize("kind", [fe.GradientBoostingClassifier, fe.RandomForestClassifier])
@pytest.mark.parametrize("pair", [["no", "yes"], [False, True], [1.0, 2.0]], ids=str)
def test_labels_of_different_types_are_outputs_of_their_own(kind, pair):
    labels = pd.DataFrame({"id": 2**60 + (y[:300] > 1), "other": np.take(pair, X["count"][:300] % 2)})
    model = kind(n_estimators=20, random_state=0).fit(X[:300], labels)
    assert [each.name for each in model.to_onnx().graph.output] == ["label_0", "label_1", "probabilities"]
    found = run(model, onnx_inputs(model, X[:300]))[:2]
    for exported, expected in zip(found, model.predict(X[:300]).T, strict=True):
        assert list(map(repr, exported.tolist())) == list(map(repr, expected))
