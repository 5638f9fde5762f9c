"""Merging several files that describe the same sources: modalities, bands and redshifts."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsky.api import OddskyError
from oddsky.etl.loading.photometry_merge import merge_photometry
from oddsky.etl.readers.spectra.gama import read_gama
from oddsky.schema.records import Photometry, Source, Spectrum
from tests.helpers import fetch_rows, fetch_value, insert_sources, list_gama_files, write_text

CSV_BY_FILE_NAME = {
    "optical.csv": "name,ra,dec,g,r,g_err\nA,10,1,20,19,0.5\nB,11,1,21,20,0.5",
    "infrared.csv": "name,ra,dec,j,ks\nA,10.0001,1,17,16\nB,11,1,18,",
    "overlap.csv": "name,u,r\nA,22,19",
}
PHOTOMETRY_QUERY = "SELECT bands, mag, mag_error[2] FROM photometry WHERE (survey, name) = (%s, 'A')"
MAGNITUDES_STRATEGY = st.dictionaries(
    st.sampled_from(["g", "r", "ks", "f090w", "f150w"]), st.integers(18, 19), min_size=1
)


def test_spectrum_and_photometry_merge_in_either_order(catalogue):
    spectrum = Spectrum(np.float32([1, 2]), np.float32([1, 1]), "air", start=5000.0, step=1.0)
    photometry = Photometry(("g", "r"), np.float32([20, 19]))
    sources = [
        Source("a", ra=1.0, dec=1.0, z=0.1, z_is_photometric=False, spectrum=spectrum),
        Source("a", ra=1.0001, dec=1.0, z=0.3, z_is_photometric=True, mask_bits=4, photometry=photometry),
    ]
    for survey, ordered_sources in (("forward", sources), ("reversed", sources[::-1])):
        added_counts = [insert_sources(catalogue, survey, [source]).added for source in ordered_sources * 2]
        assert added_counts == [1, 1, 0, 0]
    query = "SELECT DISTINCT ra, z, z_is_photometric, mask_bits, mag_r, has_spectrum FROM sources"
    assert fetch_rows(catalogue, query) == [(1.0, 0.1, False, 4, 19, True)]


def test_bands_merge_in_any_order(catalogue, tmp_path):
    paths = [write_text(tmp_path / name, text) for name, text in CSV_BY_FILE_NAME.items()]
    for index, ordered_paths in enumerate(itertools.permutations(paths)):
        survey = str(index)
        catalogue.ingest_photometry(ordered_paths, survey=survey)
        assert fetch_rows(catalogue, PHOTOMETRY_QUERY, survey) == [
            (["u", "g", "r", "j", "ks"], [22, 20, 19, 17, 16], 0.5)
        ]
        assert catalogue.ingest_photometry(paths, survey=survey).added == 0


def test_single_row_files_merge_within_one_transaction(catalogue, tmp_path):
    paths = [write_text(tmp_path / f"{band}.csv", f"name,ra,dec,{band}\nA,1,1,20") for band in "rgi"]
    catalogue.ingest_photometry(paths, survey="s")
    assert fetch_value(catalogue, "SELECT bands FROM photometry") == ["g", "r", "i"]


def test_replacing_one_band_keeps_other_bands(catalogue, tmp_path):
    catalogue.ingest_photometry(write_text(tmp_path / "a.csv", CSV_BY_FILE_NAME["optical.csv"]), survey="s")
    revised_file = write_text(tmp_path / "b.csv", "name,r,i\nA,19.5,18")
    with pytest.raises(OddskyError, match=r"another set of magnitudes in r\."):
        catalogue.ingest_photometry(revised_file, survey="s")
    catalogue.ingest_photometry(revised_file, survey="s", replace=True)
    [(bands, magnitudes, _)] = fetch_rows(catalogue, PHOTOMETRY_QUERY, "s")
    assert (bands, magnitudes) == (["g", "r", "i"], [20, 19.5, 18])


def test_replacing_with_blank_removes_magnitude(catalogue, tmp_path):
    original_file = write_text(tmp_path / "a.csv", "name,g,r,i\nA,21,35,19\nB,21,35,19")
    catalogue.ingest_photometry(original_file, survey="s")
    for text in ("name,g,r,i\nA,21,,19", "name,g,r\nB,21,"):
        catalogue.ingest_photometry(write_text(tmp_path / "b.csv", text), survey="s", replace=True)
    assert fetch_rows(catalogue, "SELECT mag_g, mag_r, mag_i FROM sources") == [(21, None, 19)] * 2


@given(MAGNITUDES_STRATEGY, MAGNITUDES_STRATEGY)
def test_merge_photometry_equals_dictionary_update(stored, incoming):
    records = (Photometry(tuple(values), np.float32(list(values.values()))) for values in (stored, incoming))
    merged, conflicting_bands = merge_photometry(*records, replace=False)
    assert dict(zip(merged.bands, merged.mag, strict=True)) == stored | incoming
    common_bands = stored.keys() & incoming.keys()
    assert set(conflicting_bands) == {band for band in common_bands if incoming[band] != stored[band]}


def test_photometric_redshift_does_not_define_rest_frame(catalogue, simulation, tmp_path):
    sources = [source for path in list_gama_files(simulation)[:30] for source in read_gama(path)]
    source_without_redshift = replace(
        sources[0], name="A", z=None, z_is_photometric=None, z_quality=None, z_is_reliable=None
    )
    insert_sources(catalogue, "s", [*sources, source_without_redshift])
    catalogue.ingest_photometry(write_text(tmp_path / "a.csv", "name,g,r,z_phot\nA,20,19,0.2"), survey="s")
    catalogue.detect("spectrum_urf")
    reason_query = "SELECT reason FROM excluded WHERE (name, modality) = ('A', 'spectrum')"
    assert "redshift" in fetch_value(catalogue, reason_query)
    catalogue.flag("A", z=0.2)
    catalogue.score(against="s")
    assert fetch_value(catalogue, "SELECT z FROM outliers WHERE name = 'A'") == 0.2

    lines = (f"{wavelength},{1 + wavelength % 7},1" for wavelength in range(4000, 8000, 4))
    spectrum_file = write_text(tmp_path / "new.csv", "\n".join(["wavelength,flux,error", *lines]))
    redshifts_file = write_text(tmp_path / "z.csv", "name,z_phot\nnew,0.2")
    assert "redshift" in catalogue.score(spectrum_file, against="s", redshifts=redshifts_file)["reason"][0]
    with pytest.raises(OddskyError, match="not a photometric estimate"):
        catalogue.ingest_spectra(spectrum_file, survey="s", redshifts=redshifts_file, rest_frame=True)


def test_photometric_redshift_never_overrides_spectroscopic(catalogue, simulation, tmp_path):
    path = list_gama_files(simulation)[0]
    [source] = read_gama(path)
    redshifts_file = write_text(tmp_path / "z.csv", f"name,z_phot\n{source.name},0.9")
    catalogue.ingest_spectra(path, survey="redshift table", redshifts=redshifts_file)
    sources = [
        replace(source, z=0.9, z_is_photometric=True),
        Source(
            source.name, z=source.z, z_is_photometric=False, photometry=Photometry(("r",), np.float32([20]))
        ),
    ]
    insert_sources(catalogue, "forward", sources)
    insert_sources(catalogue, "reversed", sources[::-1])
    assert fetch_rows(catalogue, "SELECT DISTINCT z, z_is_photometric FROM sources") == [(source.z, False)]
