import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("kernels", {"fastensemble", "sklearn"}),
        ("fastensemble", {"numba", "llvmlite"}),
        ("tests/oracle", {"fastensemble", "fastensemble_kernels", "numba"}),
    ],
)
def test_imports_run_one_way(folder, forbidden):
    paths = list((ROOT / folder).rglob("*.py"))
    assert paths
    assert [path for path in paths if forbidden.intersection(imported_packages(path))] == []


def test_no_kernel_is_defined_outside_the_kernel_package():
    decorators = {
        ast.unparse(decorator).rpartition(".")[2]
        for path in (ROOT / "fastensemble").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        for decorator in getattr(node, "decorator_list", ())
    }
    assert "property" in decorators
    assert decorators.isdisjoint({"kernel", "inner", "inline"})


# From the bottom up. A module imports from its own layer and from those below; where a method hands over to a
# higher layer, as `save` does, it imports inside the method.
LAYERS = [
    {"compilation", "drawing", "parameters", "randomness", "threads"},
    {"data"},
    {"constraints", "fingerprints", "losses", "model"},
    {"backends"},
    {"checkpoints", "classifier", "explainable", "scores"},
    {"base"},
    {"boosting", "forest", "meta", "tree", "uncertainty"},
    {"inspection", "storage"},
    {"explain"},
    {"export"},
    {"__init__"},
]


def test_the_package_is_layered():
    height = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    upward = []
    for path in (ROOT / "fastensemble").rglob("*.py"):
        own = path.relative_to(ROOT).with_suffix("").parts[1]
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("fastensemble."):
                upward += [(path.name, node.module)] * (height[node.module.split(".")[1]] > height[own])
    assert upward == []


def test_importing_the_package_adds_no_optional_or_slow_library_to_scikit_learns():
    optional = ["cupy", "dask", "distributed", "matplotlib", "onnx", "polars", "tqdm"]
    optional += ["scipy.optimize", "sklearn.metrics"]  # slow; their packages load them on first use
    script = (
        "import sys, sklearn; before = set(sys.modules); import fastensemble; "
        f"print(*(sys.modules.keys() - before).intersection({optional}))"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "kernels")])}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split() == []
