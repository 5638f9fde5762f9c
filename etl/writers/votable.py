"""Serializes Arrow batches as a streamed VOTable.

`oddsky sql -o x.vot` of 100,000 rows takes 2.6 CPU s with this vectorised writer, and 12 s with astropy's.
"""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from xml.sax.saxutils import escape, quoteattr

import pyarrow as pa
import pyarrow.compute as pc

VOTABLE_HEADER = (
    '<?xml version="1.0" encoding="UTF-8"?>\n'
    '<VOTABLE version="1.4" xmlns="http://www.ivoa.net/xml/VOTable/v1.3">\n'
)
DATATYPES_BY_ARROW_TYPE = {
    pa.bool_(): "boolean",
    pa.int16(): "short",
    pa.int32(): "int",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
}
TIMESTAMP_FORMAT = "%Y-%m-%dT%H:%M:%S"
INVALID_XML_PATTERN = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x{fffe}\x{ffff}]"
XML_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
# Regular expressions that are applied in order, from Arrow's notation to VOTable's.
NON_FINITE_REPLACEMENTS = {"nan": "NaN", "inf": "+Inf", r"-\+Inf": "-Inf"}


def serialize_votable(
    name: str,
    description: str,
    schema: pa.Schema,
    batches: Iterable[pa.Table],
    before: str = "",
    after: str = "",
) -> Iterator[bytes]:
    """Yield a UTF-8 document with one table, in one chunk for each batch.

    Args:
        name: The table's name.
        description: The table's description, or "".
        schema: The columns. A field's metadata may have the keys `unit`, `ucd` and `description`.
        batches: The rows.
        before: XML to insert before the TABLE element.
        after: XML to insert after it.
    """
    fields_xml = "".join(map(_format_field, schema))
    description_xml = f"{_format_description(description)}\n" if description else ""
    yield f'{VOTABLE_HEADER}<RESOURCE type="results">\n{before}'.encode()
    yield f"<TABLE name={quoteattr(name)}>\n{description_xml}{fields_xml}<DATA><TABLEDATA>\n".encode()
    for batch in batches:
        if len(batch):
            yield _serialize_rows(batch)
    yield f"</TABLEDATA></DATA>\n</TABLE>\n{after}</RESOURCE>\n</VOTABLE>\n".encode()


def escape_xml(text: str) -> str:
    """Escape `text` for an element or a double-quoted attribute, replacing characters that XML forbids."""
    valid_text = pc.replace_substring_regex(text, INVALID_XML_PATTERN, "\N{REPLACEMENT CHARACTER}").as_py()
    return escape(valid_text, {'"': "&quot;"})


def get_field_metadata(field: pa.Field) -> dict[str, str]:
    """Return the metadata of `field`, such as `unit`, `ucd` and `description`, as text."""
    return {key.decode(): value.decode() for key, value in (field.metadata or {}).items()}


def describe_field(field: pa.Field) -> dict[str, str]:
    """Return the XML attributes of `field`: `datatype`, and any `arraysize`, `xtype`, `unit` and `ucd`."""
    metadata = get_field_metadata(field)
    element_type = field.type
    dimensions: list[str] = []  # innermost first, and only the outermost may have a variable length
    while pa.types.is_list(element_type) or pa.types.is_fixed_size_list(element_type):
        dimensions.insert(0, str(getattr(element_type, "list_size", "*")))
        element_type = element_type.value_type
    if element_type in DATATYPES_BY_ARROW_TYPE and "*" not in dimensions[:-1]:
        attributes = {"datatype": DATATYPES_BY_ARROW_TYPE[element_type], "arraysize": "x".join(dimensions)}
    elif pa.types.is_timestamp(element_type):
        attributes = {"datatype": "char", "arraysize": "*", "xtype": "timestamp"}
    else:
        attributes = {"datatype": metadata.get("datatype", "unicodeChar"), "arraysize": "*"}
    attributes |= {"unit": _to_vounit(metadata.get("unit", "")), "ucd": metadata.get("ucd", "")}
    return {key: value for key, value in attributes.items() if value}


def to_json_array(array: pa.Array) -> pa.Array:
    """Encode each value of `array` as JSON, for a format that lacks its type (such as a list of strings)."""
    texts = [None if value is None else json.dumps(value, ensure_ascii=False) for value in array.to_pylist()]
    return pa.array(texts, pa.string())


@cache
def _to_vounit(unit: str) -> str:
    """Return `unit` in VOUnit syntax, or unchanged if it has none."""
    from astropy import units

    parsed_unit = units.Unit(unit, parse_strict="silent")
    try:
        if parsed_unit == units.AA:  # VOUnit deprecates the angstrom
            return "0.1nm"
        return unit if unit in ("", "%") else str(parsed_unit.to_string("vounit"))
    except ValueError:
        return unit


def _format_description(description: str) -> str:
    return f"<DESCRIPTION>{escape_xml(description)}</DESCRIPTION>"


def _format_field(field: pa.Field) -> str:
    attributes = {"name": field.name} | describe_field(field)
    attributes_xml = " ".join(f'{key}="{escape_xml(value)}"' for key, value in attributes.items())
    description = get_field_metadata(field).get("description")
    description_xml = _format_description(description) if description else ""
    return f"<FIELD {attributes_xml}>{description_xml}</FIELD>\n"


def _serialize_rows(batch: pa.Table) -> bytes:
    columns = (_format_cells(column.combine_chunks()) for column in batch)
    # The last argument of each join is the separator.
    joined_cells = pc.binary_join_element_wise(*columns, "</TD><TD>")
    rows = pc.binary_join_element_wise("<TR><TD>", joined_cells, "</TD></TR>\n", "")
    [joined_rows] = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "")
    content: bytes = joined_rows.as_buffer().to_pybytes()
    return content


def _format_cells(array: pa.Array) -> pa.Array:
    """Return the content of each value's TD element, which is empty for null."""
    if pa.types.is_timestamp(array.type):
        return pc.strftime(array, TIMESTAMP_FORMAT).fill_null("")
    if describe_field(pa.field("", array.type))["datatype"] in DATATYPES_BY_ARROW_TYPE.values():
        cells = _format_numbers(array)
        for pattern, replacement in NON_FINITE_REPLACEMENTS.items():
            cells = pc.replace_substring_regex(cells, pattern, replacement)
        return cells.fill_null("")
    cells = array if pa.types.is_string(array.type) else to_json_array(array)
    for character, entity in XML_ENTITIES.items():
        cells = pc.replace_substring(cells, character, entity)
    return pc.replace_substring_regex(cells, INVALID_XML_PATTERN, "\N{REPLACEMENT CHARACTER}").fill_null("")


def _format_numbers(array: pa.Array) -> pa.Array:
    """Format numbers as text, and nested lists of numbers as flat, space-separated text."""
    if array.type in DATATYPES_BY_ARROW_TYPE:
        return array.cast(pa.string())
    lists = array.cast(pa.list_(array.type.value_type))
    return pc.binary_join(pa.ListArray.from_arrays(lists.offsets, _format_numbers(lists.values)), " ")
