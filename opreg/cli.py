"""The `opreg` command."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from opreg.dtypes import INTEGERS, DType
from opreg.errors import OpregError, PipelineError
from opreg.loading import loaded_registry
from opreg.pipeline import files, load_pipeline, summary
from opreg.pipeline.document import Document
from opreg.tensor import Shape

app = typer.Typer(
    help="Run sampling pipelines that give the same numbers on every device.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
File = Annotated[Path, typer.Argument(help="A pipeline's YAML file.", show_default=False)]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Replace a param. May be repeated.")
]


@contextlib.contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except OpregError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None


def _params(settings: list[str] | None) -> dict[str, Any]:
    params = {}
    for setting in settings or ():
        name, _, text = setting.partition("=")
        if not text.strip():
            raise PipelineError(f"--set takes NAME=VALUE, got {setting!r}")
        params[name.strip()] = Document.parse(f"--set {name}", text.encode(errors="surrogateescape")).data
    return params


def _print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    # Wide enough that no figure is ever cut short.
    Console(width=sys.maxsize).print(table, crop=False)


def _shape(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _figure(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.5g}"


@app.command()
def run(
    file: File,
    settings: Settings = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    out: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Save the outputs.")] = None,
) -> None:
    """Run a pipeline, and print each output's shape, dtype and statistics."""
    with _reporting_errors():
        if out is not None:
            files.require_npz_target(out)
        results = load_pipeline(file).run(params=_params(settings), device=device)
        arrays = {name: files.to_host(result) for name, result in results.items()}
        if out is not None:
            files.save_npz(out, arrays)
    _print_table(
        ("output", "shape", "dtype", *summary.Statistics._fields, "sha256"),
        (
            (name, _shape(array.shape), array.dtype, *map(_figure, summary.statistics(array)), summary.digest(array))
            for name, array in arrays.items()
        ),
    )


@app.command()
def check(file: File, settings: Settings = None) -> None:
    """Check a pipeline, and print each step's shape and dtype, without computing it."""
    with _reporting_errors():
        pipeline = load_pipeline(file)
        results, outputs = pipeline.check(params=_params(settings)), set(pipeline.outputs)
    rows = ((name, _shape(shape), dtype, "yes" if name in outputs else "") for name, (dtype, shape) in results.items())
    _print_table(("step", "shape", "dtype", "output"), rows)


def _dtype_names(dtypes: list[DType]) -> str:
    if set(INTEGERS) <= set(dtypes):
        return ", ".join([*(dtype.name for dtype in dtypes if dtype not in INTEGERS), "integers"])
    return ", ".join(dtype.name for dtype in dtypes)


@app.command("list")
def list_ops() -> None:
    """List the ops, and the backends and dtypes that serve them."""
    registry, rows = loaded_registry(), []
    for op in sorted(registry.ops):
        backends_by_dtypes: dict[str, list[str]] = {}
        for backend, dtypes in registry.table(op).items():
            backends_by_dtypes.setdefault(_dtype_names(dtypes), []).append(backend)
        rows += [(op, ", ".join(names), dtypes) for dtypes, names in backends_by_dtypes.items()] or [(op, "none", "")]
    _print_table(("op", "backends", "dtypes"), rows)
    for name, found in registry.backends.items():
        if reason := found.why_unavailable():
            typer.echo(f"\n{name} is unavailable: {reason}")
