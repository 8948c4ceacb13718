"""Plots in the style of scikit-learn's displays: a class holds the numbers, and `plot` draws them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.drawing import PLAIN_TEXT, axes_for
from fastensemble.inspection.curves import ErrorCurve, error_curve
from fastensemble.inspection.importance import importances
from fastensemble.inspection.margin import margins
from fastensemble.parameters import NONE, check_argument, integer, number, one_of
from fastensemble.tree.names import plain

Floats = NDArray[np.float64]
_IMPORTANCE_LABELS = {
    "permutation": "Rise in out-of-bag error when shuffled\n(\N{PLUS-MINUS SIGN} one standard error)",
    "gain": "Share of the total gain",
    "splits": "Number of splits",
}


class Display:
    """After `plot`, `ax_` and `figure_` hold what was drawn on."""

    def _axes(self, ax: Any, **size: Any) -> Any:
        self.ax_ = axes_for(ax, **size)
        self.figure_ = self.ax_.figure
        return self.ax_

    def _finish(self, x_label: str, y_label: str) -> Self:
        """The legend includes the lines of earlier plots on the same axes."""
        self.ax_.set_xlabel(x_label)
        self.ax_.set_ylabel(y_label, **PLAIN_TEXT)
        self.ax_.grid(alpha=0.3)
        for text in self.ax_.legend().get_texts():
            text.set(**PLAIN_TEXT)
        return self


def _legend_label(name: Any) -> str:
    """Matplotlib hides a label that starts with an underscore."""
    return f" {plain(name)}" if str(name).startswith("_") else plain(name)


@dataclass(eq=False)
class ImportanceDisplay(Display):
    """Bars for one `kind` of the `importances`, the largest on top."""

    importances: Mapping[str, Any]
    kind: str = "gain"

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any = None,
        y: Any = None,
        *,
        kind: str | None = None,
        max_columns: int | None = 20,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """`kind` is "permutation" if X is given and "gain" otherwise. `options` go to `importances`."""
        kind = kind or ("gain" if X is None else "permutation")
        return cls(importances(estimator, X, y, **options), kind).plot(ax, max_columns=max_columns)

    def plot(self, ax: Any = None, *, max_columns: int | None = 20) -> Self:
        kinds = [kind for kind in _IMPORTANCE_LABELS if kind in self.importances]
        check_argument("kind", self.kind, one_of(*kinds))
        check_argument("max_columns", max_columns, integer(1) | NONE)
        values, names = np.asarray(self.importances[self.kind]), self.importances["column"]
        shown = np.argsort(-values, kind="stable")[:max_columns][::-1]
        errors = np.asarray(self.importances["permutation_se"])[shown] if self.kind == "permutation" else None
        ax = self._axes(ax, inches=(6.4, 1.2 + 0.25 * len(shown)))
        self.bars_ = ax.barh(np.arange(len(shown)), values[shown], xerr=errors)
        ax.set_yticks(np.arange(len(shown)), [plain(names[column]) for column in shown], **PLAIN_TEXT)
        ax.set_xlabel(_IMPORTANCE_LABELS[self.kind])
        ax.margins(y=0.02)
        if len(shown) < len(values):
            ax.set_ylabel(f"Top {len(shown)} of {len(values)} columns")
        return self


@dataclass(eq=False)
class ErrorCurveDisplay(Display):
    """Error against the number of members, by name. A dot is a minimum, and a band one standard error."""

    curves: Mapping[str, ErrorCurve]

    @classmethod
    def from_estimators(
        cls, estimators: Mapping[str, Any], X: Any, y: Any, *, ax: Any = None, **options: Any
    ) -> Self:
        """`options` go to `error_curve`."""
        return cls({name: error_curve(each, X, y, **options) for name, each in estimators.items()}).plot(ax)

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, name: str | None = None, **options: Any
    ) -> Self:
        return cls.from_estimators({name or type(estimator).__name__: estimator}, X, y, **options)

    def plot(self, ax: Any = None) -> Self:
        metrics = {curve.metric for curve in self.curves.values()}
        sources = {curve.source for curve in self.curves.values()}
        if len(metrics) != 1:
            raise ValueError(f"The curves must share one metric, but have {sorted(metrics)}.")
        ax, self.lines_ = self._axes(ax), []
        for name, curve in self.curves.items():
            label = _legend_label(name if len(sources) == 1 else f"{name} ({curve.source})")
            counts, errors, spread = curve.n_estimators, curve.errors, curve.standard_errors
            [line] = ax.plot(counts, errors, "o-", label=label, markevery=[curve.best_n_estimators - 1], ms=5)
            self.lines_.append(line)
            if spread is not None:
                band = {"color": line.get_color(), "alpha": 0.15, "lw": 0}
                ax.fill_between(counts, errors - spread, errors + spread, **band)
        if ax.get_xscale() == "linear":
            ax.locator_params(axis="x", integer=True)
        y_label = f"{sources.pop() if len(sources) == 1 else ''} {metrics.pop().replace('_', ' ')}"
        return self._finish("Number of members", y_label.strip().capitalize())


@dataclass(eq=False)
class MarginDisplay(Display):
    """The cumulative distribution of `margins`, by name. Its height left of 0 is the error rate."""

    margins: Mapping[str, Floats]

    @classmethod
    def from_estimators(
        cls, estimators: Mapping[str, Any], X: Any, y: Any, *, ax: Any = None, offset: Any = None
    ) -> Self:
        return cls({name: margins(each, X, y, offset=offset) for name, each in estimators.items()}).plot(ax)

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, name: str | None = None, **options: Any
    ) -> Self:
        return cls.from_estimators({name or type(estimator).__name__: estimator}, X, y, **options)

    def plot(self, ax: Any = None) -> Self:
        ax = self._axes(ax)
        ax.axvline(0, color="0.4", linewidth=1)
        self.lines_ = [
            ax.ecdf(np.ravel(values), label=_legend_label(name)) for name, values in self.margins.items()
        ]
        ax.set(xlim=(-1.02, 1.02), ylim=(-0.01, 1.01))
        return self._finish("Margin (negative for a mistake)", "Share of rows at or below the margin")


@dataclass(eq=False)
class MarginLossDisplay(Display):
    """The 0-1, exponential and deviance losses against the margin y * f(x), for y of -1 or 1.

    f is half the log-odds, and the deviance is in bits, so that both smooth losses pass through (0, 1).
    """

    limit: float = 3.0

    def plot(self, ax: Any = None) -> Self:
        check_argument("limit", self.limit, number(0, 100, "(]"))
        ax, margin = self._axes(ax), np.linspace(-self.limit, self.limit, 601)
        self.lines_ = [
            *ax.plot([-self.limit, 0, 0, self.limit], [1, 1, 0, 0], color="0.2", label="0-1 loss"),
            *ax.plot(margin, np.exp(-margin), label="Exponential loss (AdaBoost)"),
            *ax.plot(margin, np.logaddexp(0, -2 * margin) / np.log(2), label="Deviance (log loss)"),
        ]
        return self._finish("Margin y \N{MIDDLE DOT} f(x)", "Loss")
