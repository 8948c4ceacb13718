"""Fits on worker processes give the model of one machine."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

from fastensemble import (
    Batches,
    BinnedTable,
    DecisionTreeClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.behaviour.estimators import mixed_frame, numbers
from tests.dask.clusters import assert_fits_as_in_memory, assert_nothing_left, assert_same_fit, in_parts

pytestmark = pytest.mark.usefixtures("processes")


def classifier(**parameters):
    return GradientBoostingClassifier(**{"n_estimators": 4, "random_state": 0} | parameters)


def regressor(**parameters):
    return GradientBoostingRegressor(**{"n_estimators": 4, "random_state": 0} | parameters)


def squared_error(y, raw):
    return raw - y, np.ones_like(raw)


MODELS = {
    "members that stop early": classifier(n_estimators=10, early_stopping=True),
    "class weights": classifier(class_weight="balanced", subsample=0.7, n_jobs=2),
    "huber": regressor(loss="huber"),
    "quantiles": regressor(loss="quantile", alpha=[0.2, 0.8]),
    "own loss": regressor(loss=squared_error),
    "scorer": classifier(scoring="roc_auc"),
    "constraints": regressor(monotonic_cst={"size": 1}, colsample_bytree=0.8),
    "out of bag": RandomForestRegressor(21, oob_score=True, random_state=0),
    "balanced trees": RandomForestClassifier(3, class_weight="balanced_subsample", random_state=0),
    "pruned": ExtraTreesRegressor(5, ccp_alpha=0.01, random_state=0),
    "one tree": DecisionTreeClassifier(random_state=0),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_frame_with_weights_gives_the_model_of_one_machine(name):
    X, y = mixed_frame(MODELS[name])
    weights = np.random.default_rng(0).integers(3, size=len(y)) * 1.0
    weights[100:170] = 0  # a whole partition
    assert_fits_as_in_memory(MODELS[name], X, pd.Series(y), sample_weight=weights)


def test_the_default_booster_gives_the_model_of_one_machine():
    model = GradientBoostingClassifier(learning_rate=1.0, n_iter_no_change=1, n_jobs=2, random_state=0)
    assert len(assert_fits_as_in_memory(model, *numbers(model)).members_) > 1


def test_a_table_large_enough_to_be_sampled_gives_the_model_of_one_machine():
    X, y = numbers(classifier(), 150_000)
    X[:-30, 3] = 0
    assert_fits_as_in_memory(classifier(), X.astype(np.float32), y, cuts=[70_000, 70_001, 90_000])


def test_each_worker_may_see_one_class_and_a_level_may_first_appear_last():
    X, _ = mixed_frame(classifier())
    X.loc[390:, "shop"] = "new"
    y = pd.Series(np.repeat(["c", "a", "b"], [200, 190, 10]))
    assert assert_fits_as_in_memory(classifier(), X, y, cuts=[200, 390]).classes_.tolist() == ["a", "b", "c"]


def test_chunks_may_cut_the_columns_and_have_unknown_lengths():
    X, y = numbers(regressor())
    kept, table, target = X[:, 2] > 0, da.from_array(X, (70, 3)), da.from_array(y, 70)
    fitted = regressor().fit(table[table[:, 2] > 0], target[table[:, 2] > 0])
    assert_same_fit(fitted, regressor().fit(X[kept], y[kept]))
    assert_same_fit(regressor().fit(table, y), regressor().fit(X, y))


def test_persisted_partitions_outlast_a_fit_and_live_as_long_as_their_prediction():
    X, y = numbers(regressor())
    table = (in_parts(X, [100]) + 0).persist()
    model = regressor().fit(table, y)
    lazy = model.predict(table)
    del table
    np.testing.assert_array_equal(lazy.compute(), model.predict(X))


def test_chunks_may_be_sparse():
    X, y = numbers(regressor())
    X[np.abs(X) < 1] = 0
    table = in_parts(X, [100]).map_blocks(sparse.csr_matrix)
    assert_same_fit(regressor().fit(table, y), regressor().fit(sparse.csr_matrix(X), y))


def test_rows_stay_with_their_targets_through_a_random_step():
    frame = dd.from_pandas(pd.DataFrame({"x": np.arange(400) % 2, "y": np.arange(400) % 2}), npartitions=4)
    shuffled = frame.map_partitions(lambda part: part.sample(frac=1, random_state=np.random.default_rng()))
    for _ in range(30):  # each computation races with the clean-up of the one before
        tree = DecisionTreeClassifier().fit(shuffled[["x"]], shuffled["y"])
        np.testing.assert_array_equal(tree.predict_proba(pd.DataFrame({"x": [0, 1]})), np.eye(2))
        assert tree.score(shuffled[["x"]], shuffled["y"]) == 1


def test_validation_sets_may_be_on_the_cluster_or_in_memory():
    (X, y), (X_val, y_val) = mixed_frame(regressor()), mixed_frame(regressor(), 90, seed=1)
    assert_fits_as_in_memory(regressor(), X, y, X_val=X_val, y_val=y_val, sample_weight_val=np.arange(90) % 3)
    fitted = regressor().fit(
        in_parts(X, [9]), y, X_val=(in_parts(X_val, [5]), X), y_val=(in_parts(y_val, [8]), y)
    )
    assert_same_fit(fitted, regressor().fit(X, y, X_val=(X_val, X), y_val=(y_val, y)))


def test_offsets_groups_and_several_targets_may_be_on_the_cluster():
    X, y = numbers(regressor())
    assert_fits_as_in_memory(regressor(), X, y, offset=X[:, 0], groups=np.arange(len(y)) // 10)
    assert_fits_as_in_memory(RandomForestRegressor(3, random_state=0), X, np.column_stack([y, -y]))


def test_the_columns_of_an_offset_are_matched_to_the_classes_by_name():
    X, _ = numbers(classifier())
    y, offset = np.array(list("abc"))[X[:, :3].argmax(axis=1)], pd.DataFrame(X[:, :3], columns=list("abc"))
    model, reversed_offset = classifier().fit(X, y, offset=offset), in_parts(offset[list("cba")], [7])
    assert_same_fit(classifier().fit(in_parts(X, [100]), y, offset=reversed_offset), model)
    lazy = model.decision_function(in_parts(X, [100]), offset=reversed_offset)
    np.testing.assert_array_equal(lazy.compute(), model.decision_function(X, offset=offset))


def fit_in_a_task(seed):
    X, y = numbers(regressor())
    return regressor(random_state=seed).fit(in_parts(X, [100]), y)


def test_fits_may_be_called_from_tasks_that_take_every_thread(processes):
    tasks = [processes.submit(fit_in_a_task, 0, workers=[each], pure=False) for each in processes.nthreads()]
    for task in tasks:
        assert_same_fit(task.result(timeout=60), regressor().fit(*numbers(regressor())))


def test_a_checkpoint_of_other_partitions_is_refused(tmp_path):
    X, y = numbers(regressor())
    model = regressor(checkpoint=tmp_path / "fit", checkpoint_interval=0)
    model.set_params(callbacks=[lambda stage: 1 / (stage.n_estimators - 3) and None])
    with pytest.raises(ZeroDivisionError):
        model.fit(in_parts(X, [100]), y)
    X[-1, 0] += 1
    with pytest.raises(ValueError, match="table X"):
        model.fit(in_parts(X, [100]), y)


@pytest.mark.parametrize("model", [regressor(), RandomForestRegressor(4, random_state=0)], ids=repr)
def test_a_warm_start_goes_on_from_the_fitted_trees(model):
    X, y = mixed_frame(model)
    grown = clone(model).set_params(n_estimators=2, warm_start=True).fit(in_parts(X, [9]), y)
    grown.set_params(n_estimators=4).fit(in_parts(X, [200]), y)
    np.testing.assert_array_equal(grown.predict(X), clone(model).fit(X, y).predict(X))
    with pytest.warns(UserWarning, match="added no trees") as caught:
        grown.fit(in_parts(X, [9]), y)
    assert caught.pop(UserWarning).filename == __file__


def test_a_forest_that_stores_its_targets_predicts_quantiles():
    model = RandomForestRegressor(4, min_samples_leaf=5, store_targets=True, random_state=0)
    X, y = numbers(model)
    lazy = assert_fits_as_in_memory(model, X, y).predict_quantiles(in_parts(X, [9]), [0.1, 0.9])
    np.testing.assert_array_equal(lazy.compute(), model.fit(X, y).predict_quantiles(X, [0.1, 0.9]))


@pytest.mark.parametrize(
    "make_state", [lambda: None, lambda: np.random.default_rng(0)], ids=["global", "own"]
)
def test_seeds_come_from_the_generator_of_the_client(make_state):
    X, y = numbers(regressor())
    fits = []
    for table in (X, in_parts(X, [9])):
        np.random.seed(1)  # noqa: NPY002
        model = regressor(subsample=0.5, random_state=make_state())
        fits.append([model.fit(table, y).predict(X) for _ in range(2)])
    np.testing.assert_array_equal(*fits)
    assert not np.array_equal(*fits[1])


def test_bad_input_gets_the_usual_error_and_changes_nothing(processes):
    X, y = mixed_frame(regressor())
    model = regressor().fit(X, y)
    before, table = dict(vars(model)), in_parts(X, [100])
    with pytest.raises(ValueError, match="X has 400 rows, but y has 399"):
        model.fit(table, in_parts(y[1:], [100]))
    with pytest.raises(ValueError, match=r"missing .* the first is row 250"):
        model.fit(table, in_parts(np.where(np.arange(400) == 250, np.nan, y), [100]))
    with pytest.raises((TypeError, ValueError), match="partition 1 of X: Column 1"):
        model.fit(in_parts(np.array([[1, 2], [3, {}]], object), [1]), [0, 1])
    with pytest.raises(ValueError, match="0 sample"):
        model.fit(table[table["size"] > 99], y[:0])
    with pytest.raises(ZeroDivisionError):
        model.fit(table.map_partitions(lambda _: 1 / 0, meta=X[:0]), y)
    with pytest.raises(ValueError, match="device='cuda' cannot fit a Dask"):
        regressor(device="cuda").fit(table, y)
    assert vars(model).keys() == before.keys()
    assert model.model_ is before["model_"]
    assert_nothing_left(processes)


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda X: regressor().fit(X), ValueError, "y is None"),
        (lambda X: regressor().fit(X, "price"), ValueError, "y is 'price'"),
        (Batches, TypeError, "one table"),
        (BinnedTable, TypeError, "Pass it to fit as it is"),
    ],
)
def test_a_collection_is_not_taken_for_batches(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt(in_parts(mixed_frame(regressor())[0], [9]))


@pytest.mark.parametrize(
    "typed_parts",
    [
        [([], float), ([1, 2], int)],
        [([], float), ([2**60 + 1, 2**60 + 2], int)],
        [([0], int), ([2**63 + 1, 2**63 + 2], np.uint64)],
        [(["a", "b"], "category"), (["b", "c"], object)],
        [([1, 2], "category"), ([2.0, 3.0], "category")],
    ],
)
def test_the_partitions_of_the_labels_may_differ_in_type(typed_parts):
    parts = [pd.Series(values * 20, dtype=dtype) for values, dtype in typed_parts]
    labels = [label for values, _ in typed_parts for label in values * 20]
    y = from_parts(parts)
    X = np.arange(len(labels))[:, None]
    found, expected = classifier().fit(in_parts(X, [7]), y), classifier().fit(X, labels)
    assert list(map(repr, found.classes_.tolist())) == list(map(repr, expected.classes_.tolist()))
    np.testing.assert_array_equal(found.predict_proba(X), expected.predict_proba(X))


def test_an_offset_without_rows_is_read_as_in_memory():
    X, y = mixed_frame(regressor())
    table = in_parts(X, [100])
    assert_same_fit(regressor().fit(table, y, offset=np.array(0.5)), regressor().fit(X, y, offset=0.5))
    with pytest.raises(ValueError, match=r"offset is 'size'.*column's values"):
        regressor().fit(table, y, offset="size")


def from_parts(parts):
    return dd.from_map(lambda at: parts[at], range(len(parts)), meta=parts[0][:0], enforce_metadata=False)


def test_the_columns_of_partitions_are_matched_by_name():
    X, target = mixed_frame(regressor())
    y = pd.DataFrame({"up": target, "down": -2 * target})
    table, targets = (from_parts([each[:0], each[:90], each.iloc[90:, ::-1]]) for each in (X, y))
    model = regressor(monotonic_cst={"size": 1})
    assert_same_fit(clone(model).fit(table, target), model.fit(X, target))
    assert_same_fit(regressor().fit(table, targets), regressor().fit(X, y))
    with pytest.raises(
        ValueError, match=r"partition 1 of X: .*\['size'\] are missing and \['area'\] are new"
    ):
        model.fit(from_parts([X[:90], X[90:].rename(columns={"size": "area"})]), target)


def test_validation_rows_whose_huge_integers_were_rounded_are_refused():
    y = np.arange(200.0)
    X = pd.DataFrame({"id": 2**60 + np.arange(200)})
    for table, rounded in [(X, X.astype(float)), (in_parts(X, [90]), in_parts(X.astype(float), [90]))]:
        with pytest.raises(ValueError, match="Column 'id' held integers beyond"):
            regressor().fit(table, y, X_val=rounded, y_val=y)
