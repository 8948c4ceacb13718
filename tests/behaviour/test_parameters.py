import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge

import fastensemble as fe
from tests.behaviour.estimators import (
    CLASSIFYING,
    COMBINED_BOOSTERS,
    COMBINED_FORESTS,
    ESTIMATORS,
    REGRESSING,
    configured,
    each,
    numbers,
    output,
    quick,
    taking,
)

STOPPING = {"n_estimators": 300, "early_stopping": True, "learning_rate": 0.3}
# A parameter, a value for it, and the other parameters that it needs to matter. Each is tried on every
# estimator that has all of them.
EFFECTS = [
    ("n_estimators", 3, {}),
    ("max_depth", 2, {}),
    ("max_leaf_nodes", 3, {}),
    ("min_samples_split", 150, {}),
    ("min_samples_split", 0.5, {}),
    ("min_samples_leaf", 60, {}),
    ("min_weight_fraction_leaf", 0.2, {}),
    ("min_impurity_decrease", 0.01, {}),
    ("ccp_alpha", 0.01, {}),
    ("splitter", "random", {}),
    ("max_features", 3, {"max_features": 1}),
    ("max_features", 0.5, {"max_features": 1.0}),
    ("max_features", "sqrt", {"max_features": None, "max_depth": None}),
    ("max_bins", 4, {}),
    ("max_bins", 1000, {"max_bins": 255}),
    ("categorical_features", [1], {}),
    ("max_features", "log2", {"max_features": None, "max_depth": None}),
    ("monotonic_cst", {1: -1}, {}),
    ("class_weight", {0: 5}, {"min_samples_leaf": 5}),
    ("class_weight", "balanced", {"min_samples_leaf": 5, "class_weight": None}),
    ("bootstrap", False, {"bootstrap": True, "oob_score": False}),
    ("bootstrap_features", True, {}),
    ("max_samples", 0.5, {"bootstrap": True}),
    ("max_samples", 77, {"bootstrap": True}),
    ("learning_rate", 0.77, {}),
    ("l1_regularization", 3.0, {}),
    ("l2_regularization", 77.0, {}),
    ("min_child_weight", 20.0, {}),
    ("min_split_gain", 3.0, {}),
    ("interaction_cst", "no_interactions", {}),
    ("colsample_bytree", 0.3, {}),
    ("subsample", 0.33, {}),
    ("max_thresholds", 3, {}),
    ("callbacks", [lambda stage: True], {}),
    ("max_time", 1e-9, {}),
    ("algorithm", "SAMME", {}),
    ("cv", 3, {"passthrough": False}),
    ("passthrough", True, {}),
    ("out_of_bag", True, {}),
    ("stack_method", "predict", {}),
    ("weights", [1, 5], {}),
    ("weights", "auto", {"weights": [1, 5]}),
    ("cv", 2, {"weights": "auto", "cv": 3}),
    ("coverage", 0.5, {}),
    ("calibration_fraction", 0.5, {}),
]
BOOSTING_EFFECTS = [
    ("path_smoothing", 77.0, {}),
    ("early_stopping", True, {}),
    ("validation_fraction", 0.4, STOPPING),
    ("validation_fraction", 77, STOPPING),
    ("n_iter_no_change", 1, STOPPING | {"subsample": 0.1, "learning_rate": 0.02}),
    ("tol", 0.5, STOPPING | {"n_iter_no_change": 2}),
]
CLASS_TREE, NUMBER_TREE = fe.DecisionTreeClassifier(max_depth=2), fe.DecisionTreeRegressor(max_depth=2)
CLASS_RULES = [("criterion", "entropy", {})]
NUMBER_RULES = [("criterion", "absolute_error", {}), ("criterion", "poisson", {})]
BALANCED_BAGS = ("class_weight", "balanced_subsample", {"class_weight": "balanced", "bootstrap": True})
EFFECTS_BY_KIND = {
    fe.GradientBoostingClassifier: [
        *BOOSTING_EFFECTS,
        ("loss", "exponential", {}),
        ("scoring", "precision", STOPPING),
    ],
    fe.GradientBoostingRegressor: [
        *BOOSTING_EFFECTS,
        *(
            ("loss", name, {})
            for name in ("absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")
        ),
        ("alpha", 0.3, {"loss": "huber"}),
        ("alpha", 0.3, {"loss": "quantile"}),
        ("tweedie_power", 1.2, {"loss": "tweedie"}),
        ("scoring", "neg_median_absolute_error", STOPPING),
    ],
    fe.RandomForestClassifier: [*CLASS_RULES, BALANCED_BAGS],
    fe.ExtraTreesClassifier: [*CLASS_RULES, BALANCED_BAGS],
    fe.DecisionTreeClassifier: CLASS_RULES,
    fe.RandomForestRegressor: NUMBER_RULES,
    fe.ExtraTreesRegressor: NUMBER_RULES,
    fe.DecisionTreeRegressor: NUMBER_RULES,
    fe.BaggingClassifier: [("estimator", CLASS_TREE, {}), ("base_estimator", CLASS_TREE, {})],
    fe.BaggingRegressor: [("estimator", NUMBER_TREE, {}), ("base_estimator", NUMBER_TREE, {})],
    fe.AdaBoostClassifier: [("estimator", CLASS_TREE, {}), ("base_estimator", CLASS_TREE, {})],
    fe.AdaBoostRegressor: [
        ("estimator", NUMBER_TREE, {}),
        ("base_estimator", NUMBER_TREE, {}),
        ("loss", "square", {}),
    ],
    fe.VotingClassifier: [("estimators", CLASSIFYING[:1], {})],
    fe.VotingRegressor: [("estimators", REGRESSING[:1], {})],
    fe.StackingClassifier: [("estimators", CLASSIFYING[:1], {}), ("final_estimator", CLASS_TREE, {})],
    fe.StackingRegressor: [("estimators", REGRESSING[:1], {}), ("final_estimator", NUMBER_TREE, {})],
    fe.ConformalRegressor: [("estimator", fe.RandomForestRegressor(8), {})],
}
# Their effect is on something else, and has tests of its own.
NOT_ON_PREDICTIONS = {
    "checkpoint",
    "checkpoint_interval",
    "device",
    "flatten_transform",
    "n_jobs",
    "oob_score",
    "store_targets",
    "verbose",
    "voting",
    "warm_start",
}
REFUSED_BESIDE = {"binned": "categorical_features", "outputs": "class_weight"}


