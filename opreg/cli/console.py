"""What every command prints with."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from opreg.errors import OpregError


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
