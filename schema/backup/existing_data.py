"""Detection of data that a restore would destroy."""

from oddsky.schema.db.connection import PLACEHOLDER_SCHEMA, Connection
from oddsky.schema.db.revisions import get_installed_revision
from oddsky.schema.views import PUBLISHED_NAMES

CATALOGUE_DATA_QUERY = """SELECT 'the survey ' || name FROM store.survey
                          UNION ALL SELECT 'the release ' || name FROM store.release"""
# The objects in any schema that belong neither to oddsky nor to an extension.
USER_OBJECTS_QUERY = """
    SELECT 'the ' || type || ' ' || identity
    FROM pg_depend AS member JOIN pg_namespace ON pg_namespace.oid = refobjid,
         pg_identify_object(classid, objid, 0)
    WHERE refclassid = 'pg_namespace'::regclass AND type <> 'extension'
      AND nspname !~ '^(pg_|information_schema$)' AND nspname <> ALL (%(oddsky_schemas)s)
      AND coalesce(substring(identity FROM '^public[.]([a-z_]+)(?:$|[(])'), '') <> ALL (%(published_names)s)
      AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid) = (member.classid, member.objid)
                      AND deptype IN ('e', 'i'))
"""


def describe_existing_data(connection: Connection) -> str | None:
    """Return a phrase that names one survey, release or user's object, or None if the database has none."""
    parameters: dict[str, list[str]] = {"oddsky_schemas": [], "published_names": []}
    if get_installed_revision(connection):
        if row := connection.execute(CATALOGUE_DATA_QUERY).fetchone():
            return str(row[0])
        parameters = {"oddsky_schemas": ["store", PLACEHOLDER_SCHEMA], "published_names": [*PUBLISHED_NAMES]}
    row = connection.execute(USER_OBJECTS_QUERY, parameters).fetchone()
    return str(row[0]) if row else None
