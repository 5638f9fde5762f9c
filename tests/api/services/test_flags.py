"""Automatic flags, and users' overrides of them."""

from dataclasses import replace

import numpy as np
import pytest

from oddsky.api import InvalidInputError, NotFoundError, connect
from oddsky.etl.readers.spectra.gama import read_gama
from oddsky.schema.records import Photometry, Source
from tests.helpers import (
    digest_views,
    fetch_rows,
    fetch_value,
    insert_sources,
    invoke_cli,
    list_gama_files,
    run_oddsky,
    write_text,
)

SPIKE_INDEX = 1234
SPIKE_FLUX = 1e4


@pytest.fixture(scope="module")
def faulty_template(create_database, simulation):
    """Create a ranked database with 149 spectra, and five copies of another of which four have a fault."""
    sources = [read_gama(path)[0] for path in list_gama_files(simulation)]
    original, *other_sources = sorted(sources, key=lambda source: -source.snr)
    spectrum = original.spectrum
    fringed_flux = spectrum.flux * (1 + 0.2 * np.sin(spectrum.wavelength / 30))
    spiked_flux = np.float64(spectrum.flux)
    spiked_flux[SPIKE_INDEX] += SPIKE_FLUX
    copies = [
        replace(original, name="fringed", spectrum=replace(spectrum, flux=np.float32(fringed_flux))),
        replace(original, name="spiked", spectrum=replace(spectrum, flux=np.float32(spiked_flux))),
        replace(original, name="wrong_z", z=original.z + 0.07),
        replace(original, name="unreliable_z", z_quality=2, z_is_reliable=False),
        replace(original, name="control"),
    ]
    with connect(create_database()) as catalogue:
        insert_sources(catalogue, "gama", [*other_sources[:149], *copies])
        catalogue.detect("spectrum_residual")
        return catalogue.connection.info.dbname


@pytest.fixture
def faulty_catalogue(open_database_copy, faulty_template):
    return open_database_copy(faulty_template)


def fetch_exclusions(catalogue):
    """Return the flag that excludes each excluded source."""
    return dict(fetch_rows(catalogue, "SELECT name, split_part(reason, ':', 1) FROM excluded"))


def test_faults_exclude_source_and_spike_is_only_masked(faulty_catalogue):
    catalogue = faulty_catalogue
    assert fetch_exclusions(catalogue) == {
        "fringed": "fringing",
        "wrong_z": "bad_redshift",
        "unreliable_z": "bad_redshift",
    }
    spike_flags = fetch_rows(catalogue, "SELECT flag, excludes FROM flags WHERE name = 'spiked'")
    assert spike_flags == [("cosmic_ray", False)]
    scores = dict(fetch_rows(catalogue, "SELECT name, score FROM outliers"))
    assert scores["spiked"] == pytest.approx(scores["control"], abs=0.3)
    assert np.isnan(catalogue.reconstruct("spiked")["flux"][SPIKE_INDEX])
    stored_flux = fetch_value(
        catalogue, "SELECT flux[%s] FROM spectra WHERE name = 'spiked'", SPIKE_INDEX + 1
    )
    assert stored_flux > SPIKE_FLUX


def test_paper_preset_ignores_automatic_flags_but_applies_user_exclusions(faulty_catalogue):
    faulty_catalogue.flag("control", exclude=True)
    faulty_catalogue.detect("spectrum_urf", preset="paper", headline=True)
    assert set(fetch_exclusions(faulty_catalogue)) == {"unreliable_z", "control"}


