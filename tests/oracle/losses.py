"""The losses of boosting as textbook formulas of a target and a raw score, and their best leaf values."""

import numpy as np
from scipy.special import logsumexp, xlogy


def pointwise(name, y, score, parameter=None):
    """Half deviances are 0 at the best score. For softmax, `score` is (classes, rows)."""
    match name:
        case "squared_error":
            return (y - score) ** 2 / 2
        case "quantile":
            return np.maximum(parameter * (y - score), (parameter - 1) * (y - score))
        case "huber":
            size = np.abs(y - score)
            return np.where(size <= parameter, size**2 / 2, parameter * (size - parameter / 2))
        case "poisson":
            return xlogy(y, y) - y * score - y + np.exp(score)
        case "gamma":
            return score - np.log(y) + y * np.exp(-score) - 1
        case "tweedie":
            p, mean = parameter, np.exp(score)
            return (
                y ** (2 - p) / (1 - p) / (2 - p) - y * mean ** (1 - p) / (1 - p) + mean ** (2 - p) / (2 - p)
            )
        case "logistic":
            return np.logaddexp(0, score) - y * score
        case "exponential":
            return np.exp(-(2 * y - 1) * score)
        case "softmax":
            return logsumexp(score, axis=0) - score[y.astype(int), np.arange(len(y))]
    raise ValueError(name)


def derivatives(name, y, scores, parameter=None):
    """Gradients and hessians by central differences. `scores` and both results are (outputs, rows)."""

    def loss(output, step):
        moved = np.array(scores, np.float64)
        moved[output] += step
        return pointwise(name, y, moved if name == "softmax" else moved[0], parameter)

    outputs, small, large = range(len(scores)), 1e-6, 1e-3
    gradients = np.array([(loss(at, small) - loss(at, -small)) / (2 * small) for at in outputs])
    if name in ("quantile", "huber"):  # their trees are fitted by least squares, and their leaves searched
        return gradients, np.ones_like(gradients)
    return gradients, np.array(
        [(loss(at, large) - 2 * loss(at, 0) + loss(at, -large)) / large**2 for at in outputs]
    )


def lower_quantile(values, level, weights):
    order = np.argsort(values)
    running = np.cumsum(weights[order])
    return values[order][np.argmax(running >= level * running[-1])]


def huber_step(residuals, delta, weights):
    median = lower_quantile(residuals, 0.5, weights)
    return median + np.average(np.clip(residuals - median, -delta, delta), weights=weights)
