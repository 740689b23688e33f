"""Writing results as .npz, .safetensors or Zarr."""

import contextlib
import json
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opreg.dtypes import as_dtype
from opreg.errors import SpecError
from opreg.inputs.containers import RECORD, library
from opreg.inputs.handles import HostArray, blocks
from opreg.inputs.record import FORMAT_VERSION, Described, Record
from opreg.results.drafts import naming, replacing, require_writable
from opreg.results.host import to_host
from opreg.results.stores import Store, require_ours, stored_dtype, zarr_library
from opreg.spec import Output
from opreg.streams import STREAM_VERSION

Target = str | os.PathLike[str]
Members = Mapping[str, HostArray]


def check_target(path: Target, *, names: Iterable[str] = (), inputs: Iterable[Target] = ()) -> None:
    """Raise PipelineError unless outputs with these names can be written there, with no harm to these input files."""
    path = Path(path)
    with naming(path):
        if path.suffix.lower() not in _WRITERS:
            raise SpecError("results are written as .npz, .safetensors or .zarr; give the name one of those endings")
        for name in names:
            if not name.strip(".") or name.startswith("__") or name == "zarr.json" or {*name} & {*"/\\\0"}:
                raise SpecError(f"an output named {name!r} cannot be stored; rename it")
        for source in inputs:
            if Path(os.path.realpath(source)).is_relative_to(os.path.realpath(path)):
                raise SpecError("is an input of this run, and would be lost; choose another name")
        is_store = path.suffix.lower() == ".zarr"
        require_writable(path, folder=is_store)
        if is_store:
            zarr_library()
            require_ours(path)
        elif path.suffix.lower() == ".safetensors":
            library("safetensors", "safetensors")


def write_results(path: Target, outputs: Mapping[str, Any], *, pipeline: Any, seed: int) -> None:
    """Write NumPy or CuPy arrays, or CSR or COO of them, with the record of their run. It is all or nothing."""
    path, described, members = Path(path), {}, {}
    check_target(path, names=outputs)
    for name, output in outputs.items():
        output = to_host(output)
        dense = isinstance(output, np.ndarray)
        dtype = as_dtype((output if dense else output.values).dtype)
        described[name] = Described(layout=getattr(output, "layout", "dense"), dtype=dtype.name, shape=output.shape)
        for part, member in described[name].members(name).items():
            members[member] = output if dense else getattr(output, part)
    with publishing(path) as draft:
        _WRITERS[path.suffix.lower()](draft, members, record_for(described, pipeline, seed))


@contextlib.contextmanager
def publishing(path: Path) -> Iterator[Path]:
    with naming(path), replacing(path) as draft:
        yield draft
        require_ours(path)  # Again, as a long run gives it time to change.


def record_for(outputs: dict[str, Described], pipeline: Any, seed: int) -> Record:
    from importlib import metadata

    try:
        version = metadata.version("opreg")
    except metadata.PackageNotFoundError:
        version = "unknown"
    return Record(
        format_version=FORMAT_VERSION,
        opreg_version=version,
        stream_version=STREAM_VERSION,
        seed=seed,
        pipeline=pipeline,
        outputs=outputs,
    )


def _write_npz(draft: Path, members: Members, record: Record) -> None:
    # Not numpy.savez, whose own keywords would swallow an output named `file`.
    with zipfile.ZipFile(draft, "x") as archive:
        for name, array in members.items():
            stored = stored_dtype(as_dtype(array.dtype)).numpy
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": stored.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, header)
                for block in blocks(array):
                    member.write(block.astype(stored, copy=False).data)
        with archive.open(f"{RECORD}.npy", "w") as member:
            np.lib.format.write_array(member, np.array(json.dumps(record.as_data()).encode()), allow_pickle=False)


def _write_safetensors(draft: Path, members: Members, record: Record) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in members.items()}
    draft.touch()
    mode = draft.stat().st_mode
    try:
        library("safetensors.numpy", "safetensors").save_file(contiguous, draft, {RECORD: json.dumps(record.as_data())})
    except library("safetensors", "safetensors").SafetensorError as error:
        raise OSError(error) from None
    draft.chmod(mode)  # The library ignores the umask.


def _write_zarr(draft: Path, members: Members, record: Record) -> None:
    store = Store(draft)
    for name, array in members.items():
        store.create(name, Output(as_dtype(array.dtype), array.shape))
        store.write(name, array)
    store.finish(record)


_WRITERS: dict[str, Callable[[Path, Members, Record], None]] = {
    ".npz": _write_npz,
    ".safetensors": _write_safetensors,
    ".zarr": _write_zarr,
}
