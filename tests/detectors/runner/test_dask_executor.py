"""Runs on a Dask cluster."""

import logging
import os
import signal
import threading

import pytest
from distributed import Client, LocalCluster

from oddsky.detectors.runner import dask_executor
from oddsky.schema.exceptions import ConfigurationError
from tests.helpers import digest_views, wait_until

RESULT_VIEWS = [
    "(SELECT name, detector, score, reason FROM scores)",
    "(SELECT name, space, embedding FROM latents)",
]


def count_executed_tasks(client):
    """Return the number of tasks that each worker has executed."""
    return client.run(lambda dask_worker: dask_worker.state.executed_count).values()


@pytest.mark.filterwarnings("ignore")
def test_cluster_results_equal_local_results_after_worker_is_killed(ranked_catalogue):
    local_digests = digest_views(ranked_catalogue, RESULT_VIEWS)
    killed_pids = []
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**options, silence_logs=logging.CRITICAL) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):

        def kill_worker():
            wait_until(lambda: min(count_executed_tasks(client)) >= 4)
            pid = min(client.run(os.getpid).values())
            os.kill(pid, signal.SIGKILL)
            killed_pids.append(pid)

        kill_thread = threading.Thread(target=kill_worker)
        kill_thread.start()
        runs = ranked_catalogue.detect("spectrum_urf", "photometry_urf", scheduler=cluster.scheduler_address)
        kill_thread.join()
        [killed_pid] = killed_pids
        assert killed_pid not in client.run(os.getpid).values()
        assert max(count_executed_tasks(client)) > 15
    assert min(runs["run_id"]) > 2
    assert digest_views(ranked_catalogue, RESULT_VIEWS) == local_digests


def test_invalid_scheduler_address_raises_error(ranked_catalogue, monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 1)
    with pytest.raises(ConfigurationError, match="Cannot reach the scheduler"):
        ranked_catalogue.detect(scheduler="nonsense://here")
