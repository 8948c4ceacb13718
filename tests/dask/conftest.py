import pytest

pytest.importorskip("distributed")


@pytest.fixture(scope="package")
def processes():
    from distributed import Nanny

    from tests.dask.clusters import cluster_of

    with cluster_of(2, Nanny) as client:
        yield client
