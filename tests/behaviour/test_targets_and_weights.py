import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss, recall_score

from fastensemble import (
    BaggingClassifier,
    DecisionTreeClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.behaviour.combinations import lacking
from tests.behaviour.estimators import (
    ADABOOST,
    BAGGING,
    BOOSTERS,
    COMBINATIONS,
    ESTIMATORS,
    EVERY,
    FORESTS,
    RANDOM_FORESTS,
    TREES,
    assert_same,
    classifiers,
    configured,
    each,
    estimate,
    loss,
    mixed_frame,
    name_of,
    numbers,
    offering,
    output,
    quick,
    regressors,
    throughout,
)

CLASSIFIERS, REGRESSORS = lacking("outputs", classifiers(EVERY)), regressors(EVERY)
ROBUST = [
    *(GradientBoostingRegressor(loss=name) for name in ("absolute_error", "huber", "quantile")),
    RandomForestRegressor(20, criterion="absolute_error"),
]
POSITIVE = [
    *(GradientBoostingRegressor(loss=name) for name in ("poisson", "gamma", "tweedie")),
    RandomForestRegressor(20, criterion="poisson"),
]


def has_linear_final(model):
    return getattr(model, "final_estimator", "") is None


def balances_classes(model):
    return any(value == "balanced" for name, value in model.get_params().items() if "class_weight" in name)


@each(EVERY)
def test_a_missing_or_infinite_target_is_an_error_that_counts_the_rows(model):
    X, y = numbers(model)
    for value in (np.nan, np.inf, -np.inf, None):
        with pytest.raises(ValueError, match="2 of 300 rows; the first is row 17"):
            model.fit(X, [value if row in (17, 200) else label for row, label in enumerate(y.tolist())])


@each(POSITIVE)
def test_a_target_outside_the_domain_is_an_error_that_counts_the_rows(model):
    X, y = numbers(model)
    y = np.exp(y)
    y[[17, 200]] = 0 if getattr(model, "loss", None) == "gamma" else -1
    with pytest.raises(ValueError, match="2 of 300 rows; the first is row 17"):
        model.fit(X, y)


def assert_follows(model, X, y, new, y_new, moves):
    """The held-out loss stays within the spread between seeds, which is found only if it changes at all."""
    errors = [loss(model.fit(X, y), new, y_new)]
    for scale, shift in moves:
        predicted = (model.fit(X, y * scale + shift).predict(new) - shift) / scale
        change = abs(np.mean((predicted - y_new) ** 2) - errors[0])
        if change > 1e-6 * errors[0] and len(errors) == 1:
            errors += [loss(configured(model, random_state=seed).fit(X, y), new, y_new) for seed in (1, 2, 3)]
        assert change <= max(np.ptp(errors), 1e-6 * errors[0]), (scale, shift)


@each(REGRESSORS + ROBUST)
def test_predictions_follow_a_scaled_or_shifted_target(model):
    (frame, y), (new, y_new) = mixed_frame(model), mixed_frame(model, 3000, seed=1)
    assert_follows(model, frame, y, new, y_new, [(1e-9, 0), (1e25, 0), (1, 1e9)])


@each(POSITIVE)
def test_predictions_follow_a_scaled_positive_target(model):
    (X, y), (new, y_new) = numbers(model), numbers(model, 3000, seed=1)
    y, y_new = np.exp(y / 2), np.exp(y_new / 2)
    assert_follows(model, X, y, new, y_new, [(1e-9, 0), (1e25, 0)])


@each([model for model in REGRESSORS + ROBUST if not has_linear_final(model)])
def test_scaling_the_target_by_a_power_of_two_scales_predictions_exactly(model):
    model, (frame, y) = quick(model), mixed_frame(model)
    expected = output(model.fit(frame, y), frame)
    for scale in (2.0**-30, 2.0**83):
        scaled = output(model.fit(frame, y * scale), frame) / scale
        # The constant that one's own loss starts from is found by a search.
        np.testing.assert_allclose(scaled, expected, rtol=0, atol=1e-12 * callable(getattr(model, "loss", 0)))


@each(REGRESSORS + ROBUST + POSITIVE)
def test_a_constant_target_is_predicted(model):
    X, _ = numbers(model)
    np.testing.assert_allclose(model.fit(X, np.full(300, 0.1)).predict(X), 0.1, rtol=1e-6)


@each(classifiers(EVERY))
def test_labels_may_be_strings_booleans_or_integers_with_gaps(model):
    model, (X, y) = quick(model), numbers(model)
    plain = clone(model).fit(X, y)
    for labels in map(np.array, [["no", "yes"], [False, True], [-7, 2**40], [2.0, 5.0]]):
        assert_same(output(model.fit(X, labels[y]), X), output(plain, X))
        has_one = not isinstance(model.classes_, list)  # several columns of text are kept as objects
        np.testing.assert_array_equal(
            model.classes_ if has_one else model.classes_[1], labels, strict=has_one
        )
        np.testing.assert_array_equal(model.predict(X), labels[plain.predict(X)], strict=has_one)


@each([*CLASSIFIERS, GradientBoostingClassifier(early_stopping=True), RandomForestClassifier(oob_score=True)])
@pytest.mark.parametrize(("odd", "weightless"), [("a", False), ("e", False), ("c", True)])
@pytest.mark.filterwarnings("ignore:The least populated class")
def test_a_class_with_one_row_no_weight_or_no_rows_breaks_nothing(model, odd, weightless):
    frame, y = mixed_frame(model)
    labels = np.array(["b", "d"])[y]
    labels[: 20 if weightless else 1] = odd
    declared = pd.Series(pd.Categorical(labels, ["unused", "d", odd, "b"]))
    model.fit(frame, declared, (labels != odd) * 1.0 if weightless else None)
    assert model.classes_.tolist() == sorted(["b", "d", odd])
    probabilities = model.predict_proba(frame)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    if weightless or not (hasattr(model, "algorithm") or balances_classes(model)):  # those lift a rare class
        assert probabilities[:, model.classes_ == odd].mean() < (1e-6 if weightless else 0.02)
    assert np.mean(model.predict(frame) == odd) < 0.02
    assert model.score(frame[20:], labels[20:]) > (0.75 if hasattr(model, "algorithm") else 0.85)
    assert np.isfinite(getattr(model, "validation_score_", 0)).all()
    assert getattr(model, "oob_score_", 1) > 0.7


@each([*EVERY, *ROBUST, GradientBoostingClassifier(class_weight="balanced", early_stopping=True)])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_row_of_weight_zero_is_absent(model, weighted):
    (frame, y), rng = mixed_frame(model, 700), np.random.default_rng(0)
    is_present, weights = rng.random(700) < 0.7, rng.uniform(0.5, 2, 700) if weighted else np.ones(700)
    frame.loc[~is_present, "size"] *= 100
    frame.loc[~is_present & (np.arange(700) % 2 == 0), "shop"] = "a shop without weight"
    model = throughout(model, min_samples_leaf=0.02, max_bins=20)
    without = clone(model).fit(frame[is_present], y[is_present], weights[is_present])
    assert_same(output(model.fit(frame, y, weights * is_present), frame), output(without, frame))


@each(BOOSTERS)
def test_a_validation_row_of_weight_zero_is_absent(model):
    (X, y), (new, y_new), weights = numbers(model), numbers(model, seed=1), np.arange(300) % 3
    kept = weights > 0
    without = clone(model).fit(X, y, X_val=new[kept], y_val=y_new[kept], sample_weight_val=weights[kept])
    model.fit(X, y, X_val=new, y_val=y_new, sample_weight_val=weights)
    assert_same(model.validation_score_, without.validation_score_)


@each(EVERY)
def test_negative_non_finite_and_all_zero_weights_are_an_error(model):
    X, y = numbers(model)
    for value in (-1, np.nan, np.inf):
        with pytest.raises(ValueError, match=r"sample_weight.*row 17"):
            model.fit(X, y, np.where(np.arange(300) == 17, value, 1))
    with pytest.raises(ValueError, match="sample_weight is zero"):
        model.fit(X, y, np.zeros(300))


@each(EVERY + ROBUST)
def test_weights_are_relative(model):
    (frame, y), weights = mixed_frame(model), np.random.default_rng(0).uniform(0.1, 3, 400)
    expected = output(model.fit(frame, y, weights), frame)
    for scale in (1e-8, 1e8):
        np.testing.assert_allclose(output(model.fit(frame, y, weights * scale), frame), expected, atol=1e-5)
    unweighted = output(model.fit(frame, y), frame)
    assert not np.allclose(unweighted, expected)
    assert_same(output(model.fit(frame, y, np.full(400, 1e-8)), frame), unweighted)


def is_local(model):
    """A heavy row rightly decides what all rows share: a class's weight, or how members are mixed."""
    shares = has_linear_final(model) or balances_classes(model) or getattr(model, "weights", None) == "auto"
    is_calibrated_by_group = hasattr(model, "coverage") and model in COMBINATIONS  # it refuses such weights
    return not (shares or is_calibrated_by_group or hasattr(model, "staged_score"))


@each(ADABOOST)
def test_one_huge_weight_costs_adaboost_only_its_first_rounds(model):
    (X, y), (new, y_new) = numbers(model, 1500), numbers(model, 2000, seed=1)
    plain = model.fit(X, y).score(new, y_new)
    assert model.fit(X, y, np.where(np.arange(1500) == 0, 1e6, 1)).score(new, y_new) > plain - 0.05


@each(filter(is_local, EVERY))
def test_one_huge_weight_does_not_drown_the_other_rows(model):
    if getattr(model, "loss", None) == "huber":  # it starts at the heavy row's target, and takes short steps
        model.set_params(n_estimators=40)
    elif isinstance(model, tuple(map(type, FORESTS))):
        model.set_params(n_estimators=30)
    (X, y), (new, y_new) = numbers(model, 2500), numbers(model, 3000, seed=1)
    plain = loss(model.fit(X, y), new, y_new)
    for is_heavy in np.eye(3, 2500, dtype=bool):
        assert loss(model.fit(X, y, np.where(is_heavy, 1e6, 1)), new, y_new) < 1.15 * plain


@each(
    [
        *(
            model for model in classifiers(ESTIMATORS) if not has_linear_final(model)
        ),  # whose penalty shrinks it
        *(
            GradientBoostingClassifier(n_estimators=30, learning_rate=1.0, l2_regularization=0.0, loss=name)
            for name in ("log_loss", "exponential")
        ),
    ]
)
def test_a_rare_class_does_not_blow_up_a_newton_step(model):
    X, y = np.zeros((20_000, 1)), np.zeros(20_000, int)
    X[::500], y[::1000] = 1, 1
    unflagged, flagged = estimate(model.fit(X, y), [[0], [1]])
    assert flagged == pytest.approx(0.5, abs=0.1)
    assert unflagged < 0.001


def imbalanced(n_rows, seed):
    rng = np.random.default_rng(seed)
    y = (rng.random(n_rows) < 0.1).astype(int)
    return rng.normal(size=(n_rows, 3)) + y[:, None], y


@each([RandomForestClassifier(oob_score=True), RandomForestClassifier(oob_score=True, min_samples_leaf=20)])
@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample"])
def test_balanced_out_of_bag_recall_is_close_to_held_out_recall(model, class_weight):
    """One table's recall has a sampling error of 0.04, so several are averaged."""
    gaps = []
    for seed in range(6):
        (X, y), (new, y_new) = imbalanced(4000, seed), imbalanced(8000, 100 + seed)
        model.set_params(class_weight=class_weight, n_estimators=50).fit(X, y)
        gaps.append(
            recall_score(y, model.oob_decision_function_.argmax(axis=1))
            - recall_score(y_new, model.predict(new))
        )
    assert abs(np.mean(gaps)) < 0.04


def test_balanced_bagging_has_an_out_of_bag_recall_close_to_the_held_out_one():
    (X, y), (new, y_new) = imbalanced(15_000, 0), imbalanced(15_000, 1)
    tree = DecisionTreeClassifier(class_weight="balanced", max_depth=5)
    model = BaggingClassifier(tree, 30, oob_score=True, random_state=0).fit(X, y)
    held_out = recall_score(y_new, model.predict(new))
    assert held_out > 0.7
    assert recall_score(y, model.oob_decision_function_.argmax(axis=1)) == pytest.approx(held_out, abs=0.04)


@each([GradientBoostingClassifier(), GradientBoostingClassifier(n_estimators=300, early_stopping=True)])
def test_early_stopping_uses_the_class_weights(model):
    (X, y), (new, y_new) = imbalanced(1500, 0), imbalanced(1000, 1)
    factors = 1 / np.bincount(y)
    weighted = clone(model).fit(X, y, factors[y])
    model.set_params(class_weight="balanced").fit(X, y)
    np.testing.assert_allclose(model.validation_score_, weighted.validation_score_, rtol=1e-5)
    model.fit(X, y, X_val=new, y_val=y_new)
    expected = log_loss(y_new, model.predict_proba(new), sample_weight=factors[y_new])
    assert model.validation_score_[-1] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("model", "n_levels"),
    [(model, 300) for model in offering("feature_importances_", EVERY)]
    + [(model, 1500) for model in [*BOOSTERS, *RANDOM_FORESTS, *TREES]],
    ids=lambda value: name_of(value) if hasattr(value, "fit") else None,
    indirect=["model"],
)
def test_an_id_column_of_noise_raises_neither_out_of_bag_scores_nor_importances(model, n_levels):
    (X, y), rng = numbers(model, 1500, 3), np.random.default_rng(1)
    frame = pd.DataFrame(X, columns=["a", "b", "noise"])
    with_ids = frame.assign(id=(rng.permutation(1500) % n_levels).astype(str))
    if "oob_score" in model.get_params():
        if isinstance(model, ExtraTreesClassifier):  # the square root would rise with a fourth column
            model.set_params(max_features=2)
        n_trees = 100 if isinstance(model, RandomForestClassifier) else 24
        plain = (
            model.set_params(oob_score=True, bootstrap=True, n_estimators=n_trees).fit(frame, y).oob_score_
        )
        assert model.fit(with_ids, y).oob_score_ < plain + 0.015
    *_, noise, ids = model.fit(with_ids, y).feature_importances_
    assert ids < noise + 0.02


