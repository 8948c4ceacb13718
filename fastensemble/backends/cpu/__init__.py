"""The back end that runs Numba kernels on threads."""

from fastensemble.backends.cpu.booster import booster
from fastensemble.backends.cpu.forest import grow_forest
from fastensemble.data.bins import bin_tables
from fastensemble.data.device import on_host as place

__all__ = ["bin_tables", "booster", "grow_forest", "place"]
