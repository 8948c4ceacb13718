import numpy as np
import pytest


@pytest.fixture(autouse=True)
def seeded_default_generator():
    """`random_state=None` draws from NumPy's global generator."""
    np.random.seed(0)  # noqa: NPY002
