import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss, recall_score

from fastensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.behaviour.estimators import (
    BOOSTERS,
    CLASSIFIERS,
    ESTIMATORS,
    FORESTS,
    REGRESSORS,
    assert_same,
    configured,
    each,
    estimate,
    loss,
    mixed_frame,
    numbers,
    output,
)

ROBUST = [
    *(GradientBoostingRegressor(loss=name) for name in ("absolute_error", "huber", "quantile")),
    RandomForestRegressor(20, criterion="absolute_error"),
]
POSITIVE = [
    *(GradientBoostingRegressor(loss=name) for name in ("poisson", "gamma", "tweedie")),
    RandomForestRegressor(20, criterion="poisson"),
]


@each(ESTIMATORS)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, None])
def test_a_missing_or_infinite_target_is_an_error_that_counts_the_rows(model, value):
    X, y = numbers(model)
    with pytest.raises(ValueError, match="2 of 300 rows; the first is row 17"):
        model.fit(X, [value if row in (17, 200) else label for row, label in enumerate(y.tolist())])


@each(POSITIVE)
def test_a_target_outside_the_domain_is_an_error_that_counts_the_rows(model):
    X, y = numbers(model)
    y = np.exp(y)
    y[[17, 200]] = 0 if getattr(model, "loss", None) == "gamma" else -1
    with pytest.raises(ValueError, match="2 of 300 rows; the first is row 17"):
        model.fit(X, y)


def assert_within_the_spread_of_seeds(model, X, y, new, y_new, predicted):
    errors = [loss(configured(model, random_state=seed).fit(X, y), new, y_new) for seed in range(4)]
    assert abs(np.mean((predicted - y_new) ** 2) - errors[0]) <= max(np.ptp(errors), 1e-6 * errors[0])


@each(REGRESSORS + ROBUST)
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e25, 0), (1, 1e9)])
def test_predictions_follow_a_scaled_or_shifted_target(model, scale, shift):
    (frame, y), (new, y_new) = mixed_frame(model), mixed_frame(model, 3000, seed=1)
    predicted = (clone(model).fit(frame, y * scale + shift).predict(new) - shift) / scale
    assert_within_the_spread_of_seeds(model, frame, y, new, y_new, predicted)


@each(POSITIVE)
@pytest.mark.parametrize("scale", [1e-9, 1e25])
def test_predictions_follow_a_scaled_positive_target(model, scale):
    (X, y), (new, y_new) = numbers(model), numbers(model, 3000, seed=1)
    y, y_new = np.exp(y / 2), np.exp(y_new / 2)
    assert_within_the_spread_of_seeds(
        model, X, y, new, y_new, clone(model).fit(X, y * scale).predict(new) / scale
    )


@each(REGRESSORS + ROBUST)
def test_scaling_the_target_by_a_power_of_two_scales_predictions_exactly(model):
    frame, y = mixed_frame(model)
    expected = model.fit(frame, y).predict(frame)
    for scale in (2.0**-30, 2.0**83):
        assert_same(model.fit(frame, y * scale).predict(frame), expected * scale)


@each(REGRESSORS + ROBUST + POSITIVE)
def test_a_constant_target_is_predicted(model):
    X, _ = numbers(model)
    np.testing.assert_allclose(model.fit(X, np.full(300, 0.1)).predict(X), 0.1, rtol=1e-6)


@each(CLASSIFIERS)
@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-7, 2**40], [2.0, 5.0]], ids=str)
def test_labels_may_be_strings_booleans_or_integers_with_gaps(model, labels):
    (X, y), labels = numbers(model), np.array(labels)
    plain = clone(model).fit(X, y)
    assert_same(model.fit(X, labels[y]).predict_proba(X), plain.predict_proba(X))
    np.testing.assert_array_equal(model.classes_, labels, strict=True)
    np.testing.assert_array_equal(model.predict(X), labels[plain.predict(X)], strict=True)


@each([*CLASSIFIERS, GradientBoostingClassifier(early_stopping=True), RandomForestClassifier(oob_score=True)])
@pytest.mark.parametrize("odd", ["a", "c", "e"])
@pytest.mark.parametrize("weightless", [False, True], ids=["one row", "no weight"])
def test_a_class_with_one_row_no_weight_or_no_rows_breaks_nothing(model, odd, weightless):
    frame, y = mixed_frame(model)
    labels = np.array(["b", "d"])[y]
    labels[: 20 if weightless else 1] = odd
    declared = pd.Series(pd.Categorical(labels, ["unused", "d", odd, "b"]))
    model.fit(frame, declared, (labels != odd) * 1.0 if weightless else None)
    assert model.classes_.tolist() == sorted(["b", "d", odd])
    probabilities = model.predict_proba(frame)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities[:, model.classes_ == odd].mean() < (1e-6 if weightless else 0.02)
    assert model.score(frame[20:], labels[20:]) > 0.85
    assert np.isfinite(getattr(model, "validation_score_", 0)).all()
    assert getattr(model, "oob_score_", 1) > 0.7


