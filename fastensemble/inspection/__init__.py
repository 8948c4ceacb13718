"""Diagnostics for ensembles, and plots of them."""

from fastensemble.inspection.curves import ErrorCurve, best_n_estimators, error_curve
from fastensemble.inspection.displays import (
    ErrorCurveDisplay,
    ImportanceDisplay,
    MarginDisplay,
    MarginLossDisplay,
)
from fastensemble.inspection.importance import importances
from fastensemble.inspection.margin import margins
from fastensemble.inspection.variance import MemberVariance, member_variance

__all__ = [
    "ErrorCurve",
    "ErrorCurveDisplay",
    "ImportanceDisplay",
    "MarginDisplay",
    "MarginLossDisplay",
    "MemberVariance",
    "best_n_estimators",
    "error_curve",
    "importances",
    "margins",
    "member_variance",
]
