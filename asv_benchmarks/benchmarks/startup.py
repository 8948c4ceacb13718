"""What a new process pays before its first result. Each benchmark returns (timed code, setup code)."""

from .measuring import Fitting

PREAMBLE = """
import os, tempfile
import numpy as np
from fastensemble import GradientBoostingClassifier

X = np.random.default_rng(0).standard_normal((5000, 10))
"""
EMPTY_CACHE = """
folder = tempfile.TemporaryDirectory()
os.environ["FASTENSEMBLE_CACHE_DIR"] = folder.name
"""
FIRST_FIT = "GradientBoostingClassifier(n_estimators=1).fit(X, X[:, 0] > 0)"


class Startup(Fitting):
    def setup(self):
        exec(PREAMBLE + FIRST_FIT, {})  # fills the cache

    def timeraw_import_after_scikit_learn(self):
        return "import fastensemble", "import sklearn"

    def timeraw_first_fit_from_the_cache(self):
        return FIRST_FIT, PREAMBLE

    def timeraw_first_fit_with_compiling(self):
        return FIRST_FIT, PREAMBLE + EMPTY_CACHE
