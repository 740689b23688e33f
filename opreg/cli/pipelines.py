"""The commands for pipelines."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from opreg import results
from opreg.cli.console import print_table, progress_bar, reporting_errors
from opreg.errors import PipelineError
from opreg.pipeline import load_pipeline
from opreg.pipeline.distributed import default_chunk, gather, stream
from opreg.pipeline.document import Document
from opreg.pipeline.editors import json_schema
from opreg.pipeline.runner import Job, Split
from opreg.pipeline.summary import Summary, summarise
from opreg.tensor import Shape

File = Annotated[Path, typer.Argument(help="A pipeline's YAML file.", show_default=False)]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Replace a param. May be repeated.")
]
Inputs = Annotated[
    list[str] | None, typer.Option("--input", metavar="NAME=FILE", help="Replace an input. May be repeated.")
]
Chunk = Annotated[
    str | None,
    typer.Option(metavar="NAME[=LENGTH]", help="Compute in chunks along the axis that this param sizes."),
]


def _pairs(option: str, settings: list[str] | None) -> dict[str, str]:
    pairs = {}
    for setting in settings or ():
        name, _, text = (part.strip() for part in setting.partition("="))
        if not text:
            raise PipelineError(f"{option} takes NAME=VALUE, got {setting!r}")
        pairs[name] = text
    return pairs


def _yaml(option: str, text: str) -> Any:
    return Document.parse(option, text.encode(errors="surrogateescape")).data


def _job(file: Path, settings: list[str] | None, inputs: list[str] | None) -> Job:
    params = {name: _yaml(f"--set {name}", text) for name, text in _pairs("--set", settings).items()}
    return load_pipeline(file).prepare(params=params, inputs=_pairs("--input", inputs))


def _chunking(job: Job, chunk: str) -> tuple[Split, int]:
    name, equals, text = chunk.partition("=")
    length = _yaml("--chunk", text)
    if equals and (type(length) not in (int, float) or length % 1 or length < 1):
        raise PipelineError(f"--chunk takes NAME=LENGTH with a whole length from 1, got {chunk!r}")
    split = Split(job, name.strip())
    return split, int(length) if equals else default_chunk(split)


def _shape(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _figure(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _compute(job: Job, chunk: str | None, scheduler: str | None, device: str, out: Path | None) -> dict[str, Any]:
    """The outputs, on the host or in the store to which they were streamed."""
    if chunk is None and scheduler is not None:
        raise PipelineError("--scheduler shares out chunks; add --chunk NAME, the param that sizes the axis to cut")
    with progress_bar() as show:
        if chunk is None:
            arrays = {name: results.to_host(array) for name, array in job.run(device=device, progress=show).items()}
        else:
            split, length = _chunking(job, chunk)
            if out is not None and out.suffix.lower() == ".zarr":
                stream(split, out, chunk=length, scheduler=scheduler, device=device, progress=show)
                return dict(results.read_results(out).outputs)
            arrays = gather(split, chunk=length, scheduler=scheduler, device=device, progress=show)
    if out is not None:
        results.write_results(out, arrays, pipeline=job.resolved, seed=job.pipeline.file.seed)
    return arrays


def run(
    file: File,
    settings: Settings = None,
    inputs: Inputs = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save as .npz, .safetensors or .zarr.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Draw histograms and time series.")] = None,
    chunk: Chunk = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the chunks on a Dask cluster.")] = None,
) -> None:
    """Run a pipeline, and print each output's shape, dtype and statistics."""
    with reporting_errors():
        job = _job(file, settings, inputs)
        if out is not None:
            results.check_target(out, names=job.outputs, inputs=job.input_paths)
        if plot is not None:
            results.check_plot_target(plot)
        arrays = _compute(job, chunk, scheduler, device, out)
        rows = [(name, _shape(a.shape), a.dtype, *map(_figure, summarise(a))) for name, a in arrays.items()]
        print_table(("output", "shape", "dtype", *Summary._fields), rows)
        if plot is not None:
            results.write_plot(plot, arrays, series=job.program.series, title=file.name)


def check(file: File, settings: Settings = None, inputs: Inputs = None, chunk: Chunk = None) -> None:
    """Check a pipeline, and print each step's shape and dtype and the memory that it needs, without computing it."""
    with reporting_errors():
        job = _job(file, settings, inputs)
        split, length = (None, 0) if chunk is None else _chunking(job, chunk)
    outputs = job.outputs
    rows = ((name, _shape(shape), dtype, "yes" * (name in outputs)) for name, (dtype, shape) in job.steps.items())
    print_table(("step", "shape", "dtype", "output"), rows)
    typer.echo(f"\npeak memory: about {decimal(job.peak_bytes)}")
    if split is not None:
        typer.echo(f"for a chunk of {length}: about {decimal(split.peak_bytes(length))}")


def schema() -> None:
    """Print a JSON Schema of pipeline files, for editors."""
    with reporting_errors():
        typer.echo(json.dumps(json_schema(), indent=2))


COMMANDS: dict[str, Callable[..., None]] = {"run": run, "check": check, "schema": schema}
