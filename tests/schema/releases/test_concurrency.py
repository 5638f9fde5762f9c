"""Release creation concurrent with ingests, runs, pruning and queries."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from oddsky.api import connect
from tests.helpers import fetch_rows, fetch_value, list_gama_files

FILES_PER_INGEST = 40
RANKED_COUNT_QUERY = "SELECT count(*) FROM outliers WHERE survey = 'kids'"


def test_concurrent_operations_do_not_deadlock_or_corrupt_releases(released_catalogue, simulation):
    paths = list_gama_files(simulation)
    stop_event = threading.Event()
    ranked_count = fetch_value(released_catalogue, RANKED_COUNT_QUERY)

    def ingest_files(catalogue, iteration):
        start = iteration * FILES_PER_INGEST % len(paths)
        catalogue.ingest_gama(paths[start : start + FILES_PER_INGEST], survey="gama_copy")
        catalogue.ingest_kids(
            simulation.directory / "kids", survey="kids_copy", size=16 + iteration, replace=True
        )

    def read_ranking(catalogue, _iteration):
        catalogue.connection.execute("SET lock_timeout = '500ms'")
        assert fetch_value(catalogue, RANKED_COUNT_QUERY) == ranked_count
        time.sleep(0.01)

    def run_detector(catalogue, iteration):
        catalogue.detect("photometry_urf", survey="kids", seed=iteration)

    def prune_runs(catalogue, _iteration):
        catalogue.prune()

    def repeat_operation(operation):
        iteration_count = 0
        with connect(released_catalogue.url) as catalogue:
            while not stop_event.is_set():
                iteration_count += 1
                operation(catalogue, iteration_count)
        return iteration_count

    operations = (ingest_files, read_ranking, run_detector, prune_runs)
    releases = [f"r{index}" for index in range(4)]
    with ThreadPoolExecutor(len(operations)) as pool:
        futures = [pool.submit(repeat_operation, operation) for operation in operations]
        try:
            for release in releases:
                released_catalogue.create_release(release, surveys=["kids", "gama"])
        finally:
            stop_event.set()
        assert min(future.result() for future in futures) >= 2
    for release in releases:
        released_catalogue.verify_release(release)
        expected_counts = fetch_rows(
            released_catalogue, f"SELECT run_id, ranked FROM {release}.runs ORDER BY 1"
        )
        assert len(expected_counts) == 2
        for view in ("outliers", "scores", "latents"):
            query = f"SELECT run_id, count(*) FROM {release}.{view} GROUP BY 1 ORDER BY 1"
            assert fetch_rows(released_catalogue, query) == expected_counts
