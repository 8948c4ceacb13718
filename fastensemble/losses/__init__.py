"""The losses of boosting: their domains, links and starting points. Their derivatives are kernels."""

from fastensemble.losses.definitions import (
    RAREST_CLASS,
    ByOutput,
    CustomLoss,
    Loss,
    ScaledTarget,
    classification_loss,
    multilabel_loss,
    regression_loss,
)

__all__ = [
    "RAREST_CLASS",
    "ByOutput",
    "CustomLoss",
    "Loss",
    "ScaledTarget",
    "classification_loss",
    "multilabel_loss",
    "regression_loss",
]
