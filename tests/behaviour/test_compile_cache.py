"""Fresh processes that compile one small kernel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import fastensemble_kernels

SCRIPT = """
import numpy as np
from fastensemble_kernels.cpu.edges import choose_edges
edges = np.empty(2)
print(choose_edges(np.array([1.0, 2.0]), np.ones(2, np.int64), 2, 2, edges), edges[0])
"""
PACKAGE = Path(fastensemble_kernels.__file__).parent


def compiled_in(cache, n_processes=1, package=PACKAGE):
    """For each process, whether it had to compile."""
    environment = os.environ | {"FASTENSEMBLE_CACHE_DIR": str(cache)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-B", "-c", SCRIPT]
    processes = [
        subprocess.Popen(command, cwd=package.parent, env=environment, **pipes) for _ in range(n_processes)
    ]
    outputs = [process.communicate(timeout=300) for process in processes]
    assert [printed.strip() for printed, _ in outputs] == ["1 1.5"] * n_processes, outputs
    return ["compiling" in logged for _, logged in outputs]


def test_several_processes_fill_a_cold_cache_and_a_truncated_one_is_refilled(tmp_path):
    assert any(compiled_in(tmp_path, 3))
    assert compiled_in(tmp_path) == [False]
    [stored] = [path for path in tmp_path.rglob("*") if path.is_file()]
    stored.write_bytes(stored.read_bytes()[:-100])
    assert compiled_in(tmp_path) == [True]


def test_an_unwritable_cache_works(tmp_path):
    (tmp_path / "file").touch()  # unlike permissions, this also stops root
    assert compiled_in(tmp_path / "file" / "cache") == [True]


def test_nothing_is_written_to_the_install_and_an_edit_is_noticed(tmp_path):
    package = shutil.copytree(
        PACKAGE, tmp_path / "site" / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__")
    )
    installed = set(package.parent.rglob("*"))
    assert compiled_in(tmp_path / "cache", package=package) == [True]
    assert set(package.parent.rglob("*")) == installed
    with (package / "intrinsics.py").open("a") as source:
        source.write("\n")
    assert compiled_in(tmp_path / "cache", package=package) == [True]
