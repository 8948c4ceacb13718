"""Classes are numbered in as few bits as hold them, which must not show in the model."""

import numpy as np
import pytest

from fastensemble import GradientBoostingClassifier
from tests.boosting.boosters import assert_same_fit


def fits(n_classes, checkpoint):
    """With everything that reads the labels. Writing to those would raise."""
    rng, n_rows = np.random.default_rng(0), 3 * n_classes + 40
    y = (np.arange(n_rows) % n_classes).astype(np.min_scalar_type(n_classes - 1))
    y.flags.writeable = False
    X = np.c_[y + rng.normal(size=n_rows), y % 5, rng.integers(100, size=n_rows)]
    offset = rng.normal(size=(n_rows, n_classes) if n_classes > 2 else n_rows)

    def model(**parameters):
        shared = {"n_estimators": 2, "max_leaf_nodes": 3, "categorical_features": [1, 2], "n_jobs": 1}
        return GradientBoostingClassifier(random_state=0, **shared, **parameters)

    yield model(early_stopping=True, class_weight="balanced", scoring="neg_log_loss").fit(X, y)
    yield model(early_stopping=True, scoring="f1_macro").fit(X, y, groups=np.arange(n_rows) // 7)
    yield model(early_stopping=True).fit(X, y, times=np.arange(n_rows), offset=offset)
    yield model(class_weight={n_classes - 1: 3}).fit(X, y, np.arange(n_rows) % 7, X_val=X, y_val=y)
    yield model(warm_start=True).fit(X, y).set_params(n_estimators=3).fit(X, y)
    model(checkpoint=checkpoint, callbacks=[lambda stage: True]).fit(X, y)
    yield model(checkpoint=checkpoint).fit(X, y)


@pytest.mark.parametrize("n_classes", [2, 127, 128, 129, 256, 257])
def test_narrow_labels_give_the_model_of_wide_ones(n_classes, monkeypatch, tmp_path):
    narrow = list(fits(n_classes, tmp_path / "narrow"))
    monkeypatch.setattr(GradientBoostingClassifier, "_takes_narrow_labels", lambda self: False)
    for one, other in zip(narrow, fits(n_classes, tmp_path / "wide"), strict=True):
        assert_same_fit(one, other)
