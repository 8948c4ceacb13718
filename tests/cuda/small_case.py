"""Launches every kernel on small inputs, for compute-sanitizer to watch."""

import cupy
import numpy as np

import fastensemble as fe
from tests.cuda.parity import classes_of, make_table

cupy.cuda.set_allocator(None)  # a pool would hide where each buffer ends
BOOSTING = {"n_estimators": 2, "max_leaf_nodes": 12, "subsample": 0.8}
CONSTRAINTS = {"monotonic_cst": {0: 1}, "interaction_cst": [[0, 1, 2]], "colsample_bytree": 0.8}
CASES = [
    (fe.GradientBoostingClassifier(**BOOSTING), 70_000, 5, 2),
    (fe.GradientBoostingClassifier(max_thresholds=2, path_smoothing=9, **BOOSTING), 3000, 35, 3),
    (fe.GradientBoostingRegressor(loss="huber", **BOOSTING), 1000, 9, 0),
    (fe.GradientBoostingRegressor(l1_regularization=1, **CONSTRAINTS, **BOOSTING), 3000, 5, 0),
    (fe.RandomForestClassifier(2, max_depth=2), 20_000, 5, 2),
    (fe.RandomForestClassifier(2, max_leaf_nodes=9), 700, 5, 20),
    (fe.RandomForestClassifier(2, criterion="entropy"), 700, 5, 3),
    (fe.ExtraTreesRegressor(2, min_samples_leaf=2), 700, 5, 0),
]

for estimator, n_rows, n_columns, n_classes in CASES:
    X, signal = make_table(n_rows, n_columns)
    X, y = cupy.asarray(X), classes_of(signal, n_classes) if n_classes else signal
    estimator.set_params(device="cuda", random_state=0).fit(X, y)
    assert np.corrcoef(estimator.predict(X).get(), y)[0, 1] > 0
    assert len(estimator.apply(X)) == n_rows

X, signal = make_table(3000, 5)
y = np.column_stack([signal, -signal])
for loss in ("squared_error", "huber"):
    estimator = fe.GradientBoostingRegressor(loss=loss, device="cuda", random_state=0, **BOOSTING).fit(X, y)
    assert estimator.score(X, y) > 0
