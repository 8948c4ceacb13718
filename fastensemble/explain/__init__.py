"""Reading a fitted model: Shapley values, partial dependence, and its trees one by one or as a table."""

from fastensemble.explain.attributions import shap_explanation
from fastensemble.explain.dependence import PartialDependence, partial_dependence
from fastensemble.explain.displays import DependenceDisplay, ShapDisplay

__all__ = ["DependenceDisplay", "PartialDependence", "ShapDisplay", "partial_dependence", "shap_explanation"]
