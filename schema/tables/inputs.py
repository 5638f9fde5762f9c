"""Tables of surveys, sources and their data. Data rows are immutable, and keyed by checksum."""

from typing import Any

from sqlalchemy import (
    ARRAY,
    REAL,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
    text,
)

from oddsky.schema.enums import MODALITIES
from oddsky.schema.tables.base import (
    ZONE_EXPRESSION,
    build_check,
    build_survey_column,
    build_timestamp_column,
    metadata,
)


def _build_data_table(name: str, *schema_items: Any) -> Table:
    return Table(
        name,
        metadata,
        Column("checksum", LargeBinary, primary_key=True),
        Column("origin", Text, nullable=False),
        build_timestamp_column("ingested_at"),
        *schema_items,
        build_check("checksum_is_sha256", "length(checksum) = 32"),
    )


survey = Table(
    "survey",
    metadata,
    Column("name", Text, primary_key=True),
    Column("archive_version", Text),
    # Incremented by every change to a run's inputs, so a run with a lower revision is stale.
    Column("revision", BigInteger, nullable=False, server_default="0"),
    build_check("name_is_short", "length(name) BETWEEN 1 AND 200"),
)

spectrum = _build_data_table(
    "spectrum",
    Column("flux", ARRAY(REAL), nullable=False),
    Column("error", ARRAY(REAL), nullable=False),
    Column("medium", Text),
    Column("start", Double),
    Column("step", Double),
    Column("tabulated", ARRAY(Double)),
    Column("flux_unit", Text),
    Column("error_is_estimated", Boolean, nullable=False),
    build_check("medium_is_known", "medium IN ('air', 'vacuum')"),
    build_check("has_one_grid", "num_nulls(start, step) = 2 * num_nonnulls(tabulated)"),
    build_check("grid_rises", "start > 0 AND step > 0"),
    build_check("errors_match", "cardinality(error) = cardinality(flux)"),
    build_check("wavelengths_match", "cardinality(tabulated) = cardinality(flux)"),
)

PER_BAND_COLUMNS = ("mag", "mag_error", "aperture_mag", "aperture_mag_error", "extinction")

photometry = _build_data_table(
    "photometry",
    Column("bands", ARRAY(Text), nullable=False),
    *(Column(name, ARRAY(REAL), nullable=name != "mag") for name in PER_BAND_COLUMNS),
    *(
        build_check(f"{name}_per_band", f"cardinality({name}) = cardinality(bands)")
        for name in PER_BAND_COLUMNS
    ),
)

cutout = _build_data_table(
    "cutout",
    Column("pixels", ARRAY(REAL, dimensions=2), nullable=False),
    Column("x", Double, nullable=False),
    Column("y", Double, nullable=False),
    Column("cd_arcsec", ARRAY(Double, dimensions=2), nullable=False),
    Column("band", Text),
    Column("flux_unit", Text),
    Column("error", ARRAY(REAL, dimensions=2)),
    Column("psf_fwhm", Double),
    Column("psf_beta", Double),
    Column("psf_origin", Text),
    build_check("is_an_image", "array_ndims(pixels) = 2"),
    build_check("errors_match", "array_dims(error) = array_dims(pixels)"),
    build_check("psf_is_physical", "psf_fwhm > 0 AND psf_beta > 1"),
    build_check("psf_has_an_origin", "num_nulls(psf_fwhm, psf_origin) <> 1"),
    build_check("cd_is_2_by_2", "array_dims(cd_arcsec) = '[1:2][1:2]'"),
)

source = Table(
    "source",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    build_survey_column(),
    # Byte order, so that rank ties are broken identically on every server.
    Column("name", Text(collation="C"), nullable=False),
    Column("object_id", Text),
    Column("ra", Double),
    Column("dec", Double),
    Column("z", Double),
    Column("z_is_photometric", Boolean),
    Column("z_quality", Integer),
    Column("z_is_reliable", Boolean),
    Column("snr", Double),
    Column("is_best", Boolean),
    Column("classification", Text),
    Column("field", Text),
    Column("fibre", Integer),
    Column("mask_bits", Integer),
    Column("corrected_z", Double),  # set by a user, and never changed by an ingest
    Column("spectrum_checksum", LargeBinary, ForeignKey("spectrum.checksum")),
    Column("photometry_checksum", LargeBinary, ForeignKey("photometry.checksum")),
    Column("image_checksum", LargeBinary, ForeignKey("cutout.checksum")),
    UniqueConstraint("name", "survey"),
    build_check("name_is_short", "length(name) BETWEEN 1 AND 200"),
    build_check("position_is_whole", 'num_nulls(ra, "dec") <> 1'),
    build_check("position_is_on_the_sky", 'ra >= 0 AND ra < 360 AND "dec" BETWEEN -90 AND 90'),
    build_check("z_is_physical", "z > -1 AND z < 'Infinity'"),
    build_check("corrected_z_is_physical", "corrected_z > -1 AND corrected_z < 'Infinity'"),
    build_check("z_has_a_kind", "num_nulls(z, z_is_photometric) <> 1"),
    build_check("snr_is_finite", "abs(snr) < 'Infinity'"),
    Index("source_zone_ra", text(ZONE_EXPRESSION), "ra"),
    # Without these, deleting a data row would scan every source.
    *(
        Index(
            f"source_{modality}",
            f"{modality}_checksum",
            postgresql_where=text(f"{modality}_checksum IS NOT NULL"),
        )
        for modality in MODALITIES
    ),
    Index(
        "source_imaged",
        "survey",
        postgresql_where=text("COALESCE(photometry_checksum, image_checksum) IS NOT NULL"),
    ),
)
