"""Terminal tables."""

import io

from oddsky.api.formatting import format_cell, print_table


def render_lines(column_names, rows):
    output = io.StringIO()
    print_table(output, column_names, rows)
    return output.getvalue().splitlines()


def test_table_aligns_numbers_right_and_text_left():
    assert render_lines(["name", "z", "ok"], [("007", 0.123456, True), ("b", None, False)]) == [
        "name       z  ok",
        "----  ------  -----",
        "007   0.1235  True",
        "b             False",
    ]


def test_table_escapes_control_characters_and_keeps_long_names():
    long_name = "long name " * 50 + "end"
    header, _rule, *cells = render_lines(["a\tb"], [("\x1b[2J\né",), (long_name,)])
    assert (header, cells) == (r"a\tb", [r"\x1b[2J\né", long_name])


def test_long_numeric_arrays_are_abbreviated():
    assert format_cell([0.5] * 1_000) == "[0.5, 0.5, ... 1,000 values]"
    assert format_cell([[0.5] * 4] * 3) == "[3 x 4 values]"
