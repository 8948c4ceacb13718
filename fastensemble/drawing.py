"""Matplotlib, which is optional and is imported only when something is drawn."""

from typing import Any

PLAIN_TEXT = {"parse_math": False, "usetex": False}  # a "$" in a user's name is not a formula


def pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib. Install it with: pip install matplotlib") from error
    return pyplot


def axes_for(ax: Any, inches: Any = (6.4, 4.0)) -> Any:
    """The given axes, or those of a new figure."""
    return pyplot().subplots(figsize=tuple(inches), layout="constrained")[1] if ax is None else ax
