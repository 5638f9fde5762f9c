"""Query latency at the papers' sizes, in SQL, Python and the shell, on the live catalogue and a release."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.harness import Workspace, measure_command_seconds, measure_seconds, print_result
from benchmarks.scale import open_released_catalogue
from oddsky.api import Catalogue, connect

QUERY_COUNT, RECALL_QUERY_COUNT, TOP_COUNT = 200, 40, 20
WARM_UP_COUNT = 700  # other sources are queried first, so that the index has been read from the disk
ONE_PERCENT_FILTERS = {"gama": "fibre < 5", "kids": "mod((ra * 1e6)::bigint, 100) = 0"}
EXACT_NEIGHBOURS = """SELECT name FROM latents WHERE run_id = %(run)s AND name <> %(name)s
           ORDER BY (embedding <-> (SELECT embedding FROM latents
             WHERE (run_id, name) = (%(run)s, %(name)s))) + 0 LIMIT 10"""


def run_benchmark(workspace: Workspace) -> None:
    """Report the 95th percentile of each query's latency."""
    with open_released_catalogue(workspace) as live:
        for release in (None, "dr1"):
            with connect(live.url, release=release) as catalogue:
                _measure_sql(catalogue, release or "live")
        [(name,)] = live.connection.execute("SELECT name FROM outliers WHERE (survey, rank) = ('gama', 1)")
        _print_latency("Python: top(100)", [partial(live.top, 100, survey="gama")] * 50)
        _print_latency("Python: similar()", [partial(live.similar, name)] * 50)
        figure_path = workspace.directory / "source.png"
        field_directory = workspace.directory / "full" / "gama" / "SIM_Y1_001"
        for arguments in (["top"], ["similar", name], ["status"], ["show", name, "-o", figure_path]):
            print_result(f"oddsky {arguments[0]}", f"{measure_command_seconds(live, *arguments):.2f} s")
        print_result(
            "oddsky score, a field of 392 files",
            f"{measure_command_seconds(live, 'score', field_directory, '--against', 'gama'):.1f} s",
        )


def _measure_sql(catalogue: Catalogue, title: str) -> None:
    def fetch_names(query: str, **values: object) -> list[str]:
        return [row[0] for row in catalogue.connection.execute(query, values, prepare=False)]

    runs_query = """SELECT run_id, survey, detector, ranked FROM runs
              WHERE dimensions IS NOT NULL AND is_current ORDER BY run_id"""
    for run_id, survey, space, ranked_count in catalogue.connection.execute(runs_query).fetchall():
        fetch_by_rank = partial(
            fetch_names,
            "SELECT name FROM scores WHERE run_id = %(run)s AND rank = ANY (%(ranks)s)",
            run=run_id,
        )
        names = fetch_by_rank(
            ranks=np.random.default_rng(run_id).integers(1, ranked_count, QUERY_COUNT).tolist()
        )
        top_names = fetch_by_rank(ranks=list(range(1, TOP_COUNT + 1)))
        fetch_neighbours = partial(
            fetch_names,
            "SELECT name FROM neighbours(%(name)s, 10, %(space)s, %(filter)s)",
            space=space,
            filter=None,
        )
        warm_up_query = "SELECT name FROM scores WHERE run_id = %(run)s AND mod(rank, %(step)s) = 0"
        for name in set(fetch_names(warm_up_query, run=run_id, step=ranked_count // WARM_UP_COUNT)) - {
            *names,
            *top_names,
        }:
            fetch_neighbours(name=name)
        for group, query_names in (("at random", names), ("top-ranked", top_names)):
            subset = query_names[:: max(len(query_names) // RECALL_QUERY_COUNT, 1)]
            unfiltered_ms = _measure_p95_ms([partial(fetch_neighbours, name=name) for name in query_names])
            filtered_ms = _measure_p95_ms(
                [partial(fetch_neighbours, name=name, filter=ONE_PERCENT_FILTERS[survey]) for name in subset]
            )
            row_counts = {
                len(fetch_neighbours(name=name, filter=ONE_PERCENT_FILTERS[survey])) for name in subset[::4]
            }
            recall = np.mean(
                [
                    len(
                        {*fetch_neighbours(name=name)}
                        & {*fetch_names(EXACT_NEIGHBOURS, run=run_id, name=name)}
                    )
                    / 10
                    for name in subset
                ]
            )
            print_result(
                f"{title}: 10 neighbours by {space}, {group}",
                f"{unfiltered_ms:.1f} ms, recall {recall:.3f}; "
                f"1% filter {filtered_ms:.0f} ms, {row_counts} rows",
            )
    top_query = "SELECT * FROM outliers WHERE survey = 'gama' ORDER BY rank LIMIT 100"
    _print_latency(f"{title}: the top 100", [partial(fetch_names, top_query)] * QUERY_COUNT)
    positions = catalogue.connection.execute(
        "SELECT ra, dec FROM sources ORDER BY md5(name) LIMIT %s", [QUERY_COUNT]
    )
    _print_latency(
        f"{title}: a 1-arcminute cone",
        [
            partial(fetch_names, "SELECT * FROM cone(%(ra)s, %(dec)s, 60)", ra=ra, dec=dec)
            for ra, dec in positions
        ],
    )


def _measure_p95_ms(functions: list[Callable[[], object]]) -> float:
    return 1000 * float(np.percentile(list(map(measure_seconds, functions)), 95))


def _print_latency(label: str, functions: list[Callable[[], object]]) -> None:
    print_result(label, f"{_measure_p95_ms(functions):.1f} ms")
