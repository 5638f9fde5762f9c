"""Latency of `oddsky serve` at the papers' sizes: each page alone, then 20 clients for a minute."""

import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import requests

from benchmarks.harness import PROGRAM, Workspace, build_environment, measure_seconds, print_result
from benchmarks.scale import open_released_catalogue

CLIENT_COUNT, LOAD_SECONDS, REPEAT_COUNT = 20, 60, 12
TAP_PREFIX = "/tap/sync?LANG=ADQL&QUERY=SELECT "
PAGES = {
    "gallery": "/r/{release}/outliers",
    "gallery, by z and S/N": "/r/{release}/outliers?z_min=0.3&snr_min=10",
    "gallery, by group": "/r/{release}/outliers?group=broad-line",
    "gallery, by flag": "/r/{release}/outliers?flag=cosmic_ray",
    "source": "/r/{release}/source?name={name}",
    "its spectrum and model": "/api/{release}/spectrum?survey=gama&name={name}",
    "a thumbnail": "/api/{release}/thumbnail?survey=gama&modality=spectrum&name={name}",
    "map": "/r/{release}/map",
    "its points": "/api/{release}/points/map",
    "those of KiDS's map": "/api/{release}/points/map?survey=kids",
    "the BPT diagram's points": "/api/{release}/points/bpt",
    "SQL page": "/r/{release}/sql?query=SELECT * FROM neighbours('{name}')",
    "TAP: the top 100": TAP_PREFIX + "TOP 100 * FROM {release}.outliers WHERE survey = 'gama' ORDER BY rank",
    "TAP: a cone": TAP_PREFIX
    + "* FROM {release}.sources WHERE CONTAINS(POINT(ra, dec), CIRCLE(180, -0.5, 0.02)) = 1",
}


def run_benchmark(workspace: Workspace) -> None:
    """Report the median and maximum latency, after one warm-up request."""
    with open_released_catalogue(workspace) as catalogue:
        names = catalogue.top(1_000, survey="gama")["name"].tolist()
        environment = build_environment(catalogue)
    with subprocess.Popen(
        [PROGRAM, "serve", "--port=0"], env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            _measure_pages(server.stdout.readline().strip().rstrip("/"), names)
        finally:
            server.terminate()


def _measure_pages(address: str, names: list[str]) -> None:
    def request_page(path: str, release: str, name: str) -> int:
        return requests.get(address + path.format(release=release, name=name), timeout=120).status_code

    for label, path in PAGES.items():
        results = []
        for release in ("live", "dr1"):
            assert request_page(path, release, names[-1]) == 200
            latencies_ms = [
                1000 * measure_seconds(partial(request_page, path, release, name))
                for name in names[:REPEAT_COUNT]
            ]
            results.append(f"{release} {np.median(latencies_ms):.0f}, {max(latencies_ms):.0f} ms")
        print_result(label, "; ".join(results))

    def run_client(client: int) -> list[int]:
        rng = np.random.default_rng(client)
        deadline = time.monotonic() + LOAD_SECONDS
        statuses = []
        while time.monotonic() < deadline:
            statuses.append(
                request_page(
                    *(rng.choice(choices) for choices in (list(PAGES.values()), ["live", "dr1"], names))
                )
            )
        return statuses

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        statuses = Counter(
            status for replies in pool.map(run_client, range(CLIENT_COUNT)) for status in replies
        )
    print_result(f"{CLIENT_COUNT} clients for {LOAD_SECONDS} s: replies by status", str(dict(statuses)))
