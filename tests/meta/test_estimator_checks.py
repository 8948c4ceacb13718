"""scikit-learn's own checks. They fail only where they fail for its estimator of the same name."""

from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastensemble as fe

CLASSIFIERS = [("linear", LogisticRegression()), ("tree", fe.DecisionTreeClassifier(random_state=0))]
REGRESSORS = [("linear", Ridge(tol=1e-12)), ("tree", fe.DecisionTreeRegressor(random_state=0))]
ESTIMATORS = [
    fe.DecisionTreeClassifier(),
    fe.DecisionTreeRegressor(),
    fe.ExtraTreesClassifier(5),
    fe.ExtraTreesRegressor(5),
    fe.BaggingClassifier(n_estimators=5),
    fe.BaggingRegressor(n_estimators=5),
    fe.BaggingClassifier(DecisionTreeClassifier()),
    fe.AdaBoostClassifier(n_estimators=5),
    fe.AdaBoostClassifier(LogisticRegression(C=1000), n_estimators=3, algorithm="SAMME"),
    fe.AdaBoostRegressor(n_estimators=5),
    fe.VotingClassifier(CLASSIFIERS, voting="soft"),
    fe.VotingRegressor(REGRESSORS),
    fe.StackingClassifier(CLASSIFIERS, cv=2),
    fe.StackingRegressor(REGRESSORS, cv=2),
]


def expected_failures(estimator):
    if not type(estimator).__name__.startswith(("Bagging", "AdaBoost")):
        return {}
    reason = "a weight is not a repeated row when rows are drawn or reweighted"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_passes_scikit_learns_check(estimator, check):
    check(estimator)
