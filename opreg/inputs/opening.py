"""From a path, and perhaps the name of a member, to a handle."""

import os
import re
from pathlib import Path

from opreg.errors import SpecError
from opreg.inputs.containers import CONTAINERS, Container, Npz
from opreg.inputs.handles import DenseInput, File, SparseInput, reading
from opreg.inputs.matrices import scipy_matrix
from opreg.inputs.matrix_market import open_matrix_market
from opreg.inputs.raw import npy_array
from opreg.inputs.record import record_of, recorded_output
from opreg.wording import suggest

_WITH_MEMBER = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, CONTAINERS))}))/?:(.+)", re.IGNORECASE | re.DOTALL)


def open_input(path: str | os.PathLike[str]) -> DenseInput | SparseInput:
    """Open a .npy, .npz, .safetensors, .zarr, .mtx or .mtx.gz file. `data.npz:depth` names one array of several."""
    named = _WITH_MEMBER.fullmatch(os.fspath(path))
    path, member = (Path(named[1]), named[2]) if named else (Path(path), None)
    ending = path.suffix.lower()
    with reading(path):
        if path.exists() and not (path.is_file() or ending == ".zarr"):
            raise SpecError("is not a regular file; an array in a Zarr store is named as in 'run.zarr:counts'")
        if ending in CONTAINERS:
            return _member(CONTAINERS[ending](path), member)
        if path.name.lower().endswith((".mtx", ".mtx.gz", ".mm")):
            return open_matrix_market(File.at(path))
        if ending != ".npy":
            raise SpecError("expected a name that ends in .npy, .npz, .safetensors, .zarr, .mtx or .mtx.gz")
        file = File.at(path)
        with path.open("rb") as stream:
            return npy_array(file, stream, file.size)


def _member(container: Container, name: str | None) -> DenseInput | SparseInput:
    outputs = {} if container.record is None else record_of(container).outputs
    if name is None:
        if not outputs and isinstance(container, Npz) and (matrix := scipy_matrix(container)):
            return matrix
        name = _only(container.path, [*outputs] or container.names)
    if name not in outputs and name not in container.names:
        raise SpecError(f"has no array {name!r}; {suggest(name, [*outputs] or container.names)}")
    try:
        return recorded_output(container, name, outputs[name]) if name in outputs else container.array(name)
    except SpecError as error:
        raise SpecError(f"{container.path}{name and ':'}{name}: {error}") from None


def _only(path: Path, names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    if not names:
        raise SpecError("holds no arrays")
    listed = ", ".join(map(repr, names[:10])) + ", ..." * (len(names) > 10)
    raise SpecError(f"holds {len(names)} arrays ({listed}); name one, as in {f'{path.name}:{names[0]}'!r}")
