"""Single decision trees, and showing them as text or as a plot."""

from fastensemble.tree.estimators import DecisionTreeClassifier, DecisionTreeRegressor
from fastensemble.tree.plot import plot_tree
from fastensemble.tree.text import export_text

__all__ = ["DecisionTreeClassifier", "DecisionTreeRegressor", "export_text", "plot_tree"]
