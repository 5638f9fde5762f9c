"""The allow-list for untrusted SQL.

The statement that runs is always generated from the validated syntax tree, and is never the client's text.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import sqlglot
from sqlglot import exp
from sqlglot.dialects.dialect import DialectType
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from oddsky.schema.exceptions import MAX_QUOTED_LENGTH, InvalidInputError
from oddsky.schema.releases.names import LIVE
from oddsky.schema.views import LIVE_SCHEMA

MAX_QUERY_LENGTH = 20_000  # characters
MAX_NODE_COUNT = 3_000
MAX_CONCATENATIONS = 10  # each can double a string's length
MAX_QUOTED_TABLE_LENGTH = 80
# The names of sqlglot's expression classes.
_NODE_TYPE_NAMES = """
    Select Union Intersect Except Subquery With CTE From Join Lateral Table TableAlias Alias Column
    Identifier Star Where Group Having Order Ordered Limit Offset Distinct Paren Literal Null Boolean Kwarg
    Var And Or Not EQ NEQ GT GTE LT LTE NullSafeEQ NullSafeNEQ Between In Is Like ILike RegexpLike
    RegexpILike Any All Exists Tuple Add Sub Mul Div Mod Pow Neg BitwiseAnd BitwiseOr DPipe Distance Case If
    Cast DataType Bracket Slice Array JSONExtract JSONExtractScalar JSONPath JSONPathRoot JSONPathKey Window
    Filter WithinGroup Count Sum Avg Min Max Stddev StddevPop StddevSamp Variance VariancePop Corr
    PercentileCont PercentileDisc LogicalAnd LogicalOr RowNumber Rank DenseRank PercentRank Ntile Lag Lead
    Coalesce Nullif Greatest Least Abs Sign Ceil Floor Round Trunc Sqrt Exp Ln Log Pi Rand Degrees Radians
    Sin Cos Tan Cot Asin Acos Atan Atan2 Lower Upper Length Left Right Substring Trim SplitPart StartsWith
    StrPosition ArraySize ArrayPosition WidthBucket Anonymous
    DataTypeParam Fetch LimitOptions WindowSpec Escape FirstValue LastValue Extract
