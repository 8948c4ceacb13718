"""Time boosting on Dask workers of one thread each, beside one process and beside the peers' Dask modules.

A time runs from partitions in the workers' memory to the fitted model, and is the median of the fits
after one of a single round on few rows.

LightGBM listens on every interface during a fit, and has no setting against that. On Linux,
`unshare -rn sh -c 'ip link set lo up; python -m asv_benchmarks.compare_dask'` leaves it only the loopback.
"""

import argparse
import time
from statistics import median

from sklearn.metrics import log_loss

from .benchmarks.cases import Case
from .benchmarks.clusters import local_client, spread, traffic
from .peers import libraries

WARM_UP_ROWS = 200_000
ROUND_STEPS = ("grow_rounds", "call_booster")


def lightgbm(case):
    from lightgbm.dask import DaskLGBMClassifier

    return DaskLGBMClassifier(**libraries.lightgbm(case, None).get_params())


def xgboost(case):
    from xgboost.collective import Config
    from xgboost.dask import DaskXGBClassifier

    parameters = libraries.xgboost(case, 1).get_params()
    return DaskXGBClassifier(coll_cfg=Config(tracker_host_ip="127.0.0.1"), **parameters)


MODELS = {"fastensemble": lambda case: case.model(threads=None), "lightgbm": lightgbm, "xgboost": xgboost}


def timed(model, data, place, repeats):
    """The median seconds of a fit."""
    n_rounds, times = model.n_estimators, []
    model.set_params(n_estimators=1).fit(place(data.X[:WARM_UP_ROWS]), place(data.y[:WARM_UP_ROWS]))
    X, y = place(data.X), place(data.y)
    for _ in range(repeats):
        start = time.perf_counter()
        model.set_params(n_estimators=n_rounds).fit(X, y)
        times.append(time.perf_counter() - start)
    return median(times)


def in_one_process(case, data, n_threads, repeats):
    model = case.model(n_threads)
    seconds = timed(model, data, lambda values: values, repeats)
    loss = log_loss(data.y_test, model.predict_proba(data.X_test))
    print(f"| fastensemble, one process | {seconds:.1f} | {loss:.4f} | | |")


def on_workers(library, case, data, n_workers, repeats, processes):
    with local_client(n_workers, processes) as client:
        model = MODELS[library](case)
        seconds = timed(model, data, lambda values: spread(client, values), repeats)
        loss = log_loss(data.y_test, model.predict_proba(spread(client, data.X_test)).compute())
        sent = " | "
        if library == "fastensemble":
            workers = traffic(client)
            n_bytes, n_messages = (
                max(sum(worker[kind].get(step, 0) for step in ROUND_STEPS) for worker in workers)
                / model.n_estimators
                for kind in ("bytes", "messages")
            )
            sent = f"{n_bytes / 1e6:.2f} | {n_messages:.1f}"
        print(f"| {library}, {n_workers} workers | {seconds:.1f} | {loss:.4f} | {sent} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["process", *MODELS], default=["process", *MODELS])
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--in-process", action="store_true", help="to count the traffic of many workers")
    options = parser.parse_args()
    case = Case(options.rows, 28, changes={"n_estimators": options.rounds})
    data = case.data(scale=1)
    print("| Fit | Seconds | Held-out log-loss | MB that a worker sends per tree | Messages |")
    print("| --- | --- | --- | --- | --- |")
    for name in options.only:
        if name == "process":
            in_one_process(case, data, options.workers, options.repeats)
        else:
            on_workers(name, case, data, options.workers, options.repeats, not options.in_process)
