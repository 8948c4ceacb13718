import numpy as np
import pytest
from sklearn.base import clone, is_classifier

from fastensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.behaviour.estimators import (
    BOOSTERS,
    ESTIMATORS,
    FORESTS,
    as_target,
    assert_same,
    configured,
    each,
    loss,
    mixed_frame,
    numbers,
    output,
    quick,
)


def every_row(model, **parameters):
    """Each tree sees all the rows."""
    sampling = (
        {"bootstrap": False}
        if "bootstrap" in model.get_params()
        else {"subsample": 1.0, "max_leaf_nodes": None}
    )
    return configured(model, **sampling | parameters)


@each(ESTIMATORS)
@pytest.mark.parametrize(("least", "n_rows"), [(7, 7), (0.05, 15)])
def test_min_samples_leaf_counts_rows_exactly_whatever_their_weights(model, least, n_rows):
    (X, y), weights = numbers(model), np.random.default_rng(0).lognormal(0, 2, 300)
    leaves = every_row(model, n_estimators=8, min_samples_leaf=least).fit(X, y, weights).apply(X)
    assert min(np.unique(tree, return_counts=True)[1].min() for tree in leaves.reshape(300, -1).T) == n_rows


@each(ESTIMATORS)
@pytest.mark.parametrize("max_features", [None, 2])
def test_sampling_and_ties_favour_no_column(model, max_features):
    X, y = numbers(model)
    model.set_params(n_estimators=1, max_features=max_features, max_depth=1)
    copies = np.repeat(X[:, :1], 5, axis=1)
    shares = [model.set_params(random_state=seed).fit(copies, y).feature_importances_ for seed in range(250)]
    np.testing.assert_allclose(np.mean(shares, axis=0), 0.2, atol=0.08)


@each(ESTIMATORS)
def test_permuting_the_columns_leaves_importances_the_same_on_average(model):
    (X, y), order = numbers(model), [2, 0, 3, 1]
    plain, permuted = (
        np.mean(
            [configured(model, random_state=seed).fit(table, y).feature_importances_ for seed in range(3)],
            axis=0,
        )
        for table in (X, X[:, order])
    )
    np.testing.assert_allclose(permuted, plain[order], atol=0.02)


@each(ESTIMATORS)
def test_a_node_looks_past_max_features_until_it_finds_a_split(model):
    X, y = np.eye(200, 70), np.arange(200) % 2  # no split on these columns leaves five rows on each side
    X[:, 30:40], X[:, 60] = 0, y
    leaves = configured(model, n_estimators=8, max_features=1, min_samples_leaf=5).fit(X, y).apply(X)
    assert (leaves[0] != leaves[1]).all()


@each(
    [
        *ESTIMATORS,
        *(
            GradientBoostingRegressor(loss=name, subsample=0.7, max_features=2)
            for name in ("huber", "quantile")
        ),
        GradientBoostingRegressor(loss="tweedie"),
    ]
)
@pytest.mark.parametrize("n_rows", [300, 2500])
@pytest.mark.parametrize("table", [numbers, mixed_frame])
def test_15_rounds_and_25_more_equal_40(model, table, n_rows):
    (X, y), weights = table(model, n_rows), np.arange(n_rows) % 4
    y = y + (np.arange(n_rows) % 7 == 0) if is_classifier(model) and n_rows == 300 else np.abs(y)
    whole = configured(model, n_estimators=40).fit(X, y, weights)
    model.set_params(n_estimators=15, warm_start=True).fit(X, y, weights)
    assert_same(output(model.set_params(n_estimators=40).fit(X, y, weights), X), output(whole, X))
    assert_same(getattr(model, "train_score_", 0), getattr(whole, "train_score_", 0))


@each(ESTIMATORS)
def test_continuing_on_shifted_data_leaves_the_old_trees_as_they_were(model):
    (frame, y), (shifted, y_shifted) = mixed_frame(model), mixed_frame(model, seed=1)
    shifted = shifted.assign(size=shifted["size"] * 3 + 10, shop="new " + shifted["shop"])
    model.set_params(n_estimators=5, warm_start=True).fit(frame, y)
    leaves, old, error = model.apply(frame), output(model, frame), loss(model, shifted, y_shifted)
    model.set_params(n_estimators=30).fit(shifted, y_shifted)
    assert_same(model.apply(frame)[:, :5], leaves)
    assert loss(model, shifted, y_shifted) < 0.7 * error
    if staged := getattr(model, "staged_predict_proba" if is_classifier(model) else "staged_predict", None):
        assert_same(list(staged(frame))[4], old)


@each(ESTIMATORS)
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


@each(BOOSTERS)
def test_early_stopping_on_held_out_rows_ends_at_the_best_round(model):
    model.set_params(n_estimators=500, early_stopping=True).fit(*numbers(model, 600))
    assert model.validation_score_.argmin() + 1 == model.n_estimators_ < 500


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


