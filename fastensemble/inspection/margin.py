"""How clearly an ensemble's vote favours the right class."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from fastensemble.data.targets import encode_labels
from fastensemble.inspection.examples import offset_arguments, several_outputs
from fastensemble.meta.adaboost_samme import AdaBoostClassifier
from fastensemble.meta.voting import VotingClassifier


def margins(estimator: Any, X: Any, y: Any, *, offset: Any = None) -> NDArray[np.float64]:
    """For each row, the true class's share of the vote minus that of its strongest rival, from -1 to 1.

    It is negative for a mistake and 0 for a tie. The shares are weighted votes for AdaBoost and voting, and
    probabilities for any other classifier. With SAMME.R, a member's weight for a row is the spread of its
    votes there. Several labels give (rows, labels).
    """
    if not is_classifier(estimator):
        raise TypeError(f"Margins need a classifier, but got a {type(estimator).__name__}.")
    check_is_fitted(estimator)
    options = offset_arguments(estimator, offset)
    if isinstance(estimator, AdaBoostClassifier):
        shares = _boosted_shares(estimator, X)
    elif isinstance(estimator, VotingClassifier):
        shares = estimator._mean(X)
    else:
        shares = estimator.predict_proba(X, **options)
    if outputs := several_outputs(estimator):
        leads = np.column_stack([pair[:, 1] - pair[:, 0] for pair in shares])
        return np.where(outputs.read(y, len(leads)), leads, -leads)
    is_true = encode_labels(y, estimator.classes_, len(shares))[:, None] == np.arange(shares.shape[1])
    return shares[is_true] - shares.max(axis=1, where=~is_true, initial=0)


def _boosted_shares(estimator: AdaBoostClassifier, X: Any) -> NDArray[np.float64]:
    totals = most = np.zeros(())
    for votes in estimator._member_votes(X):
        totals = totals + (votes - votes.min(axis=1, keepdims=True))
        most = most + np.ptp(votes, axis=1, keepdims=True)
    return estimator._for_every_class(totals / np.where(most > 0, most, 1), 0.0)
