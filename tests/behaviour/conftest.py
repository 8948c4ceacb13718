import pytest

from tests.behaviour.estimators import configured


@pytest.fixture
def model(request):
    return configured(request.param, random_state=0, n_jobs=1)
