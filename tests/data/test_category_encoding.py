import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from fastensemble import (
    DecisionTreeClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
)


@pytest.mark.parametrize("weighting", ["classes", "rows"])
def test_uneven_weights_do_not_make_a_column_of_noise_look_informative(weighting):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=16_000), "id": rng.integers(0, 190, 16_000).astype(str)})
    y = (table.x + rng.normal(size=16_000) > (3 if weighting == "classes" else 0)).to_numpy()
    weights = rng.lognormal(0, 2, 8000) if weighting == "rows" else None

    def held_out_auc(columns):
        model = GradientBoostingClassifier(class_weight="balanced", random_state=0)
        model.fit(table[columns][:8000], y[:8000], weights)
        return roc_auc_score(y[8000:], model.decision_function(table[columns][8000:]))

    assert held_out_auc(["x", "id"]) > held_out_auc(["x"]) - 0.015


@pytest.mark.parametrize("kind", [GradientBoostingClassifier, RandomForestClassifier, DecisionTreeClassifier])
def test_a_missing_category_is_seen_even_if_the_levels_say_nothing(kind):
    rng = np.random.default_rng(0)
    is_missing = rng.random(4000) < 0.5
    codes = np.where(is_missing, None, rng.integers(0, 120, 4000).astype(str))
    table = pd.DataFrame({"x": rng.normal(size=4000), "code": codes})
    model = kind(random_state=0).fit(table[:2000], is_missing[:2000])
    assert model.score(table[2000:], is_missing[2000:]) > 0.99


def table_of_levels(n_levels):
    rng = np.random.default_rng(0)
    codes, x = rng.integers(0, n_levels, 3000), rng.normal(size=3000)
    return pd.DataFrame({"level": codes.astype(str), "x": x}), np.where(codes % 2, 1.0, -1.0)


def test_levels_that_matter_only_with_another_column_are_kept():
    table, signs = table_of_levels(60)
    y = signs * table.x
    assert (
        GradientBoostingRegressor(random_state=0).fit(table[:2000], y[:2000]).score(table[2000:], y[2000:])
        > 0.5
    )


def test_one_wild_target_does_not_hide_the_effect_of_the_levels():
    table, y = table_of_levels(300)
    y[0] = 1e6
    model = GradientBoostingRegressor(loss="absolute_error", random_state=0).fit(table[:2000], y[:2000])
    assert model.score(table[2000:], y[2000:]) > 0.8
