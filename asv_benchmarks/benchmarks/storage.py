"""Saving and loading fully grown forests."""

import tempfile
from functools import cache
from pathlib import Path

from fastensemble.storage import load

from .cases import CASES
from .measuring import Fitting, unit


@cache
def _fitted(case):
    return CASES[case].model().fit(*CASES[case].data()[:3])


class SavedForest(Fitting):
    param_names, params = ("case",), ("forest", "forest-regression")

    def setup(self, case):
        self.folder = tempfile.TemporaryDirectory()
        self.model, self.path = _fitted(case), Path(self.folder.name, "model.fe")
        self.model.save(self.path)

    def teardown(self, case):
        self.folder.cleanup()

    def time_save(self, case):
        self.model.save(self.path)

    def time_load(self, case):
        load(self.path)

    @unit("bytes")
    def track_model_bytes(self, case):
        return self.path.stat().st_size
