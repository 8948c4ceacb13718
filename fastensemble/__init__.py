"""Fast ensemble learners with scikit-learn's API."""

from fastensemble.boosting.estimators import GradientBoostingClassifier, GradientBoostingRegressor
from fastensemble.forest.estimators import RandomForestClassifier, RandomForestRegressor

__version__ = "0.1.0.dev0"
__all__ = [
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
