"""Alembic's entry point, for `oddsky db upgrade` and for the `alembic` command in a checkout."""

import re
from contextlib import nullcontext
from typing import Any, cast

from alembic import context
from alembic.runtime.migration import MigrationInfo

from oddsky.schema.db.connection import get_default_url
from oddsky.schema.db.revisions import LATEST_REVISION
from oddsky.schema.migrate import begin_migration, get_driver_connection
from oddsky.schema.publish import publish_views
from oddsky.schema.tables import metadata


def _is_declared(name: str | None, kind: str, _parents: object) -> bool:
    """Exclude other schemas and the runs' partitions from autogenerate."""
    if kind == "schema":
        return name == metadata.schema
    return kind != "table" or not re.fullmatch(r"\w+_\d+", name or "")


def _publish_at_head(step: MigrationInfo, **_: Any) -> None:
    if step.is_upgrade and step.up_revision_id == LATEST_REVISION:
        publish_views(get_driver_connection(transaction))


given = context.config.attributes.get("connection")
with nullcontext(given) if given else begin_migration(get_default_url()) as transaction:
    context.configure(
        connection=transaction,
        target_metadata=metadata,
        version_table_schema=metadata.schema,
        include_schemas=True,
        include_name=_is_declared,
        compare_server_default=True,
        on_version_apply=cast(Any, _publish_at_head),
    )
    context.run_migrations()
