import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.oracle", "tests.kernels.guards", "tests.behaviour.estimators")

# A shell's background job ignores Ctrl-C, and the tests that press it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The first example may have to compile kernels, so nothing is judged by the clock.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def guarded():
    """Fails the test if a kernel writes outside a buffer."""
    from tests.kernels.guards import guarded_buffers

    with guarded_buffers():
        yield


@pytest.fixture(autouse=True)
def seeded_default_generator():
    """`random_state=None` draws from NumPy's global generator."""
    np.random.seed(0)  # noqa: NPY002
