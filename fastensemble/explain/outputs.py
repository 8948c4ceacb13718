"""What the outputs of a model are called: classes, labels, outputs or quantiles."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.parameters import listed
from fastensemble.tree.names import plain


@dataclass(frozen=True, eq=False)
class OutputAxis:
    """`names` is None for a regressor of one number. `label_pairs` has the two classes of each label."""

    noun: str = "output"
    names: NDArray[Any] | None = None
    label_pairs: list[NDArray[Any]] | None = None

    @classmethod
    def of(cls, estimator: Any) -> Self:
        if outputs := getattr(estimator, "_outputs", None):
            names = np.fromiter(outputs.labels or range(outputs.count), object)
            return cls("output" if outputs.label_pairs is None else "label", names, outputs.label_pairs)
        if levels := getattr(estimator, "_levels", ()):
            return cls("quantile", np.array(levels))
        return cls("class", estimator.classes_) if hasattr(estimator, "classes_") else cls()

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.names is None else self.names.shape

    @property
    def classes(self) -> NDArray[Any] | None:
        return self.names if self.noun == "class" else None

    def position_of(self, target: Any) -> int:
        """What a plot shows: `target`, or the only output, the second of two classes or the median."""
        if self.names is None:
            if target is not None:
                raise ValueError(
                    f"target={target!r} chooses a class or an output, but the model is a regressor of one "
                    "number. Leave it out."
                )
            return 0
        names = self.names.tolist()
        if target is None and self.noun == "quantile":
            return int(np.abs(self.names - 0.5).round(12).argmin())  # of two equally near, the lower
        if target is None and len(names) <= (1 if self.classes is None else 2):
            return len(names) - 1
        if target not in names:
            plural = f"{self.noun}s" if self.classes is None else "classes"
            raise ValueError(
                f"target must be one of the {plural} {listed(names, like=target)}, but is {target!r}."
            )
        return names.index(target)

    def in_words(self, position: int, is_score: bool = False) -> str:
        """What one output predicts. `is_score` tells that of a class from its probability."""
        if self.names is None:
            return "prediction"
        name = plain(self.names[position])
        if self.label_pairs is not None:
            name = f"{name} = {plain(self.label_pairs[position][1])}"
        elif self.classes is None:
            return f"prediction of {self.noun} {name}"
        return f"{'score' if is_score else 'probability'} of {self.noun} {name}"
