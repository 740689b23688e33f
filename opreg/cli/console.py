"""What every command prints with."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from opreg.errors import OpregError

QUIET_SECONDS = 1.0


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except OpregError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    # Wide enough that no figure is ever cut short.
    Console(width=sys.maxsize).print(table, crop=False)


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Gives `show(done, total)`. The bar appears on a terminal's stderr once the work has taken a while."""
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)
    task, due = bar.add_task("running", total=None), time.monotonic() + QUIET_SECONDS

    def show(done: int, total: int) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + 1 / bar.live.refresh_per_second
            bar.update(task, completed=done, total=total)
            bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