@each([*FORESTS, *BAGGING])
def test_out_of_bag_scores_stay_honest_when_levels_are_encoded_from_the_target(model):
    gaps = []
    for rng in map(np.random.default_rng, range(4)):
        level = rng.integers(600, size=12_000)
        y = (rng.normal(size=600)[level] + rng.normal(size=12_000) > 0).astype(int)
        frame = pd.DataFrame({"level": level.astype(str), "noise": rng.random(12_000)})
        model.set_params(oob_score=True, bootstrap=True, n_estimators=50).fit(frame[:3000], y[:3000])
        gaps.append(model.oob_score_ - model.score(frame[3000:], y[3000:]))
    assert np.mean(gaps) < 0.015


@each([GradientBoostingRegressor(), GradientBoostingRegressor(n_estimators=300, early_stopping=True)])
def test_one_huge_weight_does_not_decide_early_stopping_alone(model):
    (X, y), (new, y_new) = numbers(model, 500, 2), numbers(model, 3000, 2, seed=1)
    plain = loss(model.fit(X, y), new, y_new)
    errors = []
    for is_heavy in np.eye(25, 500, dtype=bool):  # some of these rows will be drawn for validation
        model.fit(X, np.where(is_heavy, y.mean(), y), np.where(is_heavy, 1e6, 1))
        errors.append(loss(model, new, y_new))
    assert max(errors) < 1.5 * plain


@each(lacking("outputs", classifiers(ESTIMATORS)))
def test_score_takes_all_the_labels_that_fit_takes(model):
    model, (X, y) = quick(model), numbers(model)
    expected = np.mean(model.fit(X, y).predict(X) == y)
    for labels in (y.astype(object), pd.Series(y > 0, dtype=object), pd.cut(y, [-1, 0, 1])):
        assert model.fit(X, labels).score(X, labels) == expected
        if hasattr(model, "staged_score"):
            assert list(model.staged_score(X, labels))[-1] == expected


@each(ESTIMATORS)
def test_a_columns_name_in_place_of_its_values_is_refused_plainly(model):
    frame, y = mixed_frame(model)
    with pytest.raises(ValueError, match=r"sample_weight is 'size'.*the column's values"):
        model.fit(frame, y, "size")
    with pytest.raises(ValueError, match=r"y is 'size'.*the column's values"):
        model.fit(frame, "size")
