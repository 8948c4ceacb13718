import numpy as np
import pytest
from sklearn.base import clone, is_classifier

import fastensemble as fe
from fastensemble import (
    GradientBoostingRegressor,
)
from tests.behaviour.combinations import lacking, unwrapped
from tests.behaviour.estimators import (
    ADABOOST,
    BAGGING,
    BOOSTERS,
    CLASSIFYING,
    COMBINED_BOOSTERS,
    COMBINED_FORESTS,
    CONFORMAL,
    EVERY,
    FORESTS,
    QUANTILES,
    REGRESSING,
    TREES,
    as_target,
    assert_same,
    combined,
    configured,
    each,
    loss,
    mixed_frame,
    numbers,
    output,
    throughout,
)

GROWERS = [*BOOSTERS, *FORESTS, *TREES]
CONTINUING = [*BOOSTERS, *FORESTS]
BAGGED_TREES = [
    fe.BaggingClassifier(fe.DecisionTreeClassifier()),
    fe.BaggingRegressor(fe.DecisionTreeRegressor()),
]
BOOSTED_TREES = [fe.AdaBoostClassifier(fe.DecisionTreeClassifier(max_depth=6))]


def predicts_quantiles(model):
    is_listed = np.ndim(getattr(model, "alpha", 0)) > 0
    return is_listed or hasattr(model, "predict_interval") or getattr(model, "store_targets", False)


def leaves_of(model, X):
    """(rows, trees)."""
    members = [model] if hasattr(model, "apply") else model.estimators_
    return np.hstack([member.apply(X).reshape(len(X), -1) for member in members])


@each([*GROWERS, *BAGGED_TREES, *BOOSTED_TREES, *lacking("groups", COMBINED_BOOSTERS), *COMBINED_FORESTS])
@pytest.mark.parametrize(("least", "n_rows"), [(7, 7), (0.05, 15)])
def test_min_samples_leaf_counts_rows_exactly_whatever_their_weights(model, least, n_rows):
    (X, y), weights = numbers(model), np.random.default_rng(0).lognormal(0, 2, 300)
    every_row = {"bootstrap": False, "oob_score": False, "max_leaf_nodes": None}
    model = throughout(model, n_estimators=8, min_samples_leaf=least, **every_row).fit(X, y, weights)
    assert min(np.unique(tree, return_counts=True)[1].min() for tree in leaves_of(model, X).T) == n_rows


@each(
    [
        *BOOSTERS,
        *FORESTS[:3],
        TREES[1],
        fe.GradientBoostingRegressor(colsample_bytree=0.6, interaction_cst="pairwise"),
    ]
)
@pytest.mark.parametrize("max_features", [None, 2])
def test_sampling_and_ties_favour_no_column(model, max_features):
    X, y = numbers(model)
    model = throughout(model, n_estimators=1, max_features=max_features, max_depth=1)
    copies = np.repeat(X[:, :1], 5, axis=1)
    shares = [model.set_params(random_state=seed).fit(copies, y).feature_importances_ for seed in range(250)]
    np.testing.assert_allclose(np.mean(shares, axis=0), 0.2, atol=0.08)


@each([*CONTINUING, *BAGGING, *ADABOOST, *TREES])
def test_permuting_the_columns_leaves_importances_the_same_on_average(model):
    (X, y), order = numbers(model), [2, 0, 3, 1]
    seeds = range(3 if hasattr(model, "n_estimators") else 50)
    plain, permuted = (
        np.mean(
            [configured(model, random_state=seed).fit(table, y).feature_importances_ for seed in seeds],
            axis=0,
        )
        for table in (X, X[:, order])
    )
    np.testing.assert_allclose(permuted, plain[order], atol=0.02)


@each(GROWERS)
def test_a_node_looks_past_max_features_until_it_finds_a_split(model):
    X, y = np.eye(200, 70), np.arange(200) % 2  # no split on these columns leaves five rows on each side
    X[:, 30:40], X[:, 60] = 0, y
    leaves = throughout(model, n_estimators=8, max_features=1, min_samples_leaf=5).fit(X, y).apply(X)
    assert np.all(leaves[0] != leaves[1])


