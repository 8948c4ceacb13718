"""Fitting and predicting through the public calls."""

from dataclasses import replace

from . import datasets
from .cases import CASES, FRAME_LIBRARIES, LOSSES, SETTINGS, SHAPES, STRINGS, Case, as_frame_of, predictor_of
from .measuring import Fitting, peak_bytes, unit


class Fit(Fitting):
    param_names, params = ("case",), (*SHAPES, *SETTINGS, *LOSSES)

    def setup(self, case):
        self.prepare(case)

    def time_fit(self, case):
        self.fit()


class FitMemory(Fitting):
    param_names, params = ("case",), ("tall", "wide", "multiclass", "frame", "forest")

    def setup(self, case):
        self.prepare(case)

    def peakmem_fit(self, case):
        self.fit()

    @unit("bytes per cell")
    def track_memory_beyond_the_table(self, case):
        return peak_bytes(self.fit) / self.data.X.size


class _Predicting:
    """A case is fitted once, and its model serves all the samples of the process."""

    fitted = {}  # noqa: RUF012

    def prepare(self, name):
        if name not in self.fitted:
            data = CASES[name].data()
            self.fitted[name] = predictor_of(CASES[name].model().fit(*data[:3])), data.X_test
        self.predict, self.X = self.fitted[name]
        self.predict(self.X[:100])


class Predict(_Predicting):
    param_names, params = ("case",), tuple(SHAPES)

    def setup(self, case):
        self.prepare(case)

    def time_batch(self, case):
        self.predict(self.X)


class PredictMemory(_Predicting):
    param_names, params = ("case",), ("tall", "forest")

    def setup(self, case):
        self.prepare(case)

    @unit("bytes")
    def track_peak_bytes(self, case):
        return peak_bytes(self.predict, self.X)


class OneRow(_Predicting):
    param_names, params = ("case",), ("tall", "multiclass", "frame", "forest")

    def setup(self, case):
        self.prepare(case)
        self.row = self.X[:1]
        self.predict(self.row)

    def time_one_row(self, case):
        self.predict(self.row)


class FramesOfStrings(Fitting):
    """The model is one stump, so reading and binning are nearly all of the fit."""

    param_names, params = ("library",), FRAME_LIBRARIES

    def setup(self, library):
        self.prepare(STRINGS)
        self.data = self.data._replace(X=as_frame_of(library, self.data.X))

    def time_read_and_bin(self, library):
        self.fit()


class HugeSparse(Fitting):
    """1,000,000 x 100,000, with 0.02% of the cells filled."""

    repeat = 2

    def setup(self):
        case = Case(1_000_000, 100_000, table=datasets.sparse_table, changes={"n_estimators": 10})
        self.data, self.model = case.data(), case.model()
        small = replace(case, n_columns=1000)
        small.model().fit(*small.data(scale=0)[:3])

    def time_fit(self):
        self.fit()

    def peakmem_fit(self):
        self.fit()
