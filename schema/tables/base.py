"""The SQLAlchemy metadata, and builders for the columns and constraints that tables have in common."""

from datetime import datetime
from typing import Any

from sqlalchemy import CheckConstraint, Column, DateTime, ForeignKey, MetaData, Text, func

# Declination zones one arcminute high, which cone() searches.
ZONE_EXPRESSION = 'floor("dec" * 60::double precision)'

metadata = MetaData(
    schema="store",
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "fk": "%(table_name)s_%(column_0_name)s_fkey",
        "uq": "%(table_name)s_%(column_0_N_name)s_key",
        "ck": "%(table_name)s_%(constraint_name)s",
    },
)


def build_check(name: str, condition: str) -> CheckConstraint:
    """Return a CHECK constraint called `name` with the SQL `condition`."""
    return CheckConstraint(condition, name=name)


def build_survey_column(**options: Any) -> Column[str]:
    """Return the foreign key column `survey`. The `options` are passed to Column."""
    return Column("survey", Text, ForeignKey("survey.name"), nullable=False, **options)


def build_timestamp_column(name: str) -> Column[datetime]:
    """Return a column called `name` that defaults to the time of the insert."""
    return Column(name, DateTime(timezone=True), nullable=False, server_default=func.now())
