"""Boost on a folder of Parquet files, and compare the speed per row with that of a million rows in memory."""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from timeit import repeat

from benchmarks import datasets
from benchmarks.cases import THREADS, Case
from benchmarks.parquet import COLUMNS, FILE_ROWS, parts, write_files

import fastensemble

TARGETS = {"classes": datasets.two_classes, "numbers": datasets.real_numbers}


def model(target, **changes):
    return Case(FILE_ROWS, COLUMNS, target).model(**changes)


def in_memory(target):
    """The seconds of a fit, as the median of five."""
    X, y = next(parts(FILE_ROWS, target))
    return sorted(repeat(lambda: model(target).fit(X, y), number=1, repeat=5))[2]


def from_parquet(folder, target, scratch):
    """The seconds of the fit, reading included, and the peak resident bytes of the process."""
    model(target, n_estimators=1).fit(*next(parts(5000, target)))  # loads the kernels
    started = time.perf_counter()
    model(target).fit(fastensemble.Batches(folder, target="y", directory=scratch))
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak * (1 if sys.platform == "darwin" else 1024)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--target", choices=TARGETS, default="classes", help="two classes, or float64")
    parser.add_argument("--data", default=tempfile.gettempdir(), help="where the files are made and kept")
    parser.add_argument("--scratch", help="a folder in which to map the bins")
    options = parser.parse_args()
    folder = Path(options.data, f"fastensemble-{options.rows}-rows-{options.target}")
    target = TARGETS[options.target]
    if not folder.exists():
        unfinished = folder.with_suffix(".partial")
        unfinished.mkdir(exist_ok=True)
        in_new_process(write_files, unfinished, options.rows, target)
        unfinished.rename(folder)
    baseline = in_new_process(in_memory, target)
    seconds, peak = in_new_process(from_parquet, folder, target, options.scratch)
    print(f"100 rounds of 63 leaves, {COLUMNS} float32 columns, {THREADS} threads; files in {folder}")
    print(f"{FILE_ROWS:>12,} rows in memory     {baseline:7.2f} s")
    print(f"{options.rows:>12,} rows from Parquet  {seconds:7.2f} s")
    print(f"speed per row: {options.rows / seconds / (FILE_ROWS / baseline):.0%} of that in memory")
    raw_bytes = options.rows * COLUMNS * 4
    print(f"peak resident memory: {peak / 1e9:.2f} GB, for {raw_bytes / 1e9:.2f} GB of values")


if __name__ == "__main__":
    main()
