"""Small saved models of every kind, which every later version must load and agree with.

`python -m tests.storage.stored_models` writes those that the folder of the current format lacks.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

import fastensemble as fe
from fastensemble.storage.container import FORMAT_VERSION

FOLDER = Path(__file__).with_name("stored")
METHODS = {
    "predict": (),
    "predict_proba": (),
    "decision_function": (),
    "predict_interval": (),
    "predict_quantiles": ([0.1, 0.8],),
}


def table(rows):
    """From arithmetic alone, so that no library's random numbers can change it."""
    return pd.DataFrame(
        {
            "size": np.where(rows % 11 == 0, np.nan, rows * 37 % 101 / 50),
            "colour": pd.Categorical.from_codes(rows % 4 - 1, ["red", "grün", "blue"]),
            "shop": [f"shop {row * 7 % 23}" for row in rows],
            "day": np.datetime64("2020-01-01", "s") + (rows * 13 % 90).astype("timedelta64[D]"),
        }
    )


def results(model):
    """What each of the model's methods gives for a few new rows."""
    X, found = table(np.arange(1000, 1006)), {}
    options = {"offset": np.linspace(0, 1, len(X))} if getattr(model, "_has_offset", False) else {}
    for method, arguments in METHODS.items():
        if hasattr(model, "leaf_targets_" if method == "predict_quantiles" else method):
            found[method] = np.asarray(getattr(model, method)(X, *arguments, **options)).tolist()
    if hasattr(model, "model_"):
        found["shap_values"] = model.shap_values(X, **options)[:2].tolist()
    return found


def fitted_models():
    rows = np.arange(120)
    X = table(rows)
    number = X["size"].fillna(3) + rows % 4 + rows * 7 % 23 / 8 + rows * 13 % 90 / 40
    label, classes = np.where(number > 5, "high", "low"), np.digitize(number, [4, 6]) * 5
    numbers = pd.DataFrame({"a": number, "b": number % 2 * 1000})
    labels = numbers > numbers.median()
    small = {"max_leaf_nodes": 4, "random_state": 0}
    few = small | {"n_estimators": 3}
    classifiers = [("tree", fe.DecisionTreeClassifier(**small)), ("forest", fe.RandomForestClassifier(**few))]
    regressors = [("tree", fe.DecisionTreeRegressor(**small)), ("boost", fe.GradientBoostingRegressor(**few))]
    cases = {
        "boosting-members": (fe.GradientBoostingClassifier(learning_rate=0.9, **small), label),
        "boosting-classes": (fe.GradientBoostingClassifier(**few), classes),
        "boosting-exponential": (fe.GradientBoostingClassifier(loss="exponential", **few), label),
        "boosting-labels": (fe.GradientBoostingClassifier(**few), labels),
        "boosting-outputs": (fe.GradientBoostingRegressor(**few), numbers),
        "boosting-quantiles": (
            fe.GradientBoostingRegressor(loss="quantile", alpha=[0.2, 0.7], **few),
            number,
        ),
        "boosting-own-loss": (fe.GradientBoostingRegressor(loss=lambda y, raw: (raw - y, 1), **few), number),
        "boosting-constrained": (fe.GradientBoostingRegressor(monotonic_cst={"day": 1}, **few), number),
        "forest-classes": (
            fe.RandomForestClassifier(n_estimators=2, max_samples=30, random_state=0),
            classes,
        ),
        "forest-labels": (fe.RandomForestClassifier(**few), labels),
        "forest-quantiles": (fe.RandomForestRegressor(store_targets=True, **few), number),
        "extra-trees-classes": (fe.ExtraTreesClassifier(**few), label),
        "extra-trees-outputs": (fe.ExtraTreesRegressor(**few), numbers),
        "tree-classes": (fe.DecisionTreeClassifier(**small), classes),
        "tree-number": (fe.DecisionTreeRegressor(**small), number),
        "bagging-classes": (fe.BaggingClassifier(classifiers[0][1], 3, max_features=3), classes),
        "bagging-boosters": (fe.BaggingRegressor(regressors[1][1], 2), number),
        "adaboost-classes": (fe.AdaBoostClassifier(n_estimators=3, random_state=0), classes),
        "adaboost-number": (fe.AdaBoostRegressor(n_estimators=3, random_state=0), number),
        "voting-classes": (fe.VotingClassifier(classifiers, voting="soft"), label),
        "voting-number": (fe.VotingRegressor(regressors, weights="auto"), number),
        "stacking-classes": (fe.StackingClassifier(classifiers, classifiers[0][1], cv=KFold(3)), label),
        "stacking-number": (fe.StackingRegressor(regressors, regressors[1][1], passthrough=True), number),
        "conformal": (fe.ConformalRegressor(regressors[1][1], coverage=0.8, random_state=0), number),
    }
    for name, (model, y) in cases.items():
        yield name, model.fit(X, y)
    counts = fe.GradientBoostingRegressor(loss="poisson", **few)
    yield "boosting-offset", counts.fit(X, number.round(), offset=rows % 3 / 4)


if __name__ == "__main__":
    folder = FOLDER / f"format-{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for name, model in fitted_models():
        if not (path := folder / f"{name}.fe").exists():
            model.save(path)
            path.with_suffix(".json").write_text(json.dumps(results(model)) + "\n")
