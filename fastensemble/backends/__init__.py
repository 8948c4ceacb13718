"""Where trees are grown. A back end owns bins, scores and gradients, and hands over whole trees."""

from fastensemble.backends import cpu
from fastensemble.backends.interface import Backend


def backend_for(device: str) -> Backend:
    if device != "cpu":
        raise ValueError(
            f"device={device!r} is not available: this version of fastensemble has no CUDA back end, so "
            "installing CuPy will not help. Use device='cpu'."
        )
    return cpu
