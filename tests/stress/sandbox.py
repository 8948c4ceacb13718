"""Seeded cases, run in another process so that a crash or a hang fails one test and names its seed.

FASTENSEMBLE_STRESS=50 runs 50 times the usual cases, and FASTENSEMBLE_STRESS=50:60 the next ten shares.
"""

import faulthandler
import multiprocessing
import os
import resource
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from importlib import import_module

import pytest

MOST_SECONDS = 240  # of one case, which may have to compile kernels
MOST_BYTES = 6 * 2**30


def seeds(count):
    """Parametrises a test with `count` seeds for each share."""
    shares = range(*map(int, os.environ.get("FASTENSEMBLE_STRESS", "1").split(":")))
    return pytest.mark.parametrize("seed", range(shares.start * count, shares.stop * count))


@contextmanager
def resized(sizes):
    """With other values for some of the package's constants."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in sizes.items():
            module, _, constant = name.rpartition(".")
            patch.setattr(import_module(f"fastensemble.{module}"), constant, value)
        yield


class Sandbox:
    def __init__(self):
        self.pool = None

    def run(self, function, *arguments):
        self.pool = self.pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _confine)
        try:
            return self.pool.submit(_watched, MOST_SECONDS, function, *arguments).result()
        except BrokenProcessPool:
            self.close()
        pytest.fail("The process crashed or hung. Its stack is in the captured stderr.", pytrace=False)

    def close(self):
        if self.pool is not None:
            self.pool.shutdown()
        self.pool = None


def _confine():
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))


def _watched(seconds, function, *arguments):
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        return function(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()
