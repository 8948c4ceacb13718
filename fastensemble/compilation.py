"""Compiling the kernels ahead of the first fit."""

import importlib
import pkgutil

from fastensemble_kernels import cpu
from fastensemble_kernels.jit import compile_declared_kernels


def warmup() -> None:
    """Compile every CPU kernel into the cache, so that no later process has to. For images and CI.

    The cache is specific to the processor, so call it on the kind of machine that will do the work.
    """
    for module in pkgutil.walk_packages(cpu.__path__, f"{cpu.__name__}."):
        importlib.import_module(module.name)
    compile_declared_kernels()
