import joblib
import pytest

from experiments import _ledge


@pytest.fixture(scope="session")
def monitor():
    return _ledge.calibrated(0)


@pytest.fixture(scope="session")
def _cluster():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, scheduler_kwargs=scheduler, **options
    ) as cluster:
        yield cluster


@pytest.fixture(params=["loky", "dask"])
def workers(request):
    """Call it for a context in which joblib has two workers in other processes."""
    if request.param == "dask":
        cluster = request.getfixturevalue("_cluster")
        request.addfinalizer(cluster.get_client().close)
    return lambda: joblib.parallel_config(backend=request.param, n_jobs=2)
