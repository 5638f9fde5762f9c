"""Translates ADQL to PostgreSQL's SQL."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

from sqlglot import TokenType, exp
from sqlglot.dialects.postgres import Postgres

from oddsky.api.web.sandbox.allow_list import parse_sql
from oddsky.schema.exceptions import MAX_QUOTED_LENGTH, InvalidInputError

# The haversine formula in degrees, as in the SQL function cone(). least() ignores NULL, so without the last
# term an unknown position would be 180 degrees away.
DISTANCE_TEMPLATE = """2 * asind(least(1, sqrt(
    power(sind((:dec1 - :dec2) / 2.0), 2)
    + cosd(:dec1) * cosd(:dec2) * power(sind((:ra1 - :ra2) / 2.0), 2))))
    + 0 * (:ra1 + :dec1 + :ra2 + :dec2)"""
# The first condition is redundant, but can use the index on one-arcminute strips of declination.
CONTAINS_TEMPLATE = """(
    floor(:dec * 60) BETWEEN floor((:centre_dec - :radius) * 60) AND floor((:centre_dec + :radius) * 60)
    AND :distance <= :radius)"""
MODULO_TEMPLATE = "CAST(mod(CAST(:dividend AS decimal), CAST(:divisor AS decimal)) AS double precision)"
SUPPORTED_FRAME = re.compile(r"\s*($|ICRS|FK5|J2000|UNKNOWN)", re.IGNORECASE)
# The number of numeric arguments of each geometry function, once any POINT among them is expanded.
COORDINATE_COUNTS = {"point": 2, "circle": 3, "distance": 4}


class Position(NamedTuple):
    """The expressions for a position's coordinates, in degrees."""

    ra: exp.Expr
    dec: exp.Expr


class Adql(Postgres):
    """The sqlglot dialect for ADQL: PostgreSQL's grammar with TOP."""

    class Tokenizer(Postgres.Tokenizer):
        """PostgreSQL's tokenizer with the keyword TOP."""

        KEYWORDS: ClassVar[dict[str, Any]] = {**Postgres.Tokenizer.KEYWORDS, "TOP": TokenType.TOP}


def translate_adql(text: str) -> exp.Expr:
    """Parse the ADQL in `text`, and return a PostgreSQL syntax tree that has yet to pass the allow-list.

    Raises:
        InvalidInputError: If `text` is malformed, or uses unsupported geometry.
    """
    tree = parse_sql(text, Adql)
    for node in reversed(list(tree.walk(bfs=False))):  # children before their parents
        translate_node = TRANSLATORS.get(_get_node_name(node))
        if translate_node is None:
            continue
        replacement = translate_node(node)
        if replacement is not node:
            node.replace(replacement)
    return tree


def _get_node_name(node: exp.Expr) -> str:
    """Return the lower-case name of a function or an operator."""
    return node.name.lower() if isinstance(node, exp.Anonymous) else node.key


def _fill_template(template: str, **arguments: exp.Expr) -> exp.Expr:
    """Parse `template`, and replace each :placeholder by its argument in parentheses."""
    parenthesized = {name: exp.paren(argument) for name, argument in arguments.items()}
    return parse_sql(template).transform(
        lambda node: parenthesized[node.name].copy() if isinstance(node, exp.Placeholder) else node
    )


def _extract_coordinates(node: exp.Expr, function_name: str) -> list[exp.Expr]:
    """Return the numeric arguments of `node`, which must call the geometry function `function_name`."""
    if _get_node_name(node) != function_name:
        raise InvalidInputError(
            f"Expected a {function_name.upper()}, got {_get_node_name(node).upper()[:MAX_QUOTED_LENGTH]}. "
            "The supported geometry is CONTAINS of a POINT in a CIRCLE, and DISTANCE between POINTs."
        )
    for argument in node.expressions:
        if argument.is_string and not SUPPORTED_FRAME.match(argument.name):
            raise InvalidInputError(
                f"The coordinate frame must be ICRS, got {argument.name[:MAX_QUOTED_LENGTH]!r}. "
                "Convert the coordinates first."
            )
    coordinates = []
    for argument in node.expressions:
        if _get_node_name(argument) == "point":
            coordinates += _extract_coordinates(argument, "point")
        elif not (argument.is_string or isinstance(argument, exp.Null)):
            coordinates.append(argument)
    expected_count = COORDINATE_COUNTS[function_name]
    if len(coordinates) != expected_count:
        raise InvalidInputError(
            f"{function_name.upper()} needs {expected_count} numbers in degrees, got {len(coordinates)}."
        )
    # The templates repeat each coordinate, so nested distances would grow exponentially. A translated
    # distance is recognised by its asind.
    if any(_get_node_name(child) == "asind" for coordinate in coordinates for child in coordinate.walk()):
        raise InvalidInputError(
            f"The arguments of {function_name.upper()} cannot contain DISTANCE, CONTAINS or asind. "
            "Compute those in a subquery."
        )
    return coordinates


