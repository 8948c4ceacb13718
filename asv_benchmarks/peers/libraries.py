"""Each library's estimator for a case, at the nearest parameters. None if the library lacks the setting."""

import math
from importlib import import_module

from ..benchmarks import datasets
from ..benchmarks.cases import with_threads

QUANTILE, TWEEDIE_POWER, HUBER_DELTA = 0.9, 1.5, 1.0
LIGHTGBM_LOSSES = {
    None: {},
    "absolute_error": {"objective": "l1"},
    "huber": {"objective": "huber", "alpha": HUBER_DELTA},
    "quantile": {"objective": "quantile", "alpha": QUANTILE},
    "poisson": {"objective": "poisson"},
    "gamma": {"objective": "gamma"},
    "tweedie": {"objective": "tweedie", "tweedie_variance_power": TWEEDIE_POWER},
}
XGBOOST_LOSSES = {
    None: (None, {}),
    "absolute_error": ("reg:absoluteerror", {}),
    "huber": ("reg:pseudohubererror", {"huber_slope": HUBER_DELTA}),
    "quantile": ("reg:quantileerror", {"quantile_alpha": QUANTILE}),
    "poisson": ("count:poisson", {}),
    "gamma": ("reg:gamma", {}),
    "tweedie": ("reg:tweedie", {"tweedie_variance_power": TWEEDIE_POWER}),
}
CATBOOST_LOSSES = {
    None: {},
    "absolute_error": {"loss_function": "MAE"},
    "huber": {"loss_function": f"Huber:delta={HUBER_DELTA}"},
    "quantile": {"loss_function": f"Quantile:alpha={QUANTILE}"},
    "poisson": {"loss_function": "Poisson"},
    "tweedie": {"loss_function": f"Tweedie:variance_power={TWEEDIE_POWER}"},
}
SCIKIT_LEARN_LOSSES = {
    None: {},
    "quantile": {"loss": "quantile", "quantile": QUANTILE},
    **{loss: {"loss": loss} for loss in ("absolute_error", "poisson", "gamma")},
}


def _estimator(module, name, **parameters):
    return getattr(import_module(module), name)(random_state=0, **parameters)


def _same(case, *names):
    return {name: case.parameters.get(name) for name in names}


def _can_boost(case, losses):
    return case.family == "GradientBoosting" and case.parameters.get("loss") in losses


def lightgbm(case, threads):
    if not _can_boost(case, LIGHTGBM_LOSSES):
        return None
    ours = case.parameters
    return _estimator(
        "lightgbm",
        "LGBM" + case.kind,
        num_leaves=ours["max_leaf_nodes"] or 2 ** ours["max_depth"],
        max_depth=ours.get("max_depth", -1),
        min_child_samples=ours["min_samples_leaf"],
        reg_lambda=ours["l2_regularization"],
        subsample_freq=int(ours["subsample"] < 1),
        feature_fraction_bynode=ours["max_features"] or 1.0,
        n_jobs=threads,
        verbose=-1,
        **_same(case, "n_estimators", "learning_rate", "subsample"),
        **LIGHTGBM_LOSSES[ours.get("loss")],
    )


def _xgboost_parameters(case, threads):
    """The parameters that XGBoost and hessboost share, and those of the objective."""
    ours = case.parameters
    objective, of_objective = XGBOOST_LOSSES[ours.get("loss")]
    shared = {
        "grow_policy": "lossguide" if ours["max_leaf_nodes"] else "depthwise",
        "max_leaves": ours["max_leaf_nodes"] or 0,
        "max_depth": ours.get("max_depth", 0),
        "min_child_weight": 1e-3 if case.kind == "Classifier" else 1.0,
        "reg_lambda": ours["l2_regularization"],
        "colsample_bynode": ours["max_features"] or 1.0,
        "n_jobs": threads,
        **_same(case, "n_estimators", "learning_rate", "subsample"),
    }
    return shared | ({"objective": objective} if objective else {}), of_objective


def xgboost(case, threads):
    if not _can_boost(case, XGBOOST_LOSSES):
        return None
    shared, of_objective = _xgboost_parameters(case, threads)
    return _estimator("xgboost", "XGB" + case.kind, enable_categorical=True, **shared, **of_objective)


def hessboost(case, threads):
    if not _can_boost(case, XGBOOST_LOSSES):
        return None
    shared, of_objective = _xgboost_parameters(case, threads)
    return _estimator("hessboost.sklearn", "Hessboost" + case.kind, params=of_objective, **shared)


def catboost(case, threads):
    """Its own symmetric trees, of the depth that gives about as many leaves."""
    if not _can_boost(case, CATBOOST_LOSSES):
        return None
    ours = case.parameters
    sampling = {"bootstrap_type": "Bernoulli", "subsample": ours["subsample"]}
    has_categories = case.table is datasets.category_table
    return _estimator(
        "catboost",
        "CatBoost" + case.kind,
        depth=ours.get("max_depth") or math.ceil(math.log2(ours["max_leaf_nodes"])),
        l2_leaf_reg=ours["l2_regularization"],
        rsm=ours["max_features"],
        cat_features=list(range(case.n_columns // 2, case.n_columns)) if has_categories else None,
        thread_count=threads,
        verbose=False,
        allow_writing_files=False,
        **_same(case, "n_estimators", "learning_rate"),
        **(sampling if ours["subsample"] < 1 else {"bootstrap_type": "No"}),
        **CATBOOST_LOSSES[ours.get("loss")],
    )


def scikit_learn(case, threads):
    ours, name = case.parameters, case.family + case.kind
    if case.family != "GradientBoosting":
        return with_threads(_estimator("sklearn.ensemble", name, **ours), threads)
    tree = _same(case, "learning_rate", "max_leaf_nodes", "max_depth", "min_samples_leaf")
    if ours.get("loss") == "exponential":
        return _estimator("sklearn.ensemble", name, **_same(case, "loss", "n_estimators"), **tree)
    # It takes no sparse matrix, and no column of more than 255 categories.
    if (
        not _can_boost(case, SCIKIT_LEARN_LOSSES)
        or ours["subsample"] < 1
        or case.table is not datasets.dense_table
    ):
        return None
    return _estimator(
        "sklearn.ensemble",
        "Hist" + name,
        max_iter=ours["n_estimators"],
        l2_regularization=ours["l2_regularization"],
        max_features=ours["max_features"] or 1.0,
        early_stopping=False,
        **tree,
        **SCIKIT_LEARN_LOSSES[ours.get("loss")],
    )


def scikit_learn_intelex(case, threads):
    if case.family not in ("RandomForest", "ExtraTrees"):
        return None
    return _estimator("sklearnex.ensemble", case.family + case.kind, n_jobs=threads, **case.parameters)


OURS = "fastensemble"
LIBRARIES = {
    OURS: lambda case, threads: case.model(threads),
    "lightgbm": lightgbm,
    "xgboost": xgboost,
    "catboost": catboost,
    "hessboost": hessboost,
    "scikit-learn": scikit_learn,
    "scikit-learn-intelex": scikit_learn_intelex,
}
MODULES = {"scikit-learn": "sklearn", "scikit-learn-intelex": "sklearnex"}
