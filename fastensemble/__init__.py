"""Fast ensemble learners with scikit-learn's API."""

from fastensemble.boosting.estimators import GradientBoostingClassifier, GradientBoostingRegressor
from fastensemble.boosting.offset_scoring import offset_scorer
from fastensemble.boosting.supervision import Stage
from fastensemble.compilation import warmup
from fastensemble.data.streaming.batches import Batches, predict_batches
from fastensemble.data.streaming.binned import BinnedTable
from fastensemble.forest.estimators import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fastensemble.meta.adaboost_r2 import AdaBoostRegressor
from fastensemble.meta.adaboost_samme import AdaBoostClassifier
from fastensemble.meta.bagging import BaggingClassifier, BaggingRegressor
from fastensemble.meta.stacking import StackingClassifier, StackingRegressor
from fastensemble.meta.voting import VotingClassifier, VotingRegressor
from fastensemble.storage import ModelFileError, load
from fastensemble.tree.estimators import DecisionTreeClassifier, DecisionTreeRegressor
from fastensemble.uncertainty.conformal import ConformalRegressor

__version__ = "0.1.0.dev0"
__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "Batches",
    "BinnedTable",
    "ConformalRegressor",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "ModelFileError",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "StackingClassifier",
    "StackingRegressor",
    "Stage",
    "VotingClassifier",
    "VotingRegressor",
    "load",
    "offset_scorer",
    "predict_batches",
    "warmup",
]