def effects_for(model):
    names = model.get_params(deep=False).keys()
    shared = [effect for effect in EFFECTS if {effect[0], *effect[2]} <= names]
    seed = ("random_state", 1, {"max_features": 1} if "max_features" in names else {})
    is_seeded = not isinstance(model, fe.AdaBoostClassifier)  # whose seed only breaks ties
    return shared + [seed] * is_seeded + EFFECTS_BY_KIND.get(type(model), [])


@each(ESTIMATORS)
def test_no_parameter_is_left_untried(model):
    tried = {name for name, _, _ in effects_for(model)} | NOT_ON_PREDICTIONS | {"random_state"}
    assert model.get_params(deep=False).keys() <= tried


@each([*ESTIMATORS, *COMBINED_BOOSTERS[1:4], COMBINED_FORESTS[0]])
@pytest.mark.filterwarnings("ignore:.*drawn by every")
def test_every_parameter_changes_the_predictions(model):
    (X, y), (new, _) = numbers(fe.DecisionTreeRegressor(), 400, 25), numbers(model, 400, 25, seed=1)
    X[:, 1], y = np.round(X[:, 1]), (y > 0.7).astype(int) if is_classifier(model) else np.exp(y / 2)
    model, plain, ignored = quick(model), {}, []
    for name, value, others in effects_for(model):
        if name in map(REFUSED_BESIDE.get, getattr(model, "features", ())):
            with pytest.raises(ValueError, match=name):
                configured(model, **{name: value}).fit(X, y)
            continue
        if repr(others) not in plain:
            plain[repr(others)] = output(configured(model, **others).fit(X, y), new)
        changed = output(configured(model, **others | {name: value}).fit(X, y), new)
        if np.abs(changed - plain[repr(others)]).max() <= 1e-3:
            ignored.append((name, value))
    assert ignored == []


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (fe.GradientBoostingRegressor(alpha=0.3), "alpha"),
        (fe.GradientBoostingRegressor(loss="poisson", tweedie_power=1.2), "tweedie_power"),
        (fe.GradientBoostingRegressor(early_stopping=False, n_iter_no_change=3), "n_iter_no_change"),
        (fe.GradientBoostingClassifier(n_estimators=5, validation_fraction=0.3), "validation_fraction"),
        (fe.GradientBoostingRegressor(loss="huber", path_smoothing=5.0), "path_smoothing"),
        (fe.GradientBoostingRegressor(n_estimators=5, tol=0.1), "tol"),
        (fe.GradientBoostingRegressor(early_stopping=False, scoring="r2"), "scoring"),
        (fe.ExtraTreesRegressor(checkpoint_interval=1.0), "checkpoint_interval"),
        (fe.BaggingRegressor(Ridge(), categorical_features=[0]), "categorical_features"),
        (fe.BaggingRegressor(bootstrap=False, oob_score=True), "oob_score"),
        (fe.VotingClassifier(CLASSIFYING, flatten_transform=False), "flatten_transform"),
        (fe.RandomForestRegressor(bootstrap=False, max_samples=0.5), "max_samples"),
        (fe.RandomForestClassifier(bootstrap=False, oob_score=True), "oob_score"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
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


@each([*taking("verbose", ESTIMATORS), fe.BaggingRegressor(Ridge())])
def test_only_verbose_shows_a_progress_bar(model, capsys):
    model, (X, y) = quick(model), numbers(model)
    model.fit(X, y)
    assert "%" not in "".join(capsys.readouterr())
    model.set_params(verbose=1).fit(X, y)
    assert "100%" in capsys.readouterr().err


def test_a_leaf_size_of_one_written_as_a_float_is_not_taken_for_all_the_rows():
    model = fe.GradientBoostingRegressor(min_samples_leaf=1.0)
    with pytest.raises(ValueError, match="min_samples_leaf"):
        model.fit(*numbers(model))
