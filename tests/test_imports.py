import ast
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
