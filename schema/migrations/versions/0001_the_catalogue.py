"""The catalogue."""

import sqlalchemy as sa
from alembic import op
from pgvector.sqlalchemy import VECTOR
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None

BULKY_COLUMNS = [
    ("spectrum", "flux"),
    ("spectrum", "error"),
    ("spectrum", "tabulated"),
    ("cutout", "pixels"),
    ("cutout", "error"),
    ("model", "content"),
]
LINES = ("oii", "h_beta", "oiii", "oi", "h_alpha", "nii", "sii_6716", "sii_6731")
LINE_COLUMNS = (
    *(f"{line}_{part}" for line in LINES for part in ("flux", "error", "ew")),
    *("line_fwhm", "peak_separation", "double_snr", "broad_h_alpha_flux", "broad_fwhm", "broad_snr"),
    *("h_delta_a", "h_delta_a_error", "d4000", "d4000_error"),
)


def upgrade() -> None:
    """Migrations only go forward: to go back, restore a backup."""
    op.create_table(
        "cutout",
        sa.Column("checksum", sa.LargeBinary(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("ingested_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("pixels", sa.ARRAY(sa.REAL(), dimensions=2), nullable=False),
        sa.Column("x", sa.Double(), nullable=False),
        sa.Column("y", sa.Double(), nullable=False),
        sa.Column("cd_arcsec", sa.ARRAY(sa.Double(), dimensions=2), nullable=False),
        sa.Column("band", sa.Text()),
        sa.Column("flux_unit", sa.Text()),
        sa.Column("error", sa.ARRAY(sa.REAL(), dimensions=2)),
        sa.Column("psf_fwhm", sa.Double()),
        sa.Column("psf_beta", sa.Double()),
        sa.Column("psf_origin", sa.Text()),
        sa.CheckConstraint("array_dims(cd_arcsec) = '[1:2][1:2]'", name=op.f("cutout_cd_is_2_by_2")),
        sa.CheckConstraint("array_dims(error) = array_dims(pixels)", name=op.f("cutout_errors_match")),
        sa.CheckConstraint("array_ndims(pixels) = 2", name=op.f("cutout_is_an_image")),
        sa.CheckConstraint("length(checksum) = 32", name=op.f("cutout_checksum_is_sha256")),
        sa.CheckConstraint("num_nulls(psf_fwhm, psf_origin) <> 1", name=op.f("cutout_psf_has_an_origin")),
        sa.CheckConstraint("psf_fwhm > 0 AND psf_beta > 1", name=op.f("cutout_psf_is_physical")),
        sa.PrimaryKeyConstraint("checksum", name=op.f("cutout_pkey")),
        schema="store",
    )
    op.create_table(
        "flag",
        sa.Column("source_id", sa.BigInteger(), nullable=False),
        sa.Column("modality", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("flag", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("excludes", sa.Boolean(), nullable=False),
        sa.Column("masked", sa.ARRAY(sa.Integer()), nullable=False),
        sa.CheckConstraint("mod(cardinality(masked), 2) = 0", name=op.f("flag_masks_ranges")),
        sa.PrimaryKeyConstraint("source_id", "modality", "position", name=op.f("flag_pkey")),
        schema="store",
    )
    op.create_table(
        "latent",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("source_id", sa.BigInteger(), nullable=False),
        sa.Column("embedding", VECTOR(), nullable=False),
        sa.Column("map_x", sa.REAL(), nullable=False),
        sa.Column("map_y", sa.REAL(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "source_id", name=op.f("latent_pkey")),
        schema="store",
        postgresql_partition_by="LIST (run_id)",
    )
    op.create_table(
        "line",
        sa.Column("source_id", sa.BigInteger(), autoincrement=False, nullable=False),
        *(sa.Column(name, sa.REAL()) for name in LINE_COLUMNS),
        sa.PrimaryKeyConstraint("source_id", name=op.f("line_pkey")),
        schema="store",
    )
    op.create_table(
        "measure",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("source_id", sa.BigInteger(), nullable=False),
        sa.Column("measures", postgresql.JSONB(), nullable=False),
        sa.CheckConstraint("jsonb_typeof(measures) = 'object'", name=op.f("measure_are_named")),
        sa.PrimaryKeyConstraint("run_id", "source_id", name=op.f("measure_pkey")),
        schema="store",
        postgresql_partition_by="LIST (run_id)",
    )
    op.create_table(
        "model",
        sa.Column("checksum", sa.LargeBinary(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.CheckConstraint("length(checksum) = 32", name=op.f("model_checksum_is_sha256")),
        sa.PrimaryKeyConstraint("checksum", name=op.f("model_pkey")),
        schema="store",
    )
    op.create_table(
        "photometry",
        sa.Column("checksum", sa.LargeBinary(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("ingested_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("bands", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("mag", sa.ARRAY(sa.REAL()), nullable=False),
        sa.Column("mag_error", sa.ARRAY(sa.REAL())),
        sa.Column("aperture_mag", sa.ARRAY(sa.REAL())),
        sa.Column("aperture_mag_error", sa.ARRAY(sa.REAL())),
        sa.Column("extinction", sa.ARRAY(sa.REAL())),
        sa.CheckConstraint(
            "cardinality(aperture_mag) = cardinality(bands)", name=op.f("photometry_aperture_mag_per_band")
        ),
        sa.CheckConstraint(
            "cardinality(aperture_mag_error) = cardinality(bands)",
            name=op.f("photometry_aperture_mag_error_per_band"),
        ),
        sa.CheckConstraint(
            "cardinality(extinction) = cardinality(bands)", name=op.f("photometry_extinction_per_band")
        ),
        sa.CheckConstraint("cardinality(mag) = cardinality(bands)", name=op.f("photometry_mag_per_band")),
        sa.CheckConstraint(
            "cardinality(mag_error) = cardinality(bands)", name=op.f("photometry_mag_error_per_band")
        ),
        sa.CheckConstraint("length(checksum) = 32", name=op.f("photometry_checksum_is_sha256")),
        sa.PrimaryKeyConstraint("checksum", name=op.f("photometry_pkey")),
        schema="store",
    )
    op.create_table(
        "release",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("manifest", postgresql.JSON(), nullable=False),
        sa.Column("server_version", sa.Integer(), nullable=False),
        sa.Column("definitions", postgresql.JSONB(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("release_pkey")),
        schema="store",
    )
    op.create_table(
        "sample",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("predicate", sa.Text(), nullable=False),
        sa.CheckConstraint("length(name) BETWEEN 1 AND 200", name=op.f("sample_name_is_short")),
        sa.PrimaryKeyConstraint("name", name=op.f("sample_pkey")),
        schema="store",
    )
    op.create_table(
        "score",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("source_id", sa.BigInteger(), nullable=False),
        sa.Column("score", sa.Double()),
        sa.Column("rank", sa.Integer()),
        sa.Column("percentile", sa.Double()),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.CheckConstraint(
            "abs(score) < 'Infinity' AND rank > 0 AND percentile BETWEEN 0 AND 100",
            name=op.f("score_is_in_range"),
        ),
        sa.CheckConstraint("num_nulls(score, rank, percentile) IN (0, 3)", name=op.f("score_ranked_or_not")),
        sa.PrimaryKeyConstraint("run_id", "source_id", name=op.f("score_pkey")),
        schema="store",
        postgresql_partition_by="LIST (run_id)",
    )
    op.create_index("score_rank", "score", ["rank"], schema="store")
    op.create_table(
        "spectrum",
        sa.Column("checksum", sa.LargeBinary(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("ingested_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("flux", sa.ARRAY(sa.REAL()), nullable=False),
        sa.Column("error", sa.ARRAY(sa.REAL()), nullable=False),
        sa.Column("medium", sa.Text()),
        sa.Column("start", sa.Double()),
        sa.Column("step", sa.Double()),
        sa.Column("tabulated", sa.ARRAY(sa.Double())),
        sa.Column("flux_unit", sa.Text()),
        sa.Column("error_is_estimated", sa.Boolean(), nullable=False),
        sa.CheckConstraint("medium IN ('air', 'vacuum')", name=op.f("spectrum_medium_is_known")),
        sa.CheckConstraint("cardinality(error) = cardinality(flux)", name=op.f("spectrum_errors_match")),
        sa.CheckConstraint(
            "cardinality(tabulated) = cardinality(flux)", name=op.f("spectrum_wavelengths_match")
        ),
        sa.CheckConstraint("length(checksum) = 32", name=op.f("spectrum_checksum_is_sha256")),
        sa.CheckConstraint(
            "num_nulls(start, step) = 2 * num_nonnulls(tabulated)", name=op.f("spectrum_has_one_grid")
        ),
        sa.CheckConstraint("start > 0 AND step > 0", name=op.f("spectrum_grid_rises")),
        sa.PrimaryKeyConstraint("checksum", name=op.f("spectrum_pkey")),
        schema="store",
    )
    op.create_table(
        "survey",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("archive_version", sa.Text()),
        sa.Column("revision", sa.BigInteger(), server_default="0", nullable=False),
        sa.CheckConstraint("length(name) BETWEEN 1 AND 200", name=op.f("survey_name_is_short")),
        sa.PrimaryKeyConstraint("name", name=op.f("survey_pkey")),
        schema="store",
    )
    op.create_table(
        "bystander",
        sa.Column("survey", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("ra", sa.Double(), nullable=False),
        sa.Column("dec", sa.Double(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["survey"], ["store.survey.name"], name=op.f("bystander_survey_fkey")),
        sa.PrimaryKeyConstraint("survey", "name", name=op.f("bystander_pkey")),
        schema="store",
    )
    op.create_index(
        "bystander_zone_ra",
        "bystander",
        [sa.literal_column('floor("dec" * 60::double precision)'), "ra"],
        schema="store",
    )
    op.create_table(
        "label",
        sa.Column("survey", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("separation_arcsec", sa.Double()),
        sa.CheckConstraint("length(label) BETWEEN 1 AND 200", name=op.f("label_label_is_short")),
        sa.ForeignKeyConstraint(["survey"], ["store.survey.name"], name=op.f("label_survey_fkey")),
        sa.PrimaryKeyConstraint("survey", "name", "origin", "label", name=op.f("label_pkey")),
        schema="store",
    )
    op.create_table(
        "override",
        sa.Column("survey", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("flag", sa.Text(), nullable=False),
        sa.Column("is_raised", sa.Boolean(), nullable=False),
        sa.Column("note", sa.Text()),
        sa.Column("noted_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.CheckConstraint("length(flag) BETWEEN 1 AND 200", name=op.f("override_flag_is_short")),
        sa.ForeignKeyConstraint(["survey"], ["store.survey.name"], name=op.f("override_survey_fkey")),
        sa.PrimaryKeyConstraint("survey", "name", "flag", name=op.f("override_pkey")),
        schema="store",
    )
    op.create_table(
        "request",
        sa.Column("survey", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("request", sa.Text(), nullable=False),
        sa.Column("row_count", sa.Integer(), nullable=False),
        sa.Column("checksum", sa.LargeBinary(), nullable=False),
        sa.Column("ingested_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.ForeignKeyConstraint(["survey"], ["store.survey.name"], name=op.f("request_survey_fkey")),
        sa.PrimaryKeyConstraint("survey", "origin", name=op.f("request_pkey")),
        schema="store",
    )
    op.create_table(
        "run",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("survey", sa.Text(), nullable=False),
        sa.Column("modality", sa.Text(), nullable=False),
        sa.Column("detector", sa.Text(), nullable=False),
        sa.Column("sample", sa.Text()),
        sa.Column("preset", sa.Text(), nullable=False),
        sa.Column("settings", postgresql.JSONB(), nullable=False),
        sa.Column("seed", sa.BigInteger(), nullable=False),
        sa.Column("code_version", sa.Text(), nullable=False),
        sa.Column("input_digest", sa.LargeBinary(), nullable=False),
        sa.Column("survey_revision", sa.BigInteger(), nullable=False),
        sa.Column("ranked", sa.Integer()),
        sa.Column("dimensions", sa.Integer()),
        sa.Column("two_sigma_score", sa.Double()),
        sa.Column("model_checksum", sa.LargeBinary()),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.Column("is_current", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.CheckConstraint(
            "modality IN ('spectrum', 'photometry', 'image')", name=op.f("run_modality_is_known")
        ),
        sa.CheckConstraint("preset IN ('default', 'paper')", name=op.f("run_preset_is_known")),
        sa.CheckConstraint("finished_at IS NOT NULL OR NOT is_current", name=op.f("run_current_is_finished")),
        sa.CheckConstraint(
            "num_nulls(sample, ranked, model_checksum, finished_at) IN (0, 4)",
            name=op.f("run_finishes_whole"),
        ),
        sa.ForeignKeyConstraint(
            ["model_checksum"], ["store.model.checksum"], name=op.f("run_model_checksum_fkey")
        ),
        sa.ForeignKeyConstraint(["sample"], ["store.sample.name"], name=op.f("run_sample_fkey")),
        sa.ForeignKeyConstraint(["survey"], ["store.survey.name"], name=op.f("run_survey_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("run_pkey")),
        schema="store",
    )
    op.create_index(
        "run_one_current",
        "run",
        ["survey", "detector", "sample", "preset"],
        unique=True,
        schema="store",
        postgresql_where=sa.text("is_current"),
    )
    op.create_table(
        "screening",
        sa.Column("survey", sa.Text(), nullable=False),
        sa.Column("modality", sa.Text(), nullable=False),
        sa.Column("input_digest", sa.LargeBinary(), nullable=False),
        sa.Column("code_version", sa.Text(), nullable=False),
        sa.Column("model_checksum", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["model_checksum"], ["store.model.checksum"], name=op.f("screening_model_checksum_fkey")
        ),
        sa.ForeignKeyConstraint(["survey"], ["store.survey.name"], name=op.f("screening_survey_fkey")),
        sa.PrimaryKeyConstraint("survey", "modality", name=op.f("screening_pkey")),
        schema="store",
    )
    op.create_table(
        "simbad",
        sa.Column("survey", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("simbad_id", sa.Text()),
        sa.Column("simbad_type", sa.Text()),
        sa.Column("papers", sa.Integer()),
        sa.Column("separation_arcsec", sa.Double()),
        sa.Column("radius_arcsec", sa.Double(), nullable=False),
        sa.Column(
            "looked_up_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.ForeignKeyConstraint(["survey"], ["store.survey.name"], name=op.f("simbad_survey_fkey")),
        sa.PrimaryKeyConstraint("survey", "name", name=op.f("simbad_pkey")),
        schema="store",
    )
    op.create_table(
        "source",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("survey", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("object_id", sa.Text()),
        sa.Column("ra", sa.Double()),
        sa.Column("dec", sa.Double()),
        sa.Column("z", sa.Double()),
        sa.Column("z_is_photometric", sa.Boolean()),
        sa.Column("z_quality", sa.Integer()),
        sa.Column("z_is_reliable", sa.Boolean()),
        sa.Column("snr", sa.Double()),
        sa.Column("is_best", sa.Boolean()),
        sa.Column("classification", sa.Text()),
        sa.Column("field", sa.Text()),
        sa.Column("fibre", sa.Integer()),
        sa.Column("mask_bits", sa.Integer()),
        sa.Column("corrected_z", sa.Double()),
        sa.Column("spectrum_checksum", sa.LargeBinary()),
        sa.Column("photometry_checksum", sa.LargeBinary()),
        sa.Column("image_checksum", sa.LargeBinary()),
        sa.CheckConstraint("abs(snr) < 'Infinity'", name=op.f("source_snr_is_finite")),
        sa.CheckConstraint(
            "corrected_z > -1 AND corrected_z < 'Infinity'", name=op.f("source_corrected_z_is_physical")
        ),
        sa.CheckConstraint("z > -1 AND z < 'Infinity'", name=op.f("source_z_is_physical")),
        sa.CheckConstraint("length(name) BETWEEN 1 AND 200", name=op.f("source_name_is_short")),
        sa.CheckConstraint('num_nulls(ra, "dec") <> 1', name=op.f("source_position_is_whole")),
        sa.CheckConstraint("num_nulls(z, z_is_photometric) <> 1", name=op.f("source_z_has_a_kind")),
        sa.CheckConstraint(
            'ra >= 0 AND ra < 360 AND "dec" BETWEEN -90 AND 90', name=op.f("source_position_is_on_the_sky")
        ),
        sa.ForeignKeyConstraint(
            ["image_checksum"], ["store.cutout.checksum"], name=op.f("source_image_checksum_fkey")
        ),
        sa.ForeignKeyConstraint(
            ["photometry_checksum"],
            ["store.photometry.checksum"],
            name=op.f("source_photometry_checksum_fkey"),
        ),
        sa.ForeignKeyConstraint(
            ["spectrum_checksum"], ["store.spectrum.checksum"], name=op.f("source_spectrum_checksum_fkey")
        ),
        sa.ForeignKeyConstraint(["survey"], ["store.survey.name"], name=op.f("source_survey_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("source_pkey")),
        sa.UniqueConstraint("name", "survey", name=op.f("source_name_survey_key")),
        schema="store",
    )
    op.create_index(
        "source_image",
        "source",
        ["image_checksum"],
        schema="store",
        postgresql_where=sa.text("image_checksum IS NOT NULL"),
    )
    op.create_index(
        "source_imaged",
        "source",
        ["survey"],
        schema="store",
        postgresql_where=sa.text("COALESCE(photometry_checksum, image_checksum) IS NOT NULL"),
    )
    op.create_index(
        "source_photometry",
        "source",
        ["photometry_checksum"],
        schema="store",
        postgresql_where=sa.text("photometry_checksum IS NOT NULL"),
    )
    op.create_index(
        "source_spectrum",
        "source",
        ["spectrum_checksum"],
        schema="store",
        postgresql_where=sa.text("spectrum_checksum IS NOT NULL"),
    )
    op.create_index(
        "source_zone_ra",
        "source",
        [sa.literal_column('floor("dec" * 60::double precision)'), "ra"],
        schema="store",
    )
    op.create_table(
        "survey_line",
        sa.Column("survey", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("h_beta_flux", sa.REAL()),
        sa.Column("h_beta_error", sa.REAL()),
        sa.Column("oiii_flux", sa.REAL()),
        sa.Column("oiii_error", sa.REAL()),
        sa.Column("h_alpha_flux", sa.REAL()),
        sa.Column("h_alpha_error", sa.REAL()),
        sa.Column("nii_flux", sa.REAL()),
        sa.Column("nii_error", sa.REAL()),
        sa.Column("d4000", sa.REAL()),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["survey"], ["store.survey.name"], name=op.f("survey_line_survey_fkey")),
        sa.PrimaryKeyConstraint("survey", "name", name=op.f("survey_line_pkey")),
        schema="store",
    )
    op.create_table(
        "verdict",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("survey", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("verdict", sa.Text()),
        sa.Column("tag", sa.Text()),
        sa.Column("note", sa.Text()),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("noted_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.CheckConstraint(
            "verdict IN ('interesting', 'ordinary', 'artefact')", name=op.f("verdict_is_known")
        ),
        sa.CheckConstraint(
            "length(author) BETWEEN 1 AND 200 AND length(tag) <= 200 AND length(note) <= 10000",
            name=op.f("verdict_is_short"),
        ),
        sa.ForeignKeyConstraint(["survey"], ["store.survey.name"], name=op.f("verdict_survey_fkey")),
        sa.PrimaryKeyConstraint("id", name=op.f("verdict_pkey")),
        schema="store",
    )
    op.create_index("verdict_source", "verdict", ["survey", "name"], schema="store")
    op.create_table(
        "evaluation",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("top_percent", sa.Double(), nullable=False),
        sa.Column("seed_spearman", sa.Double()),
        sa.Column("seed_overlap", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["store.run.id"], name=op.f("evaluation_run_id_fkey")),
        sa.PrimaryKeyConstraint("run_id", name=op.f("evaluation_pkey")),
        schema="store",
    )
    op.create_table(
        "headline",
        sa.Column("survey", sa.Text(), nullable=False),
        sa.Column("modality", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["store.run.id"], name=op.f("headline_run_id_fkey")),
        sa.ForeignKeyConstraint(["survey"], ["store.survey.name"], name=op.f("headline_survey_fkey")),
        sa.PrimaryKeyConstraint("survey", "modality", name=op.f("headline_pkey")),
        sa.UniqueConstraint("run_id", name=op.f("headline_run_id_key")),
        schema="store",
    )
    op.create_table(
        "importance",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("feature", sa.Text(), nullable=False),
        sa.Column("importance", sa.Double(), nullable=False),
        sa.CheckConstraint("importance BETWEEN 0 AND 1", name=op.f("importance_is_a_share")),
        sa.ForeignKeyConstraint(["run_id"], ["store.run.id"], name=op.f("importance_run_id_fkey")),
        sa.PrimaryKeyConstraint("run_id", "position", name=op.f("importance_pkey")),
        schema="store",
    )
    op.create_table(
        "recovery",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("oddity", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("snr_from", sa.Double()),
        sa.Column("snr_to", sa.Double()),
        sa.Column("planted", sa.Integer(), nullable=False),
        sa.Column("recovered", sa.Integer(), nullable=False),
        sa.CheckConstraint("recovered BETWEEN 0 AND planted", name=op.f("recovery_is_a_share")),
        sa.ForeignKeyConstraint(["run_id"], ["store.evaluation.run_id"], name=op.f("recovery_run_id_fkey")),
        sa.PrimaryKeyConstraint("run_id", "oddity", "position", name=op.f("recovery_pkey")),
        schema="store",
    )
    # Noise neither compresses nor has useful statistics, and trying for either takes seconds.
    for table, column in BULKY_COLUMNS:
        changes = f"ALTER {column} SET STORAGE EXTERNAL, ALTER {column} SET STATISTICS 0"
        op.execute(f"ALTER TABLE store.{table} {changes}")
    # The S/N samples are those of Formsma (2020), table 1.
    op.execute(
        """INSERT INTO store.sample VALUES
           ('all', 'true'), ('snr2.5', 'snr >= 2.5'), ('snr5', 'snr >= 5'), ('snr10', 'snr >= 10')"""
    )
