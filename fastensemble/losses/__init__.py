"""The losses of boosting: their domains, links and starting points. Their derivatives are kernels."""

from fastensemble.losses.definitions import Loss, ScaledTarget, classification_loss, regression_loss

__all__ = ["Loss", "ScaledTarget", "classification_loss", "regression_loss"]
