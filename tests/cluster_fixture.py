"""A real Dask cluster. Import `cluster_client`, and fit within its `as_current()`."""

import logging

import pytest

# Without an address of its own, the scheduler's web server would listen on every interface.
ON_LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    "silence_logs": logging.CRITICAL,
}


@pytest.fixture(scope="session")
def cluster_client():
    """Two worker processes on loopback. It is not the default client."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit="2GB", **ON_LOOPBACK
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
