"""Move comments out of flag names, label runs by their settings, and record replaced sources."""

import logging

import sqlalchemy as sa
from alembic import op

from oddsky.schema.privacy import COMMENT_FLAGS

revision = "0002"
down_revision = "0001"

USER_REASON_SUFFIX = ": excluded by a user"
AUTOMATIC_FLAGS = (
    "fringing|bad_splice|sky_residual|cosmic_ray|bad_data|bad_redshift|star|low_coverage|field_fault|"
    "fibre_fault|mask_bits|saturation|trail|hot_column|edge"
)
MAX_VALUES_SHOWN = 20
POSSIBLE_COMMENTS = {
    "flag names": "SELECT DISTINCT flag FROM store.override WHERE is_raised AND flag <> 'excluded'",
    "labels": "SELECT DISTINCT label FROM store.label WHERE origin !~ '^GAMA team' AND label ~ ' '",
}

log = logging.getLogger("oddsky.schema.migrations")


def upgrade() -> None:
    """Apply the migration. There is no downgrade: restore a backup instead."""
    op.drop_constraint(op.f("run_preset_is_known"), "run", schema="store")
    op.create_check_constraint(
        op.f("run_preset_is_known"),
        "run",
        "split_part(preset, '+', 1) IN ('default', 'paper')",
        schema="store",
    )
    op.add_column("run", sa.Column("training_digest", sa.LargeBinary()), schema="store")
    op.add_column("screening", sa.Column("training_digest", sa.LargeBinary()), schema="store")
    op.create_table(
        "replaced_source",
        sa.Column("survey", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("original_name", sa.Text(collation="C"), nullable=False),
        sa.Column("ra", sa.Double(), nullable=False),
        sa.Column("dec", sa.Double(), nullable=False),
        sa.Column("corrected_z", sa.Double()),
        sa.Column("replaced_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.ForeignKeyConstraint(["survey"], ["store.survey.name"], name=op.f("replaced_source_survey_fkey")),
        sa.PrimaryKeyConstraint("survey", "name", name=op.f("replaced_source_pkey")),
        schema="store",
    )
    _move_comments_to_notes()
    _remove_comments_from_reasons()
    _report_possible_comments()
    _invalidate_photometric_rest_frames()


def _move_comments_to_notes() -> None:
    moved = op.get_bind().execute(
        sa.text(
            f"""WITH comments AS (
                    DELETE FROM store.override
                    WHERE (survey, name, flag) IN ({COMMENT_FLAGS.format(overrides="store.override")})
                    RETURNING *
                )
                INSERT INTO store.override (survey, name, flag, is_raised, note, noted_at)
                SELECT survey, name, 'excluded', true,
                       string_agg(concat_ws('; ', flag, note), '; ' ORDER BY noted_at, flag), max(noted_at)
                FROM comments GROUP BY survey, name
                ON CONFLICT (survey, name, flag) DO UPDATE
                SET note = concat_ws('; ', override.note, excluded.note)"""
        )
    )
    if moved.rowcount:
        log.warning("Moved comments from flag names to overrides.note; sources affected: %d.", moved.rowcount)


def _remove_comments_from_reasons() -> None:
    """Rewrite the reasons that runs stored, keeping automatic flags and the user flags that still exist."""
    op.get_bind().execute(
        sa.text(
            """UPDATE store.score SET reason = (
                   SELECT string_agg(part, '; ' ORDER BY part COLLATE "C") FROM (
                       SELECT DISTINCT CASE
                           WHEN part NOT LIKE '%' || :suffix OR EXISTS (
                               SELECT FROM store.override JOIN store.source USING (survey, name)
                               WHERE id = source_id AND flag || :suffix = part
                           ) THEN part ELSE 'excluded' || :suffix END
                       FROM string_to_table(reason, '; ') AS part
                       WHERE part LIKE '%' || :suffix OR part ~ :automatic
                   ) AS parts (part)
               )
               WHERE rank IS NULL AND reason LIKE '%' || :suffix || '%'"""
        ),
        {"suffix": USER_REASON_SUFFIX, "automatic": f"^({AUTOMATIC_FLAGS}): "},
    )


def _report_possible_comments() -> None:
    """Log the published text that may have come from a comment, which only its author can confirm."""
    for description, query in POSSIBLE_COMMENTS.items():
        if values := sorted(op.get_bind().scalars(sa.text(query))):
            log.warning(
                "Releases publish these %s (%d in all): %s. If any is a private comment, see the changelog.",
                description,
                len(values),
                ", ".join(map(repr, values[:MAX_VALUES_SHOWN])),
            )


def _invalidate_photometric_rest_frames() -> None:
    surveys = op.get_bind().scalars(
        sa.text(
            """UPDATE store.survey SET revision = revision + 1
               WHERE name IN (SELECT survey FROM store.run WHERE modality = 'spectrum') AND name IN (
                   SELECT survey FROM store.source
                   WHERE spectrum_checksum IS NOT NULL AND z_is_photometric AND corrected_z IS NULL
               )
               RETURNING name"""
        )
    )
    for survey in surveys:
        log.warning(
            "Survey %s has spectra that were ranked at a photometric redshift. Run `oddsky detect` again.",
            survey,
        )
