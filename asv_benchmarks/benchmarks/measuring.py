"""What the suites share."""

import tracemalloc
from unittest import mock

from .cases import CASES


def unit(name):
    def label(benchmark):
        benchmark.unit = name
        return benchmark

    return label


def peak_bytes(function, *arguments):
    """The most that a call holds at once in arrays. It misses the mapped buffers of unjoined deep trees."""
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def spy_on(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


class Fitting:
    """Long calls: one to a sample, and ten samples in two rounds."""

    number, repeat, rounds, warmup_time = 1, 5, 2, 0

    def prepare(self, case, **changes):
        """The data and a model, with the kernels that they need loaded."""
        case = CASES[case] if isinstance(case, str) else case
        self.data, self.model = case.data(), case.model(**changes)
        case.model(n_estimators=1).fit(*case.data(scale=0)[:3])

    def fit(self):
        return self.model.fit(*self.data[:3])
