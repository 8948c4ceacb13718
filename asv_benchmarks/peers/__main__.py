"""Time fastensemble beside other libraries, at equal parameters and on generated data.

Writes peers.json, peers.md and peers.svg. Runs add to the results in the output folder, so cases and
libraries can be measured a few at a time.
"""

import argparse
import json
import platform
import warnings
from importlib.metadata import packages_distributions, version
from pathlib import Path

import cpuinfo
from threadpoolctl import threadpool_limits

from ..benchmarks import cases
from .libraries import LIBRARIES, MODULES, OURS
from .measure import measure, measure_strings
from .report import chart, markdown

STRING_CASES = {f"strings-{library}": library for library in cases.FRAME_LIBRARIES}
GROUPS = {
    "shapes": cases.SHAPES,
    "ensembles": cases.OTHER_ENSEMBLES,
    "settings": cases.SETTINGS,
    "losses": cases.LOSSES,
    "strings": STRING_CASES,
}


def parse_arguments():
    listing = "\n".join(f"{group}: {' '.join(names)}" for group, names in GROUPS.items())
    parser = argparse.ArgumentParser(
        "python -m asv_benchmarks.peers",
        description=__doc__,
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", default=["shapes"], help="cases or groups, as listed below")
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--threads", type=int, default=cases.THREADS)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=3, help="fits, of which the fastest counts")
    parser.add_argument("--output", type=Path, default=Path("build/peers"), help="default: build/peers")
    arguments = parser.parse_args()
    arguments.cases = [name for chosen in arguments.cases for name in GROUPS.get(chosen, [chosen])]
    if unknown := set(arguments.cases) - {*cases.CASES, *STRING_CASES}:
        parser.error(f"unknown cases {sorted(unknown)}. Choose from\n{listing}")
    return arguments


def figures_of(name, library, data, arguments):
    """None if the library cannot run the case."""
    if name in STRING_CASES:
        if library not in (OURS, "lightgbm"):
            return None
        return measure_strings(library, STRING_CASES[name], data, arguments.threads, arguments.repeats)
    model = LIBRARIES[library](cases.CASES[name], arguments.threads)
    if model is None:
        return None
    with threadpool_limits(arguments.threads):
        return measure(cases.CASES[name], model, data, arguments.repeats)


def main():
    arguments = parse_arguments()
    warnings.simplefilter("ignore")
    arguments.output.mkdir(parents=True, exist_ok=True)
    store, distributions = arguments.output / "peers.json", packages_distributions()
    results = json.loads(store.read_text()) if store.exists() else {}
    machine = (
        f"{cpuinfo.get_cpu_info()['brand_raw']}, {platform.system()}, Python {platform.python_version()}"
    )
    for name in arguments.cases:
        data = cases.CASES.get(name, cases.STRINGS).data(arguments.scale, arguments.seed)
        shape = "{:,} x {:,}".format(*data.X.shape)
        conditions = {
            "shape": shape,
            "seed": arguments.seed,
            "threads": arguments.threads,
            "machine": machine,
        }
        for library in arguments.libraries:
            if figures := figures_of(name, library, data, arguments):
                print(name, library, *(f"{key} {value:.4g}" for key, value in figures.items()), flush=True)
                if results.get(name, {}).get("conditions") != conditions:
                    results[name] = {"conditions": conditions, "libraries": {}}
                installed_as = distributions.get(MODULES.get(library, library), [library])[0]
                results[name]["libraries"][library] = figures | {"version": version(installed_as)}
                store.write_text(json.dumps(results, indent=1))
    report = markdown(results)
    (arguments.output / "peers.md").write_text(report, encoding="utf-8")
    chart(results).savefig(arguments.output / "peers.svg", metadata={"Date": None})
    print(f"\n{report}")


if __name__ == "__main__":
    main()
