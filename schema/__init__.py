"""The storage layer: records, tables, migrations, releases and the database server."""
