"""Tables that are awkward to stream, and ways to cut them."""

from dataclasses import fields
from itertools import pairwise

import numpy as np
import pandas as pd


def awkward_frame(n_rows, seed=0):
    """Sorted by its first column. The last rows bring a new level, the first gaps and the rare values."""
    rng = np.random.default_rng(seed)
    is_late = np.arange(n_rows) >= n_rows - 25
    colour = np.where(is_late, "amber", rng.choice(["red", "green", "blue", "grey"], n_rows))
    shop = rng.integers(150, size=n_rows)
    frame = pd.DataFrame(
        {
            "sorted": np.sort(rng.normal(size=n_rows)),
            "narrow": np.where(is_late, np.nan, rng.normal(size=n_rows)).astype(np.float32),
            "count": rng.poisson(3, n_rows),
            "rare": np.where(is_late, rng.normal(size=n_rows), 0),
            "constant": 7,
            "empty": np.nan,
            "flag": rng.random(n_rows) < 0.3,
            "colour": colour,
            "shop": pd.Categorical([f"shop {each}" for each in shop]),
            "note": np.where(is_late, "checked", None),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**15, size=n_rows)),
            "id": 2**60 + rng.integers(1000, size=n_rows),
        }
    )
    signal = (
        frame["sorted"]
        + frame["narrow"].fillna(2)
        + 3 * frame["rare"]
        + 2 * np.isin(colour, ["red", "amber"])
        + np.sin(shop)
        + frame["when"].dt.day / 6
        + (frame["id"] - 2**60) / 500
    )
    return frame, (signal + rng.normal(size=n_rows)).to_numpy()


def cut(table, bounds):
    """`bounds` are the inner ones."""
    return [table[first:stop] for first, stop in pairwise([0, *bounds, len(table)])]


class Counted:
    """Batches that count how often they are read."""

    def __init__(self, batches):
        self.batches, self.n_passes = batches, 0

    def __iter__(self):
        self.n_passes += 1
        return iter(self.batches)


def assert_same_model(found, expected):
    found, expected = (getattr(each, "model_", None) or each._members for each in (found, expected))
    assert found.schema.equals(expected.schema)
    np.testing.assert_array_equal(found.baseline, expected.baseline)
    for part in ("features", "trees"):
        for field in fields(getattr(expected, part)):
            own, wanted = (getattr(getattr(each, part), field.name) for each in (found, expected))
            np.testing.assert_array_equal(own, wanted, err_msg=f"{part}.{field.name}")
