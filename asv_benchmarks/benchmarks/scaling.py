"""More rows, columns, trees and threads, and cores that are shared with other work."""

import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

from fastensemble.backends import cpu
from fastensemble.backends.cpu.booster import CpuBooster
from fastensemble.data import features

from .cases import CASES, THREADS
from .measuring import Fitting, peak_bytes, spy_on, unit

PLANNED_THREADS = 16
SPINNER = "import os\nparent = os.getppid()\nprint(flush=True)\nwhile os.getppid() == parent: pass"


class TenTimes(Fitting):
    """Compare each figure with that for "nothing"."""

    param_names, params = ("case", "ten_times"), (("tall", "forest"), ("nothing", "rows", "columns", "trees"))

    def setup(self, name, grown):
        times = {"rows": 1, "columns": 1, "trees": 1, grown: 10}
        case = CASES[name]
        case = replace(case, n_rows=case.n_rows // 10 * times["rows"], n_columns=20 * times["columns"])
        self.prepare(case, n_estimators=case.parameters["n_estimators"] // 5 * times["trees"])

    def time_fit(self, name, grown):
        self.fit()

    @unit("bytes")
    def track_peak_bytes(self, name, grown):
        return peak_bytes(self.fit)


class BusyMachine(Fitting):
    """Compare with `Fit`, on a machine or under a `taskset` of two cores."""

    param_names, params = ("case",), ("regression", "forest")

    def setup(self, case):
        self.prepare(case)
        command = [sys.executable, "-c", SPINNER]
        self.spinners = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(THREADS)]
        for spinner in self.spinners:
            spinner.stdout.readline()

    def teardown(self, case):
        for spinner in self.spinners:
            spinner.kill()
            spinner.communicate()

    def time_fit(self, case):
        self.fit()


class Work(Fitting):
    """Counts for one tree when its work is planned for many threads. They depend on no machine."""

    param_names, params = ("case",), ("tall", "wide")

    def setup(self, case):
        self.prepare(case, threads=PLANNED_THREADS, n_estimators=5)
        with spy_on(CpuBooster, "grow_round") as rounds:
            self.fit()
        self.booster, self.n_trees = rounds.call_args.args[0], rounds.call_count

    @unit("cells")
    def track_cells_added(self, case):
        return self.booster.grower.cells_added / self.n_trees

    @unit("rows")
    def track_rows_moved(self, case):
        return self.booster.grower.rows_moved / self.n_trees

    @unit("barriers")
    def track_barriers(self, case):
        return self.booster.team.n_jobs_run / self.n_trees

    @unit("tasks")
    def track_tasks(self, case):
        return self.booster.team.n_tasks_run / self.n_trees


class SerialWork(Fitting):
    """A fit whose threaded stages return recorded results. What is left runs on one thread."""

    param_names, params = ("case",), ("tall", "wide")
    threaded = (
        (features, "find_edges"),
        (cpu, "bin_tables"),
        (CpuBooster, "evaluate"),
        (CpuBooster, "grow_round"),
    )

    def setup(self, case):
        self.prepare(case)
        self.patches = ExitStack()
        for owner, name in self.threaded:
            self.patches.enter_context(mock.patch.object(owner, name, _answering_once(getattr(owner, name))))
        self.fit()

    def teardown(self, case):
        self.patches.close()

    def time_fit_without_threaded_stages(self, case):
        self.fit()


def _answering_once(function):
    answers = []

    def first_answer(*arguments, **options):
        if not answers:
            answers.append(function(*arguments, **options))
        return answers[0]

    return first_answer