@each(
    [
        *GROWERS,
        *BAGGED_TREES,
        *BOOSTED_TREES,
        fe.AdaBoostClassifier(fe.DecisionTreeClassifier(max_depth=3), algorithm="SAMME"),
        fe.AdaBoostRegressor(fe.DecisionTreeRegressor(max_depth=4)),
        fe.VotingClassifier(CLASSIFYING, voting="soft"),
        fe.VotingRegressor(REGRESSING, weights="auto", cv=2),
        *CONFORMAL,
        *COMBINED_BOOSTERS,
        COMBINED_FORESTS[0],
        combined(fe.ExtraTreesRegressor(12), "outputs", "binned", "checkpoint"),
    ]
)
def test_a_monotonic_constraint_holds_against_the_data(model):
    """With a mixed frame, in which the target falls over a stretch of the constrained column."""
    frame, y = mixed_frame(fe.DecisionTreeRegressor())
    y = as_target(model, y - 4 * frame["size"].between(0, 0.7).to_numpy())
    rows = frame.loc[np.repeat(range(20), 50)].assign(size=np.tile(np.linspace(-2, 2, 50), 20))
    model = throughout(model, monotonic_cst={"size": 1}).fit(frame, y)
    outputs = output(model, rows).reshape(20, 50, -1)
    if is_classifier(model):
        outputs = outputs[..., 1::2]
    assert np.diff(outputs, axis=1).min() > -1e-12
    assert np.ptp(outputs, axis=1).max() > 0


@each([*BOOSTERS, *COMBINED_BOOSTERS])
def test_interaction_constraints_name_the_users_columns(model):
    """Raw scores are then a sum of one part for each set, so swapping the values of a set cancels out."""
    frame, y = mixed_frame(model)
    model.set_params(interaction_cst=[["size", "shop"], ["colour", "day"]]).fit(frame, y)
    other = frame[::-1].reset_index(drop=True)
    mixed = [one.assign(size=two["size"], shop=two["shop"]) for one, two in ((frame, other), (other, frame))]
    first, second, third, fourth = (
        sum(tree.predict(table) for tree in model.estimators_[:, 0]) for table in (frame, other, *mixed)
    )
    np.testing.assert_allclose(first + second, third + fourth, atol=1e-9)
    assert not np.allclose(first, third)


@each([fe.GradientBoostingRegressor(**QUANTILES), *filter(predicts_quantiles, EVERY)])
def test_quantiles_and_the_ends_of_intervals_never_cross(model):
    (frame, y), (new, _) = mixed_frame(model), mixed_frame(model, 2000, seed=1)
    model, options = unwrapped(model.fit(frame, y))
    if hasattr(model, "predict_interval"):
        levels = model.predict_interval(new)
    elif hasattr(model, "predict_quantiles"):
        levels = model.predict_quantiles(new, [0.1, 0.5, 0.51, 0.9])
    else:
        levels = model.predict(new, **options)
    assert np.diff(levels).min() >= 0


@each(
    [
        *CONTINUING,
        *COMBINED_FORESTS,
        *(  # without groups or times, which would stop them early
            combined(
                configured(each.inner, scoring="loss"), *sorted(set(each.features) - {"groups", "times"})
            )
            for each in COMBINED_BOOSTERS
        ),
        *(
            GradientBoostingRegressor(loss=name, subsample=0.7, max_features=2)
            for name in ("huber", "quantile")
        ),
        GradientBoostingRegressor(loss="tweedie"),
    ]
)
@pytest.mark.parametrize(("table", "n_rows"), [(numbers, 2500), (mixed_frame, 300)])
def test_15_rounds_and_25_more_equal_40(model, table, n_rows):
    (X, y), weights = table(model, n_rows), np.arange(n_rows) % 4
    has_three_classes = model.monotonic_cst is None and is_classifier(model) and n_rows == 300
    y = y + (np.arange(n_rows) % 7 == 0) if has_three_classes else np.abs(y)
    whole = configured(model, n_estimators=40).fit(X, y, weights)
    model.set_params(n_estimators=15, warm_start=True).fit(X, y, weights)
    assert_same(output(model.set_params(n_estimators=40).fit(X, y, weights), X), output(whole, X))
    if not callable(getattr(model, "loss", None)):  # whose changes are added up from the start of each fit
        assert_same(getattr(model, "train_score_", 0), getattr(whole, "train_score_", 0))