"""
ALLOWED_NODE_TYPES = frozenset(_NODE_TYPE_NAMES.split())
# sqlglot has no class for these functions, and parses them as Anonymous.
ALLOWED_SCALAR_FUNCTIONS = (
    "sind", "cosd", "tand", "asind", "acosd", "atand", "atan2d", "log10", "cardinality", "vector_dims",
)  # fmt: skip
ALLOWED_TABLE_FUNCTIONS = ("neighbours", "cone", "agreement_above", "release_diff")
ALLOWED_DATA_TYPES = (
    "SMALLINT", "INT", "BIGINT", "FLOAT", "DOUBLE", "DECIMAL", "TEXT", "VARCHAR", "BOOLEAN", "DATE",
    "TIMESTAMP", "TIMESTAMPTZ", "VECTOR",
)  # fmt: skip
FILTER_ARGUMENT_INDEX = 3  # in neighbours(name, k, space, filter, survey)


def parse_sql(text: str, dialect: DialectType = "postgres") -> exp.Expr:
    """Parse one statement or expression, and convert its unquoted identifiers to lower case.

    Args:
        text: The SQL.
        dialect: The sqlglot dialect that it is written in.

    Raises:
        InvalidInputError: If `text` is too long, is malformed or is not exactly one statement.
    """
    if len(text) > MAX_QUERY_LENGTH:
        raise InvalidInputError(
            f"The query must have at most {MAX_QUERY_LENGTH:,} characters, got {len(text):,}."
        )
    if "\0" in text:
        raise InvalidInputError("The query contains a NUL character. Remove it.")
    try:
        trees = sqlglot.parse(text, read=dialect)
    except sqlglot.errors.ParseError as error:
        location = error.errors[0] if error.errors else {}
        raise InvalidInputError(
            f"The query has a syntax error at {location.get('highlight')!r} in line {location.get('line')}."
        ) from error
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise InvalidInputError(
            "The query cannot be parsed. Check for an unclosed quote or very deep nesting."
        ) from error
    statements = [tree for tree in trees if tree and not isinstance(tree, exp.Semicolon)]
    if len(statements) != 1:
        raise InvalidInputError(f"Expected one query, got {len(statements)} statements.")
    return normalize_identifiers(statements[0], dialect="postgres")


def generate_sql(tree: exp.Expr) -> str:
    """Return `tree` as PostgreSQL's SQL, without comments.

    Raises:
        InvalidInputError: If `tree` is nested too deeply or has no PostgreSQL equivalent.
    """
    try:
        return tree.transform(_rewrite_log10).sql(
            "postgres", comments=False, unsupported_level=sqlglot.ErrorLevel.RAISE
        )
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise InvalidInputError(
            "The query is nested too deeply or uses unsupported syntax. Simplify it."
        ) from error


def _rewrite_log10(node: exp.Expr) -> exp.Expr:
    """Replace log(10, x), which PostgreSQL defines only for decimals, by log10(x)."""
    if isinstance(node, exp.Log) and node.expression and node.this == exp.Literal.number(10):
        return exp.Anonymous(this="log10", expressions=[node.expression.transform(_rewrite_log10)])
    return node


@dataclass(frozen=True)
class AllowList:
    """The relations and functions that a query may reference.

    Attributes:
        relations: The allowed relation names, by schema.
        default_schema: The schema of an unqualified table.
        row_functions: Functions that PostgreSQL would call on a row if they were written as `table.name`.
            They are rejected as column names.
        table_functions: The functions allowed in FROM.
    """

    relations: Mapping[str, Collection[str]]
    default_schema: str
    row_functions: Collection[str]
    table_functions: Collection[str] = ALLOWED_TABLE_FUNCTIONS

    def validate_query(self, query: exp.Expr) -> exp.Expr:
        """Validate `query`, qualify its tables and table functions with their schemas, and return it.

        Raises:
            InvalidInputError: If it is not a SELECT, or uses anything that is not on the allow-list.
        """
        if not isinstance(query, exp.Query):
            raise InvalidInputError("Only SELECT is allowed.")
        self._validate_tree(query)
        return query

    def _validate_tree(self, tree: exp.Expr) -> None:
        nodes = list(tree.walk())
        _check_complexity(nodes)
        table_aliases = {node.name for node in nodes if isinstance(node, exp.TableAlias)}
        for node in nodes:
            if type(node).__name__ not in ALLOWED_NODE_TYPES or not self._is_safe(node, table_aliases):
                message = f"{_quote_node(node)} is not allowed."
                if isinstance(node, exp.Column) and not node.table:
                    message += " Give the table an alias that differs from the column's name."
                raise InvalidInputError(message)
            if isinstance(node, exp.Column) and node.db == LIVE:
                node.set("db", exp.to_identifier(LIVE_SCHEMA))
            if isinstance(node, exp.Table | exp.Lateral):
                self._qualify_table(node)

    def _is_safe(self, node: exp.Expr, table_aliases: set[str]) -> bool:
        """Return whether a node of an allowed type is also safe with its contents and in its context."""
        match node:
            case exp.Anonymous() if isinstance(node.parent, exp.Table | exp.Lateral):
                return node.name.lower() in self.table_functions
            case exp.Anonymous():
                return node.name.lower() in ALLOWED_SCALAR_FUNCTIONS
            case exp.DataType():
                return node.this.name in ALLOWED_DATA_TYPES
            case exp.Column() if node.table:
                is_row_reference = node.is_star and not isinstance(node.parent, exp.Select)
                return not is_row_reference and node.name not in self.row_functions
            case exp.Column():
                # A table's alias is a row reference. Casting rows to text allows unbounded growth.
                return node.name not in table_aliases
            case exp.Tuple():
                return isinstance(node.parent, exp.Predicate | exp.Distinct)
            case exp.Array():
                return all(isinstance(element, exp.Literal | exp.Neg) for element in node.expressions)
            case exp.With():
                return not node.recursive
            case exp.Var():
                return node.name.isidentifier() and isinstance(node.parent, exp.Kwarg | exp.Extract)
        return True

    def _qualify_table(self, node: exp.Table | exp.Lateral) -> None:
        """Validate an item of FROM, and set its schema if it is a relation or a table function."""
        if isinstance(node, exp.Lateral) and isinstance(node.this, exp.Subquery):
            return
        is_function_call = isinstance(node.this, exp.Anonymous)
        if is_function_call:
            self._rewrite_neighbours_filter(node.this)
        elif not isinstance(node.this, exp.Identifier):
            raise InvalidInputError(f"{_quote_node(node.this)} is not allowed as a table.")
        if isinstance(node, exp.Lateral) or _is_cte_reference(node):
            return
        schema = LIVE_SCHEMA if node.db == LIVE else node.db or self.default_schema
        is_allowed = is_function_call or node.name in self.relations.get(schema, ())
        if node.catalog or schema not in self.relations or not is_allowed:
            qualified_name = ".".join(part.name for part in node.parts)[:MAX_QUOTED_TABLE_LENGTH]
            raise InvalidInputError(f"Unknown table {qualified_name}. Only published views can be queried.")
        node.set("db", exp.to_identifier(schema, quoted=True))

    def _rewrite_neighbours_filter(self, call: exp.Anonymous) -> None:
        """Validate and regenerate the `filter` argument of neighbours(), which is executed as SQL."""
        if call.name.lower() != "neighbours":
            return
        for index, argument in enumerate(call.expressions):
            if isinstance(argument, exp.Kwarg):
                is_filter, value = argument.this.name.lower() == "filter", argument.expression
            else:
                is_filter, value = index == FILTER_ARGUMENT_INDEX, argument
            if not is_filter or isinstance(value, exp.Null):
                continue
            condition = parse_sql(value.name) if value.is_string else None
            if condition is None or condition.find(exp.Query, exp.DPipe):
                raise InvalidInputError(
                    "The filter of neighbours() must be a string literal that holds a condition "
                    f"without subqueries or ||, got {_quote_node(value)}."
                )
            self._validate_tree(condition)
            value.replace(exp.Literal.string(generate_sql(condition)))


def replace_table(table: exp.Table, statement: str) -> None:
    """Replace a table by a subquery with the same alias.

    Args:
        table: A table in a validated query, which is modified.
        statement: A trusted SELECT. It is not validated.
    """
    # A subquery has no schema, so dr1.overrides.name must become overrides.name.
    for column in table.root().find_all(exp.Column):
        if (column.db, column.table) == (table.db, table.name):
            column.set("db", None)
    alias = table.args.get("alias") or exp.TableAlias(this=table.this)
    table.replace(exp.Subquery(this=exp.Var(this=statement), alias=alias, joins=table.args.get("joins")))


def _check_complexity(nodes: list[exp.Expr]) -> None:
    if len(nodes) > MAX_NODE_COUNT:
        raise InvalidInputError(
            f"The query must have at most {MAX_NODE_COUNT:,} syntax nodes, got {len(nodes):,}. Shorten it."
        )
    concatenation_count = sum(isinstance(node, exp.DPipe) for node in nodes)
    if concatenation_count > MAX_CONCATENATIONS:
        raise InvalidInputError(
            f"The query must use || at most {MAX_CONCATENATIONS} times, got {concatenation_count}."
        )


def _is_cte_reference(table: exp.Table) -> bool:
    """Return whether `table` refers to a WITH query. Each is visible only after its definition."""
    if table.db or not isinstance(table.this, exp.Identifier):
        return False
    node: exp.Expr = table
    while parent := node.parent:
        if isinstance(node, exp.CTE):
            visible_ctes = parent.expressions[: node.index]
        else:
            with_clause = parent.args.get("with_")
            visible_ctes = with_clause.expressions if with_clause and with_clause is not node else []
        if any(cte.alias == table.name for cte in visible_ctes):
            return True
        node = parent
    return False


def _quote_node(node: exp.Expr) -> str:
    """Return the start of a node's SQL in quotes, for an error message."""
    text = node.sql("postgres", unsupported_level=sqlglot.ErrorLevel.IGNORE)
    return repr(text[:MAX_QUOTED_LENGTH] or node.key.upper())
