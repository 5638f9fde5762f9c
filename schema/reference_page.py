"""The generator of docs/reference/schema.md: `python -m oddsky.schema.reference_page`."""

from collections.abc import Iterator

from oddsky.schema.column_metadata import COLUMNS
from oddsky.schema.connect import connect
from oddsky.schema.db.arrow import Field, fetch_fields
from oddsky.schema.db.connection import Connection, get_default_url
from oddsky.schema.views import FUNCTIONS, LIVE_SCHEMA, VIEWS, get_description

PAGE_HEADER = """# Schema reference

`make docs` generates this page from `sql/` and `schema/column_metadata.py`. A release has the relations and
functions of the version that created it. A column name has the same meaning in every view and function.
"""
FUNCTION_ARGUMENTS_QUERY = """SELECT pg_get_function_arguments(oid) FROM pg_proc
                              WHERE pronamespace = %s::regnamespace AND proname = %s ORDER BY oid"""


def render_reference(connection: Connection) -> str:
    """Return the schema reference of the live catalogue on `connection`, as Markdown."""
    fields_by_view = {view: fetch_fields(connection, LIVE_SCHEMA, view) for view in sorted(VIEWS)}
    sections = (_render_views(fields_by_view), _render_functions(connection), _render_columns(fields_by_view))
    return "\n".join([PAGE_HEADER, *("\n".join(lines) + "\n" for lines in sections)])


def _render_views(fields_by_view: dict[str, list[Field]]) -> Iterator[str]:
    yield from ("## Views", "", "| view | description | columns |", "| --- | --- | --- |")
    for view, fields in fields_by_view.items():
        column_names = ", ".join(f"`{field.name}`" for field in fields)
        yield f"| `{view}` | {get_description(view)} | {column_names} |"


def _render_functions(connection: Connection) -> Iterator[str]:
    yield from ("## Functions", "", "| function | description |", "| --- | --- |")
    for name in sorted(FUNCTIONS):
        for (arguments,) in connection.execute(FUNCTION_ARGUMENTS_QUERY, [LIVE_SCHEMA, name]):
            yield f"| `{name}({arguments.replace('::text', '')})` | {get_description(name)} |"


def _render_columns(fields_by_view: dict[str, list[Field]]) -> Iterator[str]:
    column_types: dict[str, str] = {}
    for fields in fields_by_view.values():
        for field in fields:
            column_types.setdefault(field.name, field.type)
    yield from ("## Columns", "")
    yield from ("| column | type | unit | UCD | description |", "| --- | --- | --- | --- | --- |")
    for name, column_type in sorted(column_types.items()):
        column = COLUMNS[name]
        description = column.description.replace("[", r"\[")  # or Markdown reads "[y][x]" as a link
        yield f"| `{name}` | {column_type} | {column.unit or ''} | {column.ucd} | {description} |"


if __name__ == "__main__":
    with connect(get_default_url()) as catalogue_connection:
        print(render_reference(catalogue_connection), end="")
