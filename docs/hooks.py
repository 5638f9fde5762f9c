"""MkDocs hooks that add the generated pages: the command-line reference, and two files from the root."""

from pathlib import Path

import typer.main
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from typer.cli import get_docs_for_click

from oddsky.api.cli.main import app

ROOT = Path(__file__).parents[1]
ROOT_PAGES = {"changelog.md": "CHANGELOG.md", "contributing.md": "CONTRIBUTING.md"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the generated pages to the site's `files`."""
    command = typer.main.get_command(app)
    pages = {
        "reference/cli.md": get_docs_for_click(
            obj=command, ctx=typer.Context(command), name="oddsky", title="Command line"
        )
    }
    pages |= {
        page: (ROOT / name).read_text("utf-8").replace("](docs/", "](") for page, name in ROOT_PAGES.items()
    }
    for page, content in pages.items():
        files.append(File.generated(config, page, content=content))
    return files
