"""The commands that take a pipeline."""

from pathlib import Path
from typing import Annotated, Any

import typer

from opreg.cli.console import print_table, reporting_errors
from opreg.errors import PipelineError
from opreg.pipeline import files, load_pipeline, summary
from opreg.pipeline.document import Document
from opreg.tensor import Shape

File = Annotated[Path, typer.Argument(help="A pipeline's YAML file.", show_default=False)]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Replace a param. May be repeated.")
]


def _params(settings: list[str] | None) -> dict[str, Any]:
    params = {}
    for setting in settings or ():
        name, _, text = setting.partition("=")
        if not text.strip():
            raise PipelineError(f"--set takes NAME=VALUE, got {setting!r}")
        params[name.strip()] = Document.parse(f"--set {name}", text.encode(errors="surrogateescape")).data
    return params


def _shape(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _figure(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.5g}"


def run(
    file: File,
    settings: Settings = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    out: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Save the outputs.")] = None,
) -> None:
    """Run a pipeline, and print each output's shape, dtype and statistics."""
    with reporting_errors():
        if out is not None:
            files.require_npz_target(out)
        results = load_pipeline(file).run(params=_params(settings), device=device)
        arrays = {name: files.to_host(result) for name, result in results.items()}
        if out is not None:
            files.save_npz(out, arrays)
    print_table(
        ("output", "shape", "dtype", *summary.Statistics._fields, "sha256"),
        (
            (name, _shape(array.shape), array.dtype, *map(_figure, summary.statistics(array)), summary.digest(array))
            for name, array in arrays.items()
        ),
    )


def check(file: File, settings: Settings = None) -> None:
    """Check a pipeline, and print each step's shape and dtype, without computing it."""
    with reporting_errors():
        pipeline = load_pipeline(file)
        results, outputs = pipeline.check(params=_params(settings)), set(pipeline.outputs)
    rows = ((name, _shape(shape), dtype, "yes" if name in outputs else "") for name, (dtype, shape) in results.items())
    print_table(("step", "shape", "dtype", "output"), rows)


COMMANDS = {"run": run, "check": check}
