"""Builds the manual and the API reference: `sphinx-build -W docs build/manual`."""

import re

project = "fastensemble"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
html_theme = "furo"
default_role = "code"
myst_heading_anchors = 3
napoleon_use_ivar = True
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": "BaseEstimator,BaseException,tuple"}
suppress_warnings = ["ref.ref", "ref.term"]  # inherited docstrings point into scikit-learn's manual


def setup(app):
    def escape_fitted_names(app, kind, name, member, options, lines):
        """In reStructuredText, `(n_features_in_,)` would be a link."""
        lines[:] = [re.sub(r"(?<=[a-z])_(?=,\)|\)$)", r"\\_", line) for line in lines]

    def skip_routing(app, kind, name, member, skip, options):
        return name.endswith(("_request", "_routing")) or None

    app.connect("autodoc-process-docstring", escape_fitted_names)
    app.connect("autodoc-skip-member", skip_routing)
