"""Where trees are grown. A back end owns bins, scores and gradients, and hands over whole trees."""

from functools import cache

from fastensemble.backends import cpu
from fastensemble.backends.interface import Backend, Placed
from fastensemble.data.device import import_cupy
from fastensemble.data.table import Table


def backend_for(device: str, table: Table | None = None) -> Backend:
    """A training table whose rows lie on a cluster brings the back end that reaches them."""
    source = getattr(table and table.matrix, "source", None)
    if isinstance(source, Placed):
        return source.backend
    if device == "cpu":
        return cpu
    cupy = import_cupy("device='cuda'")
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"device='cuda' needs an NVIDIA GPU, but CuPy finds none ({error}). "
            "Install NVIDIA's driver, or use device='cpu'."
        ) from error
    from fastensemble.backends import cuda

    return cuda


@cache
def has_gpu() -> bool:
    try:
        backend_for("cuda")
    except (ImportError, RuntimeError):
        return False
    return True
