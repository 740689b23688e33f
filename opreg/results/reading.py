"""Reading results back."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opreg.errors import SpecError
from opreg.inputs.containers import CONTAINERS
from opreg.inputs.handles import DenseInput, SparseInput, reading
from opreg.inputs.record import record_of, recorded_output


@dataclass(frozen=True)
class Results:
    """What a run stored. Each output has `dtype`, `shape` and `read()`."""

    outputs: dict[str, DenseInput | SparseInput]
    pipeline: Any
    seed: int
    stream_version: int
    opreg_version: str


def read_results(path: str | os.PathLike[str]) -> Results:
    """Open a .npz, .safetensors or .zarr result. No output is read until it is asked for."""
    path = Path(path)
    with reading(path):
        if path.suffix.lower() not in CONTAINERS:
            raise SpecError("expected a name that ends in .npz, .safetensors or .zarr")
        container = CONTAINERS[path.suffix.lower()](path)
        if container.record is None:
            raise SpecError("holds no record of a run, so it is not an opreg result")
        record = record_of(container)
        outputs = {name: recorded_output(container, name, described) for name, described in record.outputs.items()}
    return Results(outputs, record.pipeline, record.seed, record.stream_version, record.opreg_version)