def test_overruled_flag_and_corrected_redshift_persist_through_new_runs(faulty_catalogue):
    catalogue = faulty_catalogue
    suggested_z = fetch_value(
        catalogue, "SELECT value FROM flags WHERE (name, flag) = ('wrong_z', 'bad_redshift')"
    )
    true_z = fetch_value(catalogue, "SELECT z FROM sources WHERE name = 'control'")
    assert suggested_z == pytest.approx(true_z, abs=5e-4)
    run_oddsky("flag", "wrong_z", "--z", suggested_z, on=catalogue)
    assert "fringing" in invoke_cli(catalogue, "flag", "fringed")
    assert "fringing" not in invoke_cli(catalogue, "flag", "fringed", "--clear", "fringing")
    catalogue.score(against="gama")
    assert set(fetch_exclusions(catalogue)) == {"unreliable_z"}

    catalogue.detect("spectrum_residual", seed=1)
    assert set(fetch_exclusions(catalogue)) == {"unreliable_z"}
    assert fetch_value(catalogue, "SELECT z FROM outliers WHERE name = 'wrong_z'") == suggested_z

    catalogue.flag("fringed", "wrong_z", undo=True)
    catalogue.score(against="gama")
    assert set(fetch_exclusions(catalogue)) == {"fringed", "wrong_z", "unreliable_z"}


def test_exclusion_list_applies_immediately_and_to_later_runs_and_sources(
    faulty_catalogue, simulation, tmp_path
):
    catalogue = faulty_catalogue
    path = write_text(tmp_path / "errors.csv", "SPECID,fringe,sky\ncontrol,,1\nfringed,1,\nlater,1\n")
    run_oddsky("flag", "--list", path, "--exclude", on=catalogue)
    reason = fetch_value(catalogue, "SELECT reason FROM excluded WHERE name = 'control'")
    assert reason == "sky: excluded by a user"
    assert (
        fetch_value(catalogue, "SELECT note FROM overrides WHERE name = 'control'") == "listed in errors.csv"
    )
    total_query = "SELECT (SELECT count(*) FROM outliers) + (SELECT count(*) FROM excluded)"
    assert fetch_value(catalogue, total_query) == 154

    [source] = read_gama(list_gama_files(simulation)[0])
    insert_sources(catalogue, "gama", [replace(source, name="later")])
    catalogue.detect("spectrum_urf")
    assert {"control", "later"} <= {name for (name,) in fetch_rows(catalogue, "SELECT name FROM unranked")}
    recall = catalogue.score_flags(path)["type", "listed", "in_survey", "excluded"]
    assert list(recall.iterrows()) == [("fringe", 2, 2, 1), ("sky", 1, 1, 0), ("not listed", 0, 152, 2)]
    assert "not listed" in invoke_cli(catalogue, "flag", "--against", path)


@pytest.mark.parametrize(
    ("names", "options", "error_type", "message"),
    [
        (["nobody"], {"exclude": True}, NotFoundError, "no source is called"),
        (["control"], {"clear": "fringe"}, InvalidInputError, "Unknown flag 'fringe'"),
        (["control"], {"z": float("nan")}, InvalidInputError, "z must be between .* got nan"),
        (["control", "spiked"], {"z": 0.1}, InvalidInputError, "one source at a time, got 2"),
        (["control"], {"exclude": True, "undo": True}, InvalidInputError, "--exclude and --undo cannot"),
    ],
)
def test_invalid_flag_arguments_change_nothing(faulty_catalogue, names, options, error_type, message):
    views = ("overrides", "sources")
    original_digests = digest_views(faulty_catalogue, views)
    with pytest.raises(error_type, match=message):
        faulty_catalogue.flag(*names, **options)
    assert digest_views(faulty_catalogue, views) == original_digests


def test_only_mask_bits_of_bad_photometry_exclude_source(catalogue):
    magnitudes = np.float32(np.random.default_rng(0).normal(20, 0.3, (40, 3)))
    mask_bits_by_index = {0: 4, 1: 1024, 2: 2, 3: 32}
    sources = [
        Source(
            str(index), mask_bits=mask_bits_by_index.get(index, 0), photometry=Photometry(tuple("gri"), row)
        )
        for index, row in enumerate(magnitudes)
    ]
    insert_sources(catalogue, "kids", sources)
    catalogue.detect("photometry_isolation")
    assert fetch_exclusions(catalogue) == {"0": "mask_bits", "1": "mask_bits"}
