"""AdaBoost as published. `learn(X, y, weights)` returns a fitted learner; classes count from 0."""

import numpy as np

TINY = np.finfo(float).eps


def _logs(chances):
    """The paper leaves the logarithm of 0 open. This is the documented choice."""
    possible = chances[chances > 0]
    stand_in = possible.min() / 2 if len(possible) > 1 else 0
    return np.log([max(chance or stand_in, TINY) for chance in chances])


def samme_r(learn, X, y, new, n_rounds, rate):
    """Zhu, Zou, Rosset and Hastie's algorithm. Returns the mean of the h_k on `new`, and the errors."""
    n_classes, weights, votes, errors = y.max() + 1, np.full(len(y), 1 / len(y)), [], []
    coded = np.where(y[:, None] == np.arange(n_classes), 1, -1 / (n_classes - 1))
    for _ in range(n_rounds):
        learner = learn(X, y, weights)
        logs, new_logs = (np.array([*map(_logs, learner.predict_proba(rows))]) for rows in (X, new))
        errors.append(weights[logs.argmax(axis=1) != y].sum())
        votes.append((n_classes - 1) * (new_logs - new_logs.sum(axis=1, keepdims=True) / n_classes))
        weights = weights * np.exp(-rate * (n_classes - 1) / n_classes * (coded * logs).sum(axis=1))
        weights /= weights.sum()
    return np.mean(votes, axis=0), np.array(errors)


def r2(members, X, y, new, loss, rate):
    """Drucker's AdaBoost.R2, given the members that its draws led to.

    Returns the predictions for `new`, each member's mean loss and confidence, and each round's chances.
    """
    weights, errors, confidences, chances = np.ones(len(y)), [], [], []
    for member in members:
        chances.append(weights / weights.sum())
        relative = np.abs(member.predict(X) - y) / np.abs(member.predict(X) - y).max()
        losses = {"linear": relative, "square": relative**2, "exponential": 1 - np.exp(-relative)}[loss]
        errors.append(losses @ chances[-1])
        beta = errors[-1] / (1 - errors[-1])
        confidences.append(rate * np.log(1 / beta))
        weights = weights * beta ** (rate * (1 - losses))
    confidences, medians = np.array(confidences), []
    for answers in np.transpose([member.predict(new) for member in members]):
        medians.append(min(a for a in answers if confidences[answers <= a].sum() >= confidences.sum() / 2))
    return np.array(medians), np.array(errors), confidences, np.array(chances)
