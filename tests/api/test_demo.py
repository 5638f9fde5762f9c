"""`oddsky demo`."""

import shlex
from functools import partialmethod

from oddsky.api import Catalogue, connect
from oddsky.schema.records import Source
from tests.helpers import digest_views, insert_sources, invoke_cli


def test_demo_suggests_valid_commands_and_modifies_no_other_catalogue(ranked_catalogue, monkeypatch):
    monkeypatch.setattr(Catalogue, "detect", partialmethod(Catalogue.detect, settings={"epochs": 1}))
    with connect() as local_catalogue:
        insert_sources(local_catalogue, "gama", [Source("mine")])
        original_digests = digest_views(local_catalogue), digest_views(ranked_catalogue)
        output = invoke_cli(ranked_catalogue, "demo", "--spectra", 150)
        assert (digest_views(local_catalogue), digest_views(ranked_catalogue)) == original_digests
    assert "SIMULATED" in output
    assert output.count("SIM_Y1") >= 5
    commands = [shlex.split(line)[1:] for line in output.splitlines() if line.startswith("  oddsky")]
    assert len(commands) >= 4
    for command in commands:
        if "psql" not in command:
            assert len(invoke_cli(None, *command).splitlines()) > 2
