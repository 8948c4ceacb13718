"""Plots of Shapley values and of partial dependence."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from fastensemble.data.numpy_columns import is_missing
from fastensemble.drawing import PLAIN_TEXT, pyplot
from fastensemble.explain.attributions import Attributions
from fastensemble.explain.columns import in_words
from fastensemble.explain.dependence import PartialDependence, partial_dependence
from fastensemble.inspection.displays import Display
from fastensemble.parameters import NONE, check_argument, integer
from fastensemble.tree.names import plain

RAISES, LOWERS, NEUTRAL = "#e3263f", "#1f77e0", "0.6"
SWARM_CELLS, MOST_CURVES, MOST_TICKS = 80, 100, 16


@dataclass(eq=False)
class ShapDisplay(Display):
    """A swarm of every row's Shapley values for each column, or one row's way from the base value."""

    attributions: Attributions

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        target: Any = None,
        offset: Any = None,
        row: int | None = None,
        max_columns: int | None = 12,
        ax: Any = None,
    ) -> Self:
        """`target` is a class, label, output or level, as in `shap_explanation`. `row` is a position."""
        attributions = Attributions.of(estimator, X, target, offset, "ShapDisplay")
        return cls(attributions).plot(ax, row=row, max_columns=max_columns)

    def plot(self, ax: Any = None, *, row: int | None = None, max_columns: int | None = 12) -> Self:
        values = self.attributions.values
        check_argument("row", row, integer(0, len(values) - 1) | NONE)
        check_argument("max_columns", max_columns, integer(1) | NONE)
        sizes = np.abs(values).mean(axis=0) if row is None else np.abs(values[row])
        shown = np.argsort(-sizes, kind="stable")[:max_columns]
        ax = self._axes(ax, inches=(7.0, 1.8 + 0.35 * len(shown)))
        labels, x_label = self._swarm(shown) if row is None else self._waterfall(row, shown)
        ax.set_yticks(np.arange(len(labels)), labels, **PLAIN_TEXT)
        ax.set_ylim(len(labels) - 0.4, -0.6)
        ax.set_xlabel(x_label, **PLAIN_TEXT)
        return self

    def _swarm(self, shown: NDArray[np.intp]) -> tuple[list[str], str]:
        from matplotlib.colors import LinearSegmentedColormap

        ax, found = self.ax_, self.attributions
        colours = LinearSegmentedColormap.from_list("rank", [LOWERS, RAISES])
        values, numbers = found.values[:, shown], found.numbers[:, shown]
        cells = ((values - values.min()) / (np.ptp(values) or 1) * SWARM_CELLS).astype(np.intp)
        crowds = np.column_stack([np.bincount(each)[each] / np.bincount(each).max() for each in cells.T])
        heights = np.arange(len(shown)) + crowds * np.random.default_rng(0).uniform(-0.4, 0.4, values.shape)
        has_rank = ~np.isnan(numbers)
        ranks = np.nan_to_num(rankdata(numbers, "min", axis=0, nan_policy="omit") - 1)
        ranks /= np.maximum(ranks.max(axis=0), 1)
        style = {"s": 9, "linewidths": 0, "rasterized": values.size > 5000}
        ax.axvline(0, color="0.8", linewidth=1, zorder=0)
        ax.scatter(values[~has_rank], heights[~has_rank], color=NEUTRAL, **style)
        dots = ax.scatter(
            values[has_rank], heights[has_rank], c=ranks[has_rank], cmap=colours, vmin=0, vmax=1, **style
        )
        bar = self.figure_.colorbar(dots, ax=ax, aspect=30, label="Value (grey: category or missing)")
        bar.set_ticks([0, 1], labels=["low", "high"])
        if len(shown) < len(found.columns):
            ax.set_ylabel(f"Top {len(shown)} of {len(found.columns)} columns")
        return [plain(found.columns[column]) for column in shown], f"Contribution to the {found.unit}"

    def _waterfall(self, row: int, shown: NDArray[np.intp]) -> tuple[list[str], str]:
        ax, found = self.ax_, self.attributions
        steps, others = found.values[row, shown], np.delete(found.values[row], shown)
        labels = [f"{plain(found.columns[at])} = {in_words(found.cells[at][row])}" for at in shown]
        if len(others):
            steps = np.append(steps, others.sum())
            labels.append(f"{len(others)} other column{'s' * (len(others) > 1)}")
        base_value = found.base_values[row]
        ends = base_value + np.cumsum(steps)
        colours = np.where(steps > 0, RAISES, LOWERS)
        bars = ax.barh(np.arange(len(steps)), steps, left=ends - steps, color=colours)
        amounts = [f"{step:+.0f}" if abs(step) >= 100 else f"{step:+.3g}" for step in steps]
        ax.bar_label(bars, amounts, padding=3)
        for name, value, style in (("Base value", base_value, ":"), ("This row", ends[-1], "--")):
            label = f"{name}: {in_words(float(value))}"
            ax.axvline(value, color="0.6", linestyle=style, linewidth=1, zorder=0, label=label)
        ax.use_sticky_edges = False
        ax.margins(x=0.2)
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        return labels, found.unit[0].upper() + found.unit[1:]


@dataclass(eq=False)
class DependenceDisplay(Display):
    """A line for a numeric column, dots for a categorical one, and a map for two columns."""

    dependence: PartialDependence

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, columns: Any, *, target: Any = None, ax: Any = None, **options: Any
    ) -> Self:
        """`target` is as in `ShapDisplay`. `options` go to `partial_dependence`."""
        return cls(partial_dependence(estimator, X, columns, **options)).plot(ax, target=target)

    def plot(self, ax: Any = None, *, target: Any = None) -> Self:
        found = self.dependence
        output, average, individual = found.axis.position_of(target), found.average, found.individual
        label = f"Mean {found.axis.in_words(output)}"
        if len(found.columns) > 2 or (len(found.columns) == 2 and individual is not None):
            raise ValueError(f"Plot at most two columns, or one with individual=True, not {found.columns}.")
        if found.outputs is not None:
            average = average[..., output]
            individual = None if individual is None else individual[..., output]
        curves = np.empty((0, len(average))) if individual is None else individual
        curves = curves[:: len(curves) // MOST_CURVES + 1]
        if len(found.columns) == 2:
            self._map(self._axes(ax, inches=(7.0, 5.0)), average, label)
        elif found.are_categorical[0]:
            self._dots(self._axes(ax, inches=(6.4, 1.4 + 0.25 * len(average))), average, curves, label)
        else:
            self._line(self._axes(ax), average, curves, label)
        return self

    def _line(self, ax: Any, average: NDArray[np.float64], curves: NDArray[np.float64], label: str) -> None:
        grid, name = self.dependence.grids[0], plain(self.dependence.columns[0])
        missing = np.array(list(map(is_missing, grid)), bool)
        order = np.flatnonzero(~missing)[np.argsort(grid[~missing])]
        points = grid[order]
        if points.dtype.kind == "m":
            points, name = points / np.timedelta64(1, "s"), f"{name} (seconds)"
        ax.plot(points, average[order], marker=".", color="C0", zorder=3)
        if len(curves):
            ax.plot(points, curves[:, order].T, color="C0", alpha=0.15, linewidth=0.7)
        if missing.any():
            ax.axhline(average[missing][0], color=NEUTRAL, linestyle="--", label="when missing")
            ax.legend()
        if points.dtype.kind == "M":
            pyplot().setp(ax.get_xticklabels(), rotation=30, ha="right")
        ax.set_xlabel(name, **PLAIN_TEXT)
        ax.set_ylabel(label, **PLAIN_TEXT)
        ax.grid(alpha=0.3)

    def _dots(self, ax: Any, average: NDArray[np.float64], curves: NDArray[np.float64], label: str) -> None:
        order, heights = np.argsort(average, kind="stable"), np.arange(len(average))
        ax.plot(average[order], heights, "o", color="C0", zorder=3)
        if len(curves):
            ax.plot(curves[:, order].T, heights, "|", color="C0", alpha=0.15)
        ax.set_yticks(heights, list(map(in_words, self.dependence.grids[0][order])), **PLAIN_TEXT)
        ax.set_xlabel(label, **PLAIN_TEXT)
        ax.set_ylabel(plain(self.dependence.columns[0]), **PLAIN_TEXT)
        ax.grid(alpha=0.3)

    def _map(self, ax: Any, average: NDArray[np.float64], label: str) -> None:
        """Each point of a grid gets a cell of the same size."""
        found, image = self.dependence, ax.imshow(average.T, origin="lower", aspect="auto")
        self.figure_.colorbar(image, ax=ax).set_label(label, **PLAIN_TEXT)
        for axis, name, grid, is_categorical in zip(
            (ax.xaxis, ax.yaxis), found.columns, found.grids, found.are_categorical, strict=True
        ):
            ticks = np.arange(len(grid))[:: -1 if is_categorical else -(len(grid) // MOST_TICKS + 1)]
            axis.set_ticks(ticks, list(map(in_words, grid[ticks])), **PLAIN_TEXT)
            axis.set_label_text(plain(name), **PLAIN_TEXT)
        ax.tick_params(axis="x", labelrotation=90)
