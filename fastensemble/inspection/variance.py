"""How a bagged ensemble's variance follows from that of its members and from their correlation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from fastensemble.data.targets import encode_labels
from fastensemble.inspection.bags import require_bagged
from fastensemble.inspection.examples import read_examples
from fastensemble.meta.user_data import part_of
from fastensemble.parameters import check_argument, integer
from fastensemble.randomness import key_for, seed_from


@dataclass(frozen=True)
class MemberVariance:
    """The mean of n members has the variance `floor + (variance - floor) / n`.

    variance    : of one member's prediction for a row, over training sets and over its own sampling.
    correlation : between two members that share a training set.
    """

    variance: float
    correlation: float

    @property
    def floor(self) -> float:
        """The variance that no number of members removes."""
        return self.variance * self.correlation

    def ensemble_variance(self, n_estimators: Any) -> Any:
        return self.floor + (self.variance - self.floor) / np.asarray(n_estimators)


def member_variance(
    estimator: Any, X: Any, y: Any, X_test: Any, *, n_repeats: int = 3, random_state: Any = 0
) -> MemberVariance:
    """Estimate the variance and correlation of a forest's or bagging's members, as means over `X_test`.

    One fit cannot show what its members owe to their common training set. So each repeat fits two copies to
    disjoint halves of the rows, and the figures describe training on half of X. Variances are summed over
    the classes, labels or outputs. The figures describe independent bootstraps, also if the estimator's own
    are balanced.
    """
    require_bagged(estimator, "member_variance")
    check_argument("n_repeats", n_repeats, integer(1))
    check_argument("The estimator's n_estimators", estimator.n_estimators, integer(2))
    data, seed = read_examples(estimator, X, y, None)[0], seed_from(random_state)
    if getattr(estimator, "bootstrap", None) == "balanced":
        estimator = clone(estimator).set_params(bootstrap=True)
    within, between = [], []
    for repeat in range(n_repeats):
        generator, means = np.random.default_rng(key_for(seed, "halves", repeat)), []
        for half in map(np.sort, np.array_split(generator.permutation(len(data.given)), 2)):
            model = clone(estimator).set_params(random_state=int(generator.integers(2**31)))
            mean, spread = _moments(model.fit(part_of(data.X, half), data.y[half]), X_test, data.classes)
            means.append(mean)
            within.append(spread)
        between.append(((means[0] - means[1]) ** 2).sum(axis=1).mean() / 2)
    own = float(np.mean(within))
    floor = max(float(np.mean(between)) - own / estimator.n_estimators, 0.0)
    return MemberVariance(floor + own, floor / (floor + own) if floor else 0.0)


def _moments(model: Any, X: Any, classes: NDArray[Any] | None) -> tuple[NDArray[np.float64], float]:
    """The members' mean for each row, and their unbiased variance about it, by Welford's updates."""
    mean, squares = np.zeros(()), 0.0
    for count, outputs in enumerate(model._member_outputs(X), 1):
        step = outputs - mean
        mean = mean + step / count
        squares += float((step * (outputs - mean)).sum(axis=1).mean())
    if classes is not None:
        mean = mean @ np.eye(len(classes))[encode_labels(model.classes_, classes, model.n_classes_)]
    return mean, squares / (model.n_estimators - 1)
