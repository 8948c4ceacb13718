from contextlib import closing

import pytest

from tests.stress.sandbox import Sandbox


@pytest.fixture(scope="session")
def sandbox():
    with closing(Sandbox()) as box:
        yield box
