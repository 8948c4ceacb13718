"""Each stage of the kernels by itself, on one thread and in CPU time, with the arguments of a real fit."""

import time
from functools import cache, partial

from fastensemble.backends import cpu
from fastensemble.backends.cpu.booster import CpuBooster
from fastensemble.data import features
from fastensemble.model.predictor import Predictor
from fastensemble_kernels.cpu.boosting.grow import advance_tree
from fastensemble_kernels.cpu.team import lead_job, new_team

from .cases import CASES
from .measuring import peak_bytes, spy_on, unit


def _as_called(owner, name, case):
    """A function, bound to what the fit of one tree passes to it."""
    with spy_on(owner, name) as spy:
        CASES[case].model(threads=1, n_estimators=1).fit(*CASES[case].data()[:3])
    return partial(getattr(owner, name), *spy.call_args.args, **spy.call_args.kwargs)


def _new_booster(bins, task, n_threads):
    booster = CpuBooster(bins, task, new_team(n_threads))
    booster.evaluate(task.loss.parameter)
    return booster


def _booster(case="tall"):
    return _new_booster(*_as_called(cpu, "booster", case).args)


def _paused_grower(n_batches, booster=None):
    """A grower that has built some batches of histograms, and has not scanned the last."""
    grower = (booster or _booster()).grower
    grower.defers_scans = True
    for _ in range(n_batches):
        advance_tree(grower)
    return grower


def _job(grower, task, n_tasks):
    return lambda: lead_job(grower.team, task, grower.address, n_tasks)


def _words():
    """With the gradients, which the words overwrite."""
    booster = _booster()
    grower = _paused_grower(1, booster)
    make_words = _job(grower, grower.rules.make_words, grower.rows.n_blocks)
    return lambda: (booster.evaluate(booster.task.loss.parameter), make_words())


def _root_histogram():
    grower = _paused_grower(1)
    return _job(grower, grower.rules.build_histogram, grower.panels.count)


def _child_histogram():
    grower = _paused_grower(2)
    return _job(grower, grower.rules.build_histogram, grower.panels.count)


def _split_search():
    grower = _paused_grower(1)
    return _job(grower, grower.rules.scan_panel, grower.panels.count)


def _partition():
    grower = _paused_grower(2)
    return _job(grower, grower.rules.partition, grower.n_row_tasks)


def _leaf_search():
    booster = _booster("quantile")
    [tree] = booster.grow_round(0)
    return _job(booster.grower, booster.grower.rules.measure_leaf, len(tree))


def _score_update():
    booster = _booster()
    booster.grow_round(0)
    return _job(booster.grower, booster.grower.rules.update_scores, booster.rows.n_blocks)


def _boosted_tree():
    arguments = _as_called(cpu, "booster", "tall").args
    return lambda: _new_booster(*arguments).grow_round(0)


def _forest_tree():
    grow_forest = _as_called(cpu, "grow_forest", "forest")
    return lambda: list(grow_forest())


def _fitted(case):
    data = CASES[case].data()
    return CASES[case].model(threads=1, n_estimators=10).fit(*data[:3]), data.X_test


def _packing():
    model = _fitted("forest")[0].model_
    return partial(Predictor, model.features, model.trees, model.baseline, 1)


def _predicting(case):
    model, X = _fitted(case)
    return partial(model.predict_proba, X)


# A stage is set up by a function that returns the call to measure.
ALLOCATING = {
    "edges": lambda: _as_called(features, "find_edges", "tall"),
    "binning": lambda: _as_called(cpu, "bin_tables", "tall"),
    "boosted tree": _boosted_tree,
    "forest tree": _forest_tree,
    "packing": _packing,
    "sweep": lambda: _predicting("tall"),
    "walk": lambda: _predicting("forest"),
}
IN_PLACE = {  # these work in the buffers that "boosted tree" takes
    "gradients": lambda: partial(_booster().evaluate, 0.0),
    "words": _words,
    "root histogram": _root_histogram,
    "child histogram": _child_histogram,
    "split search": _split_search,
    "partition": _partition,
    "leaf search": _leaf_search,
    "score update": _score_update,
}


@cache
def _ready(stage):
    call = (ALLOCATING | IN_PLACE)[stage]()
    call()
    return call


class StageTime:
    param_names, params = ("stage",), (*ALLOCATING, *IN_PLACE)
    timer, repeat = time.process_time, 10

    def setup(self, stage):
        self.call = _ready(stage)

    def time_stage(self, stage):
        self.call()


class StageMemory:
    param_names, params = ("stage",), tuple(ALLOCATING)

    @unit("bytes")
    def track_peak_bytes(self, stage):
        return peak_bytes(_ready(stage))
