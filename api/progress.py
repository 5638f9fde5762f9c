"""Progress bars on stderr. They appear only in a terminal or a notebook."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

Item = TypeVar("Item")


def track_progress(items: Sequence[Item], description: str, /, prefix: str = "") -> Iterator[Item]:
    """Yield `items` while showing a progress bar.

    Args:
        items: The items to process.
        description: The bar's label.
        prefix: Text to put before the label, such as a detector's name.
    """
    with _open_progress_bar(prefix + description, len(items)) as advance_bar:
        for item in items:
            yield item
            advance_bar(1, "")


@contextmanager
def track_file_progress(description: str, total_file_count: int) -> Iterator[Callable[[int, int], None]]:
    """Show a progress bar of files, with a running count of sources.

    Args:
        description: The bar's label.
        total_file_count: The number of files to process.

    Yields:
        A callback that takes the numbers of files and sources processed since its last call.
    """
    with _open_progress_bar(description, total_file_count) as advance_bar:
        total_source_count = 0

        def report_progress(file_count: int, source_count: int) -> None:
            nonlocal total_source_count
            total_source_count += source_count
            advance_bar(file_count, f"{total_source_count:,} sources")

        yield report_progress


@contextmanager
def _open_progress_bar(description: str, total_steps: int) -> Iterator[Callable[[int, str], None]]:
    """Yield a callback that advances a new bar by a number of steps and sets its status text."""
    console = Console(stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}"),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (console.is_terminal or console.is_jupyter),
    ) as progress:
        # A single step has no meaningful percentage, so its bar is indeterminate.
        task = progress.add_task(description, total=total_steps if total_steps > 1 else None, status="")
        yield lambda step_count, status: progress.update(task, advance=step_count, status=status)