@each([*CONTINUING, *lacking("binned", [*COMBINED_BOOSTERS, *COMBINED_FORESTS])])
def test_continuing_on_shifted_data_leaves_the_old_trees_as_they_were(model):
    (frame, y), (shifted, y_shifted) = mixed_frame(model), mixed_frame(model, seed=1)
    shifted = shifted.assign(size=shifted["size"] * 3 + 10, shop="new " + shifted["shop"])
    model = throughout(model, n_estimators=5, warm_start=True, oob_score=False, store_targets=False).fit(
        frame, y
    )
    leaves, error = model.apply(frame), loss(model, shifted, y_shifted)
    n_old, (estimator, options) = leaves.shape[1], unwrapped(model)
    method = "predict_proba" if is_classifier(model) else "predict"
    old = getattr(estimator, method)(frame, **options)
    model.set_params(n_estimators=30).fit(shifted, y_shifted)
    assert_same(model.apply(frame)[:, :n_old], leaves)
    assert loss(model, shifted, y_shifted) < 0.7 * error
    assert_same(list(getattr(estimator, f"staged_{method}")(frame, **options))[n_old - 1], old)


@each(CONTINUING)
def test_a_warm_start_cannot_remove_trees(model):
    X, y = numbers(model)
    model.set_params(n_estimators=5, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="n_estimators=4"):
        model.set_params(n_estimators=4).fit(X, y)


@each(BOOSTERS)
def test_early_stopping_keeps_the_best_round_on_the_users_validation_rows(model):
    (X, y), (new, y_new) = numbers(model), numbers(model, seed=1)
    model.set_params(n_estimators=150, learning_rate=0.3)
    losses = clone(model).fit(X, y, X_val=new, y_val=y_new).validation_score_
    assert len(losses) == 150
    model.set_params(early_stopping=True, n_iter_no_change=40).fit(X, y, X_val=new, y_val=y_new)
    assert model.n_estimators_ == losses.argmin() + 1 < 100
    assert_same(model.validation_score_, losses[: model.n_estimators_])
    shorter = configured(model, n_estimators=model.n_estimators_, early_stopping=False, n_iter_no_change=None)
    assert_same(output(model, new), output(shorter.fit(X, y), new))


@each([*BOOSTERS, *COMBINED_BOOSTERS])
def test_early_stopping_on_held_out_rows_ends_at_the_best_round(model):
    model.set_params(n_estimators=500, early_stopping=True).fit(*numbers(model, 600))
    losses = model.validation_score_ * (1 if model.scoring == "loss" else -1)
    assert losses.argmin() + 1 == model.n_estimators_ < 500


@each(BOOSTERS)
def test_the_defaults_stop_by_the_users_validation_rows(model):
    (X, y), (new, y_new) = numbers(model), numbers(model, seed=1)
    misled = clone(model).fit(X, y, X_val=new, y_val=as_target(model, -y_new + 0.01 * new[:, 2]))
    assert loss(model.fit(X, y, X_val=new, y_val=y_new), new, y_new) < 0.8 * loss(misled, new, y_new)


@each(BOOSTERS)
def test_a_number_of_rounds_gives_one_plain_booster_of_exactly_that_many(model):
    X, y = numbers(model)
    assert model.set_params(n_estimators=200).fit(X, y).apply(X).reshape(300, -1).shape == (300, 200)
    assert len(model.validation_score_) == 0


@each([*FORESTS, *BAGGING])
def test_a_refit_keeps_nothing_of_the_fit_before(model):
    frame, y = mixed_frame(model)
    model.set_params(oob_score=True, bootstrap=True, n_estimators=30).fit(frame, y)
    assert model.oob_score_ > 0.5
    model.set_params(oob_score=False).fit(*numbers(model))
    assert not hasattr(model, "oob_score_")
    assert not hasattr(model, "feature_names_in_")


@each(BOOSTERS)
def test_early_stopping_keeps_the_best_round_across_a_warm_start(model):
    (X, y), (new, y_new) = numbers(model), numbers(model, seed=1)
    model.set_params(n_estimators=300, early_stopping=True, warm_start=True, learning_rate=0.3)
    for _ in range(3):
        model.fit(X, y, X_val=new, y_val=y_new)
        assert model.validation_score_.argmin() + 1 == model.n_estimators_


@each(CONTINUING)
def test_a_warm_start_refuses_other_categorical_features(model):
    X, y = numbers(model)
    model.set_params(n_estimators=5, warm_start=True).fit(X.round(), y)
    with pytest.raises(ValueError, match="categorical_features"):
        model.set_params(n_estimators=8, categorical_features=[0]).fit(X.round(), y)