def _extract_position(point: exp.Expr) -> Position:
    return Position(*_extract_coordinates(point, "point"))


def _build_distance(start: Position, end: Position) -> exp.Expr:
    return exp.paren(
        _fill_template(DISTANCE_TEMPLATE, ra1=start.ra, dec1=start.dec, ra2=end.ra, dec2=end.dec)
    )


def _translate_distance(node: exp.Expr) -> exp.Expr:
    if not isinstance(node, exp.Anonymous):  # pgvector's operator <-> has the same name in sqlglot
        return node
    call = exp.Anonymous(this="distance", expressions=node.expressions)
    ra1, dec1, ra2, dec2 = _extract_coordinates(call, "distance")
    return _build_distance(Position(ra1, dec1), Position(ra2, dec2))


def _translate_contains(node: exp.Expr) -> exp.Expr:
    """Translate CONTAINS(point, circle), or INTERSECTS with its arguments in either order, to 0 or 1."""
    function_name = _get_node_name(node)
    shapes = list(node.iter_expressions())
    if len(shapes) != 2:
        raise InvalidInputError(
            f"{function_name.upper()} takes a POINT and a CIRCLE, got {len(shapes)} arguments."
        )
    point, circle = shapes
    if function_name == "intersects" and _get_node_name(circle) == "point":
        point, circle = circle, point
    position = _extract_position(point)
    centre_ra, centre_dec, radius = _extract_coordinates(circle, "circle")
    distance = _build_distance(position, Position(centre_ra, centre_dec))
    condition = _fill_template(
        CONTAINS_TEMPLATE, dec=position.dec, centre_dec=centre_dec, radius=radius, distance=distance
    )
    return exp.cast(condition, "int")


def _simplify_equality(node: exp.Expr) -> exp.Expr:
    """Replace a translated `CONTAINS(...) = 1` by the bare condition, which can use an index."""
    for operand, constant in ((node.this, node.expression), (node.expression, node.this)):
        if (
            isinstance(operand, exp.Cast)
            and constant == exp.Literal.number(1)
            and isinstance(operand.this.unnest(), exp.And)
        ):
            return exp.paren(operand.this)
    return node


def _extract_position_argument(call: exp.Expr) -> Position:
    return _extract_position(next(iter(call.expressions), exp.null()))


def _translate_rounding(function_type: type[exp.Func], node: exp.Expr) -> exp.Expr:
    """Round through decimal, the only type for which PostgreSQL accepts a number of digits."""
    value, *digit_counts = node.iter_expressions()
    rounded = function_type(this=exp.cast(value, "decimal"), decimals=next(iter(digit_counts), None))
    return exp.cast(rounded, "double")


# The function that translates a node, by the node's name.
TRANSLATORS: dict[str, Callable[[exp.Expr], exp.Expr]] = {
    "contains": _translate_contains,
    "intersects": _translate_contains,
    "distance": _translate_distance,
    "eq": _simplify_equality,
    "coord1": lambda node: exp.paren(_extract_position_argument(node).ra),
    "coord2": lambda node: exp.paren(_extract_position_argument(node).dec),
    "log": lambda node: node if node.expression else exp.Ln(this=node.this),  # ADQL's LOG(x) is natural
    "round": partial(_translate_rounding, exp.Round),
    "trunc": partial(_translate_rounding, exp.Trunc),
    "truncate": partial(_translate_rounding, exp.Trunc),
    "mod": lambda node: _fill_template(MODULO_TEMPLATE, dividend=node.this, divisor=node.expression),
    "rand": lambda _: exp.Rand(),  # PostgreSQL's random() takes no seed
}
