"""The examples in the manual, and in the released version's manual, still work."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main

from oddsky.api.cli.main import app
from oddsky.api.web.sandbox.allow_list import generate_sql
from oddsky.api.web.vo.adql import translate_adql
from oddsky.schema.reference_page import render_reference
from tests.helpers import FIXTURES

ROOT = Path(__file__).parents[1]
ROOT_PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
CURRENT_PAGES = [*ROOT_PAGES, *sorted(ROOT.glob("docs/**/*.md"))]
RELEASED_PAGES = [FIXTURES / "examples.md"]


def extract_code_blocks(language, pages):
    blocks = [
        code for page in pages for code in re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())
    ]
    assert blocks
    return blocks


def list_example_commands():
    lines = "".join(extract_code_blocks("sh", CURRENT_PAGES + RELEASED_PAGES)).splitlines()
    return sorted({re.sub(r"\s+#.*", "", line) for line in lines if line.startswith("oddsky ")})


@pytest.mark.parametrize("pages", [CURRENT_PAGES, RELEASED_PAGES], ids=["current", "released"])
def test_sql_and_python_examples_run(trained_catalogue, monkeypatch, tmp_path, pages):
    monkeypatch.setenv("ODDSKY_DATABASE_URL", trained_catalogue.url)
    monkeypatch.chdir(tmp_path)
    trained_catalogue.create_release("dr1")
    for code in extract_code_blocks("sql", pages):
        if " TOP " in code:
            assert "LIMIT" in generate_sql(translate_adql(code))
        else:
            trained_catalogue.connection.execute(code)
    for code in extract_code_blocks("python", pages):
        exec(code.replace("G09_Y1_AX1_121", "SIM_Y1_001_001").replace("demo=True", ""), {})


def test_cookbook_queries_return_rows(trained_catalogue):
    for code in extract_code_blocks("sql", [ROOT / "docs" / "guides" / "cookbook.md"]):
        assert trained_catalogue.connection.execute(code).rowcount, code


@pytest.mark.parametrize("line", list_example_commands())
def test_example_command_and_its_options_exist(line):
    command, arguments = typer.main.get_command(app), shlex.split(line)[1:]
    known_options = set()
    while True:
        known_options |= {
            name for option in command.params for name in (*option.opts, *option.secondary_opts)
        }
        positional = [argument for argument in arguments if not argument.startswith("-")]
        if not hasattr(command, "commands") or not positional:
            break
        command = command.commands[positional[0]]
        arguments.remove(positional[0])
    assert {argument for argument in arguments if re.match(r"--?[a-z]", argument)} <= known_options


@pytest.mark.parametrize("page", ROOT_PAGES, ids=lambda page: page.name)
def test_links_outside_the_site_resolve(page):
    """`mkdocs build` checks the links of the other pages."""
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_schema_reference_is_current(catalogue):
    expected = render_reference(catalogue.connection)
    assert (ROOT / "docs" / "reference" / "schema.md").read_text() == expected, "run `make schema-reference`"
