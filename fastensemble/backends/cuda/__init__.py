"""The back end that runs CUDA kernels through CuPy. Importing it imports CuPy."""

from fastensemble.backends.cuda.bins import bin_tables, place
from fastensemble.backends.cuda.booster import booster
from fastensemble.backends.cuda.forest import grow_forest

__all__ = ["bin_tables", "booster", "grow_forest", "place"]
