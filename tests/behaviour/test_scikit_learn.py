import numpy as np
import pytest
import sklearn
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.behaviour.estimators import (
    BOOSTERS,
    COMMITTEES,
    ESTIMATORS,
    FORESTS,
    RANDOM_FORESTS,
    TREES,
    assert_same,
    each,
    estimate,
    mixed_frame,
    numbers,
    quick,
)

WEIGHTS_ARE_NOT_COPIES = {
    f"check_sample_weight_equivalence_on_{kind}_data": "As in scikit-learn's ensembles, sampling counts rows."
    for kind in ("dense", "sparse")
}


@parametrize_with_checks(
    [*BOOSTERS, *RANDOM_FORESTS], expected_failed_checks=lambda _: WEIGHTS_ARE_NOT_COPIES
)
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


@each(ESTIMATORS)
def test_a_pipeline_passes_frames_through(model):
    model, (frame, y) = quick(model), mixed_frame(model)
    scaler = make_column_transformer((StandardScaler(), ["size"]), remainder="passthrough").set_output(
        transform="pandas"
    )
    scaled = scaler.fit_transform(frame)
    pipeline = make_pipeline(scaler, clone(model)).fit(frame, y)
    assert_same(estimate(pipeline, frame), estimate(model.fit(scaled, y), scaled))


@each([*BOOSTERS, *RANDOM_FORESTS])
def test_grid_search_finds_the_better_setting(model):
    frame, y = mixed_frame(model)
    search = GridSearchCV(
        quick(model), {"min_samples_leaf": np.array([200, 5])}, cv=2, error_score="raise"
    ).fit(frame, y)
    assert search.best_params_ == {"min_samples_leaf": 5}
    assert_same(
        search.predict(frame), quick(model).set_params(min_samples_leaf=5).fit(frame, y).predict(frame)
    )


@each([model for model in ESTIMATORS if model not in COMMITTEES])  # whose members ask for them
def test_weights_are_routed_to_fit_and_score(model):
    model, (X, y), weights = quick(model), numbers(model), np.arange(300.0) % 5
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True).fit(X, y)
        scores = cross_validate(model, X, y, cv=KFold(2), params={"sample_weight": weights})["test_score"]
    assert scores[0] == model.fit(X[150:], y[150:], weights[150:]).score(X[:150], y[:150], weights[:150])


@each(BOOSTERS)
def test_validation_rows_are_routed_and_transformed_by_a_pipeline(model):
    (X, y), (new, y_new), scaler = numbers(model), numbers(model, seed=1), StandardScaler()
    direct = clone(model).fit(scaler.fit_transform(X + 9), y, X_val=scaler.transform(new + 9), y_val=y_new)
    with sklearn.config_context(enable_metadata_routing=True):
        steps = [("scale", scaler), ("boost", model.set_fit_request(X_val=True, y_val=True))]
        Pipeline(steps, transform_input=["X_val"]).fit(X + 9, y, X_val=new + 9, y_val=y_new)
    assert len(model.validation_score_) > 1
    assert_same(model.validation_score_, direct.validation_score_)


@each([*BOOSTERS, *FORESTS, *TREES])
def test_a_fitted_model_has_the_usual_attributes(model):
    frame, y = mixed_frame(model)
    parameters = model.get_params()
    assert model.fit(frame, y).get_params() == parameters
    assert model.n_features_in_ == 4
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert (model.feature_importances_ > 0).all()
    assert len(model.apply(frame)) == 400
    assert hasattr(model, "classes_") == is_classifier(model)
    assert repr(model) == f"{type(model).__name__}(n_jobs=1, random_state=0)"
