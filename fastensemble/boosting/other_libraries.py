"""Advice for those who pass `fit` the arguments of LightGBM, XGBoost or CatBoost."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

ADVICE_BY_ARGUMENTS = {
    ("eval_set", "eval_X", "eval_y"): "Pass X_val and y_val, each a tuple if there are several sets",
    ("eval_sample_weight", "sample_weight_eval_set"): "Pass sample_weight_val",
    ("init_score", "base_margin", "baseline"): "Pass offset, to fit and to predict",
    ("eval_init_score", "base_margin_eval_set"): "Pass offset_val",
    ("eval_metric",): "Set the estimator's scoring",
    ("early_stopping_rounds",): "Set the estimator's n_iter_no_change",
    ("categorical_feature", "cat_features"): "Set the estimator's categorical_features",
    ("init_model", "xgb_model"): "Set warm_start=True on the fitted estimator, and raise n_estimators",
    ("callbacks",): "To stop early, set the estimator's n_iter_no_change. Its callbacks are given a Stage",
    ("verbose",): "Set the estimator's parameter of that name",
}
Fit = TypeVar("Fit", bound=Callable[..., Any])


def naming_our_arguments(fit: Fit) -> Fit:
    """Answers another library's argument with ours, and leaves the signature to scikit-learn's routing."""

    @wraps(fit)
    def checked(self: Any, *arguments: Any, **options: Any) -> Any:
        for names, advice in ADVICE_BY_ARGUMENTS.items():
            if given := [name for name in names if name in options]:
                raise TypeError(f"{type(self).__name__}.fit has no argument {given[0]!r}. {advice}.")
        return fit(self, *arguments, **options)

    return checked  # type: ignore[return-value]