@each([*ESTIMATORS, *ROBUST, GradientBoostingClassifier(class_weight="balanced", early_stopping=True)])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_row_of_weight_zero_is_absent(model, weighted):
    (frame, y), rng = mixed_frame(model, 700), np.random.default_rng(0)
    is_present, weights = rng.random(700) < 0.7, rng.uniform(0.5, 2, 700) if weighted else np.ones(700)
    frame.loc[~is_present, "size"] *= 100
    frame.loc[~is_present & (np.arange(700) % 2 == 0), "shop"] = "a shop without weight"
    model.set_params(min_samples_leaf=0.02, max_bins=20)
    without = clone(model).fit(frame[is_present], y[is_present], weights[is_present])
    assert_same(output(model.fit(frame, y, weights * is_present), frame), output(without, frame))


@each(BOOSTERS)
def test_a_validation_row_of_weight_zero_is_absent(model):
    (X, y), (new, y_new), weights = numbers(model), numbers(model, seed=1), np.arange(300) % 3
    kept = weights > 0
    without = clone(model).fit(X, y, X_val=new[kept], y_val=y_new[kept], sample_weight_val=weights[kept])
    model.fit(X, y, X_val=new, y_val=y_new, sample_weight_val=weights)
    assert_same(model.validation_score_, without.validation_score_)


@each(ESTIMATORS)
def test_negative_non_finite_and_all_zero_weights_are_an_error(model):
    X, y = numbers(model)
    for value in (-1, np.nan, np.inf):
        with pytest.raises(ValueError, match=r"sample_weight.*row 17"):
            model.fit(X, y, np.where(np.arange(300) == 17, value, 1))
    with pytest.raises(ValueError, match="sample_weight is zero"):
        model.fit(X, y, np.zeros(300))


@each(ESTIMATORS + ROBUST)
def test_weights_are_relative(model):
    (frame, y), weights = mixed_frame(model), np.random.default_rng(0).uniform(0.1, 3, 400)
    expected = output(model.fit(frame, y, weights), frame)
    for scale in (1e-8, 1e8):
        np.testing.assert_allclose(output(model.fit(frame, y, weights * scale), frame), expected, atol=1e-5)
    assert_same(output(model.fit(frame, y, np.full(400, 1e-8)), frame), output(model.fit(frame, y), frame))


@each(ESTIMATORS)
@pytest.mark.parametrize("heavy_row", [0, 1, 2])
def test_one_huge_weight_does_not_drown_the_other_rows(model, heavy_row):
    (X, y), (new, y_new) = numbers(model, 2500), numbers(model, 3000, seed=1)
    plain = loss(model.fit(X, y), new, y_new)
    assert loss(model.fit(X, y, np.where(np.arange(2500) == heavy_row, 1e6, 1)), new, y_new) < 1.15 * plain


@each(
    [
        *CLASSIFIERS,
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


@each(ESTIMATORS)
@pytest.mark.parametrize("n_levels", [300, 1500])
def test_an_id_column_of_noise_raises_neither_out_of_bag_scores_nor_importances(model, n_levels):
    (X, y), rng = numbers(model, 1500, 3), np.random.default_rng(1)
    frame = pd.DataFrame(X, columns=["a", "b", "noise"])
    with_ids = frame.assign(id=(rng.permutation(1500) % n_levels).astype(str))
    if "oob_score" in model.get_params():
        plain = model.set_params(oob_score=True).fit(frame, y).oob_score_
        assert model.fit(with_ids, y).oob_score_ < plain + 0.015
    *_, noise, ids = model.fit(with_ids, y).feature_importances_
    assert ids < noise + 0.02


@each(FORESTS)
def test_out_of_bag_scores_stay_honest_when_levels_are_encoded_from_the_target(model):
    gaps = []
    for rng in map(np.random.default_rng, range(4)):
        level = rng.integers(600, size=12_000)
        y = (rng.normal(size=600)[level] + rng.normal(size=12_000) > 0).astype(int)
        frame = pd.DataFrame({"level": level.astype(str), "noise": rng.random(12_000)})
        model.set_params(oob_score=True, n_estimators=50).fit(frame[:3000], y[:3000])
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