# A parameter, a value for it, and the other parameters that it needs to matter.
SHARED_EFFECTS = [
    ("n_estimators", 9, {}),
    ("max_depth", 2, {}),
    ("max_leaf_nodes", 3, {}),
    ("min_samples_split", 150, {}),
    ("min_samples_split", 0.5, {}),
    ("min_samples_leaf", 60, {}),
    ("max_features", 3, {"max_features": 1}),
    ("max_features", 0.5, {"max_features": None}),
    ("max_features", "sqrt", {"max_features": "log2"}),
    ("max_bins", 4, {}),
    ("max_bins", 1000, {"max_bins": 255}),
    ("categorical_features", [0], {}),
    ("random_state", 1, {"max_features": 1}),
]
STOPPING = {"n_estimators": 300, "early_stopping": True, "learning_rate": 0.3}
BOOSTING_EFFECTS = [
    ("learning_rate", 0.77, {}),
    ("l2_regularization", 77.0, {}),
    ("subsample", 0.33, {}),
    ("max_thresholds", 3, {}),
    ("path_smoothing", 77.0, {}),
    ("early_stopping", True, {}),
    ("validation_fraction", 0.4, STOPPING),
    ("validation_fraction", 77, STOPPING),
    ("n_iter_no_change", 1, STOPPING | {"subsample": 0.2, "learning_rate": 0.05}),
]
FOREST_EFFECTS = [("bootstrap", False, {}), ("max_samples", 0.5, {}), ("max_samples", 77, {})]
CLASS_WEIGHTS = [("class_weight", {0: 5}, {}), ("class_weight", "balanced", {})]
EFFECTS = {
    GradientBoostingClassifier: [*BOOSTING_EFFECTS, *CLASS_WEIGHTS, ("loss", "exponential", {})],
    GradientBoostingRegressor: [
        *BOOSTING_EFFECTS,
        *(
            ("loss", name, {})
            for name in ("absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")
        ),
        ("alpha", 0.3, {"loss": "huber"}),
        ("alpha", 0.3, {"loss": "quantile"}),
        ("tweedie_power", 1.2, {"loss": "tweedie"}),
    ],
    RandomForestClassifier: [
        *FOREST_EFFECTS,
        *CLASS_WEIGHTS,
        ("class_weight", "balanced_subsample", {"class_weight": "balanced"}),
        ("criterion", "entropy", {}),
    ],
    RandomForestRegressor: [
        *FOREST_EFFECTS,
        ("criterion", "absolute_error", {}),
        ("criterion", "poisson", {}),
    ],
}


@pytest.mark.parametrize(
    ("model", "name", "value", "others"),
    [(kind(), *effect) for kind, effects in EFFECTS.items() for effect in SHARED_EFFECTS + effects],
    ids=lambda value: type(value).__name__ if hasattr(value, "fit") else None,
    indirect=["model"],
)
def test_every_parameter_changes_the_predictions(model, name, value, others):
    (X, y), (new, _) = numbers(GradientBoostingRegressor(), 400, 25), numbers(model, 400, 25, seed=1)
    X[:, 0], y = np.round(X[:, 0]), (y > 0.7).astype(int) if is_classifier(model) else np.exp(y / 2)
    model = quick(model).set_params(**others)
    assert (
        np.abs(output(configured(model, **{name: value}).fit(X, y), new) - output(model.fit(X, y), new)).max()
        > 1e-3
    )


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (GradientBoostingRegressor(alpha=0.3), "alpha"),
        (GradientBoostingRegressor(loss="poisson", tweedie_power=1.2), "tweedie_power"),
        (GradientBoostingRegressor(early_stopping=False, n_iter_no_change=3), "n_iter_no_change"),
        (GradientBoostingClassifier(n_estimators=5, validation_fraction=0.3), "validation_fraction"),
        (GradientBoostingRegressor(loss="huber", path_smoothing=5.0), "path_smoothing"),
        (RandomForestRegressor(bootstrap=False, max_samples=0.5), "max_samples"),
        (RandomForestClassifier(bootstrap=False, oob_score=True), "oob_score"),
    ],
    ids=str,
)
def test_a_parameter_that_would_have_no_effect_is_an_error(model, name):
    X, y = numbers(model)
    with pytest.raises(ValueError, match=name):
        model.fit(X, np.abs(y))


@each(ESTIMATORS)
@pytest.mark.parametrize("value", ["nonsense", -1.5, np.nan, [[]]], ids=str)
def test_every_parameter_refuses_nonsense_by_name(model, value):
    X, y = numbers(model)
    for name in model.get_params(deep=False):
        if (name, value) == ("checkpoint", "nonsense"):  # a good name for a file
            continue
        with pytest.raises((ValueError, TypeError), match=name):
            clone(model).set_params(**{name: value}).fit(X, y)


@each(ESTIMATORS)
def test_only_verbose_shows_a_progress_bar(model, capsys):
    X, y = numbers(model)
    model.fit(X, y)
    assert "%" not in "".join(capsys.readouterr())
    quick(model).set_params(verbose=1).fit(X, y)
    assert "8/8" in capsys.readouterr().err


@each(FORESTS)
def test_a_refit_keeps_nothing_of_the_fit_before(model):
    frame, y = mixed_frame(model)
    model.set_params(oob_score=True).fit(frame, y)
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


@each(ESTIMATORS)
def test_a_warm_start_refuses_other_categorical_features(model):
    X, y = numbers(model)
    model.set_params(n_estimators=5, warm_start=True).fit(X.round(), y)
    with pytest.raises(ValueError, match="categorical_features"):
        model.set_params(n_estimators=8, categorical_features=[0]).fit(X.round(), y)
