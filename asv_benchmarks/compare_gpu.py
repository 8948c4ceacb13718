"""Time fits on a GPU beside XGBoost's CUDA `hist`, and a forest beside the CPU's. Prints Markdown tables.

A time runs from the caller's arrays to the fitted model, and is the median of the fits after a first one.
"""

import argparse
import time
from itertools import product
from statistics import median

import cupy
import xgboost
from sklearn.metrics import log_loss

from fastensemble.threads import thread_count

from .benchmarks.gpu import GROWTH, SHAPES, boosting, forest, table, training_arrays, wait

XGBOOST = {"device": "cuda", "tree_method": "hist", "objective": "binary:logistic", "max_bin": 256}
XGBOOST |= {"eta": 0.1, "lambda": 1.0, "min_child_weight": 1e-3}
XGBOOST_GROWTH = {
    "depth 6": {"max_depth": 6},
    "63 leaves": {"max_depth": 0, "max_leaves": 63, "grow_policy": "lossguide"},
}


def timed(repeats, fit, *arguments):
    """The median milliseconds, and the model."""
    times = []
    for _ in range(1 + repeats):
        wait()
        start = time.perf_counter()
        model = fit(*arguments)
        wait()
        times.append(1e3 * (time.perf_counter() - start))
    return median(times[1:]), model


def fit_xgboost(X, y, growth):
    return xgboost.train(XGBOOST | XGBOOST_GROWTH[growth], xgboost.QuantileDMatrix(X, y), 100)


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def compare_boosting(repeats):
    print_header("Table", "Trees", "Input", "fastensemble, ms", "XGBoost, ms", "Times as fast", "Log-loss")
    for shape, growth, source in product(SHAPES, GROWTH, ["CuPy", "NumPy"]):
        (X, y), (X_test, y_test) = training_arrays(shape, source), table(shape)[2:]
        own_time, own = timed(repeats, boosting(growth).fit, X, y)
        peer_time, peer = timed(repeats, fit_xgboost, X, y, growth)
        own_loss = log_loss(y_test, own.predict_proba(X_test))
        peer_loss = log_loss(y_test, peer.inplace_predict(cupy.asarray(X_test)).get())
        figures = f"{own_time:.0f}", f"{peer_time:.0f}", f"{peer_time / own_time:.1f}"
        print_row(shape, growth, source, *figures, f"{own_loss / peer_loss - 1:+.2%}")


def compare_forest(repeats):
    print_header("Forest on 1M x 28", "GPU, ms", f"{thread_count(None)} CPU threads, ms", "Times as fast")
    X, y = training_arrays("1M x 28", "NumPy")
    (own_time, own), (cpu_time, cpu) = (
        timed(repeats, forest(device).fit, X, y) for device in ("cuda", "cpu")
    )
    assert (own.model_.trees.gain == cpu.model_.trees.gain).all()
    print_row("100 full trees", f"{own_time:.0f}", f"{cpu_time:.0f}", f"{cpu_time / own_time:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    print(f"{card}, CuPy {cupy.__version__}, XGBoost {xgboost.__version__}")
    compare_boosting(repeats)
    compare_forest(repeats)
