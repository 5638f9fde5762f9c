"""Column lineage: the published column, if any, whose values each column of a SELECT holds unchanged."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from oddsky.schema.db.connection import Connection
from oddsky.schema.views import IS_PUBLISHED

RELATION_COLUMNS_QUERY = f"""
    SELECT ARRAY(SELECT attname::text FROM pg_attribute
                 WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
           {IS_PUBLISHED.format(name="relname")}, pg_class.oid
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE pg_class.oid = to_regclass(%s)"""
FUNCTION_COLUMNS_QUERY = f"""
    SELECT ARRAY(SELECT name FROM unnest(proargnames, proargmodes) AS argument (name, mode)
                 WHERE mode IN ('o', 't'))
    FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
    WHERE proname = %s AND coalesce(nspname = %s, pg_function_is_visible(pg_proc.oid))
      AND {IS_PUBLISHED.format(name="proname")}"""
# Each of these yields values, or array elements, of its first argument.
VALUE_PRESERVING_NODES = (
    exp.Alias,
    exp.Paren,
    exp.Min,
    exp.Max,
    exp.Nullif,
    exp.Filter,
    exp.Bracket,
    exp.Explode,
)


class TracedColumn(NamedTuple):
    """A column's name, and the published column that it was selected from."""

    name: str
    origin: str | None


class UntraceableError(Exception):
    """The statement uses syntax whose columns cannot be enumerated."""


def trace_origins(connection: Connection, statement: str, column_count: int) -> list[str | None]:
    """Return the published column behind each result column, or None where that is computed or unknown.

    Args:
        connection: A connection with the search path that `statement` ran under.
        statement: SQL that has run without error.
        column_count: The number of columns in its result.
    """
    with suppress(sqlglot.errors.SqlglotError, UntraceableError, RecursionError):
        columns = Scope(connection).trace_statement(statement)
        if len(columns) == column_count:
            return [column.origin for column in columns]
    return [None] * column_count


@dataclass(frozen=True)
class Scope:
    """The names that an expression can refer to.

    Attributes:
        connection: The connection on which relations and functions are looked up.
        common_tables: The columns of each WITH query.
        tables: The columns of each item of FROM, by its alias.
        columns: The columns that `*` selects.
        outer_columns: The columns of the enclosing queries, innermost first.
    """

    connection: Connection
    common_tables: Mapping[str, list[TracedColumn]] = field(default_factory=dict)
    tables: Mapping[str, list[TracedColumn]] = field(default_factory=dict)
    columns: Sequence[TracedColumn] = ()
    outer_columns: Sequence[TracedColumn] = ()

    def trace_statement(self, statement: str) -> list[TracedColumn]:
        """Parse the SQL query `statement`, and return its result columns."""
        tree = sqlglot.parse_one(statement, read="postgres", error_level=sqlglot.ErrorLevel.IMMEDIATE)
        return self._trace_query(normalize_identifiers(tree, dialect="postgres"))

    def _trace_query(self, query: exp.Expr) -> list[TracedColumn]:
        scope = replace(self, columns=(), outer_columns=(*self.columns, *self.outer_columns))
        with_clause = query.args.get("with_")
        for table in with_clause.expressions if with_clause else ():
            columns = _apply_aliases(scope._trace_query(table.this), table)
            scope = replace(scope, common_tables={**scope.common_tables, table.alias: columns})
        if isinstance(query, exp.Subquery):
            return scope._trace_query(query.this)
        if isinstance(query, exp.SetOperation):
            left, right = scope._trace_query(query.this), scope._trace_query(query.expression)
            if len(left) != len(right):
                raise UntraceableError
            return list(map(_merge_columns, left, right))
        if isinstance(query, exp.Values):
            return [TracedColumn("", None)] * len(query.expressions[0].expressions)
        if not isinstance(query, exp.Select):
            raise UntraceableError
        if from_clause := query.args.get("from_"):
            scope = scope._add_table(from_clause.this)
        for join in query.args.get("joins") or ():
            scope = scope._add_table(join.this, join)
        return [column for expression in query.expressions for column in scope._expand_projection(expression)]

    def _add_table(self, item: exp.Expr, join: exp.Join | None = None) -> Self:
        """Return this scope with one more FROM item. As in SQL, merged join columns come first."""
        table_columns = _apply_aliases(self._trace_table(item), item)
        left = {column.name: column for column in self.columns}
        right = {column.name: column for column in table_columns}
        if join is None:
            join_names = []
        elif join.method == "NATURAL":
            join_names = [name for name in left if name in right]
        else:
            join_names = [identifier.name for identifier in join.args.get("using") or ()]
        if not set(join_names) <= left.keys() & right.keys():
            raise UntraceableError
        columns = [_merge_columns(left[name], right[name]) for name in join_names]
        columns += [column for column in (*self.columns, *table_columns) if column.name not in join_names]
        table_name = item.alias or (item.this.name if item.this else "")
        return replace(self, tables={**self.tables, table_name: table_columns}, columns=columns)

    def _trace_table(self, item: exp.Expr) -> list[TracedColumn]:
        if isinstance(item, exp.Unnest):
            return [TracedColumn(item.alias, self._trace_value(array)) for array in item.expressions]
        source = item.this if isinstance(item, exp.Table | exp.Lateral) else item
        if source is None:  # ROWS FROM
            raise UntraceableError
        if isinstance(source, exp.Subquery | exp.Values):
            return self._trace_query(source)
        if isinstance(source, exp.Unnest):
            return self._trace_table(source)
        if isinstance(item, exp.Table) and isinstance(source, exp.Identifier):
            if not item.db and item.name in self.common_tables:
                return self.common_tables[item.name]
            return self._trace_relation(".".join(part.sql("postgres", identify=True) for part in item.parts))
        schema = item.text("db") or None
        if isinstance(source, exp.Dot):
            schema, source = source.this.name, source.expression
        row = self.connection.execute(FUNCTION_COLUMNS_QUERY, [source.name.lower(), schema]).fetchone()
        if row is None:  # not a published function
            return [TracedColumn(item.alias, None)]
        (column_names,) = row
        return [TracedColumn(name, name) for name in column_names]

    def _trace_relation(self, relation_name: str) -> list[TracedColumn]:
        """Return a relation's columns. A user's view is traced through its definition."""
        row = self.connection.execute(RELATION_COLUMNS_QUERY, [relation_name]).fetchone()
        if row is None:
            raise UntraceableError
        names, is_published, oid = row
        if is_published:
            return [TracedColumn(name, name) for name in names]
        [(definition,)] = self.connection.execute("SELECT pg_get_viewdef(%s::oid)", [oid])
        if not definition:  # a user's table
            return [TracedColumn(name, None) for name in names]
        return list(map(TracedColumn, names, trace_origins(self.connection, definition, len(names))))

    def _expand_projection(self, expression: exp.Expr) -> Iterable[TracedColumn]:
        if isinstance(expression, exp.Star):
            return self.columns
        if isinstance(expression, exp.Column) and expression.is_star:
            return self.tables.get(expression.table, ())
        return [TracedColumn(expression.output_name or expression.key, self._trace_value(expression))]

    def _trace_value(self, expression: exp.Expr) -> str | None:
        if isinstance(expression, exp.Column):
            visible_columns = (*self.columns, *self.outer_columns)
            candidates = self.tables.get(expression.table, ()) if expression.table else visible_columns
            return next((column.origin for column in candidates if column.name == expression.name), None)
        if isinstance(expression, exp.Subquery):
            return next((column.origin for column in self._trace_query(expression)), None)
        if isinstance(expression, exp.Coalesce):
            origins = set(map(self._trace_value, expression.iter_expressions()))
            return origins.pop() if len(origins) == 1 else None
        is_numeric_cast = isinstance(expression, exp.Cast) and expression.is_type(*exp.DataType.NUMERIC_TYPES)
        is_preserved = is_numeric_cast or isinstance(expression, VALUE_PRESERVING_NODES)
        return self._trace_value(expression.this) if is_preserved else None


def _merge_columns(left: TracedColumn, right: TracedColumn) -> TracedColumn:
    return TracedColumn(left.name, left.origin if left.origin == right.origin else None)


def _apply_aliases(columns: list[TracedColumn], item: exp.Expr) -> list[TracedColumn]:
    """Rename the leading columns as in `AS alias (a, b)`. Names beyond the known columns have no origin."""
    aliases = item.alias_column_names
    padded = columns + [TracedColumn("", None)] * (len(aliases) - len(columns))
    renamed = [TracedColumn(name, column.origin) for name, column in zip(aliases, padded, strict=False)]
    return renamed + padded[len(aliases) :]
