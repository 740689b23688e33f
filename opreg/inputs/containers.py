"""Files that hold several named arrays."""

import contextlib
import importlib
import json
import os
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opreg.dtypes import BY_NAME, as_dtype
from opreg.errors import SpecError
from opreg.inputs.handles import DenseInput, File, Reader
from opreg.inputs.raw import RawArray, npy_array, npy_header, number_type

RECORD = "__opreg__"
"""The member or attribute in which a result describes itself."""
MAX_TEXT_BYTES = 64 << 20
_SAFETENSORS_DTYPES = {"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"} | {
    f"{dtype.kind[0].upper()}{8 * dtype.itemsize}": name
    for name, dtype in BY_NAME.items()
    if name.startswith(("int", "uint", "float"))
}


def library(name: str, install: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise SpecError(
            f"needs {name.partition('.')[0]}, which is not installed; run pip install '{install}'"
        ) from None


class Container:
    """Members are opened one by one, so that one of text or objects does not stand in the way of the others."""

    names: list[str]
    record: Any = None

    def __init__(self, path: Path) -> None:
        self.path = path

    def array(self, name: str) -> DenseInput:
        raise NotImplementedError


class Npz(Container):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.file = File.at(path)
        self._archive = zipfile.ZipFile(path)
        self.names = [name.removesuffix(".npy") for name in self._archive.namelist() if name.endswith(".npy")]
        if RECORD in self.names:
            self.names.remove(RECORD)
            self.record = json.loads(self.text(RECORD))

    def array(self, name: str) -> DenseInput:
        info = self._archive.getinfo(f"{name}.npy")
        with self._archive.open(info) as stream:
            return npy_array(self.file, stream, info.file_size, info.filename)

    def text(self, name: str) -> str:
        """A member that holds one string; "" if it holds anything else."""
        info = self._archive.getinfo(f"{name}.npy")
        with self._archive.open(info) as stream:
            shape, _, stored = npy_header(stream, info.file_size)
            if shape or stored.kind not in "SU" or not 0 < stored.itemsize <= MAX_TEXT_BYTES:
                return ""
            value = np.frombuffer(stream.read(), stored).item()
            return value.decode() if isinstance(value, bytes) else str(value)


class Safetensors(Container):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.file, safetensors = File.at(path), library("safetensors", "safetensors")
        try:
            # It checks the header against the data. Reading is left to RawArray, which needs no map.
            with safetensors.safe_open(path, "numpy") as checked:
                self.names, record = checked.keys(), (checked.metadata() or {}).get(RECORD)
        except safetensors.SafetensorError as error:
            raise SpecError(f"is not a whole .safetensors file ({error}); copy or save it again") from None
        self.record = record and json.loads(record)
        with path.open("rb") as stream:
            self._entries = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
            self._start = stream.tell()

    def array(self, name: str) -> DenseInput:
        entry = self._entries[name]
        if entry["dtype"] not in _SAFETENSORS_DTYPES:
            raise SpecError(f"holds {entry['dtype']}, which no op takes; save it as bfloat16 or wider")
        dtype, offset = as_dtype(_SAFETENSORS_DTYPES[entry["dtype"]]), self._start + entry["data_offsets"][0]
        return RawArray(self.file.path, dtype, tuple(entry["shape"]), self.file, dtype.numpy, offset)


@dataclass(frozen=True)
class ZarrArray(DenseInput):
    metadata: File

    @contextlib.contextmanager
    def reader(self) -> Iterator[Reader]:
        self.metadata.require_unchanged()
        yield _zarr_array(self.metadata.path.parent).__getitem__


def _zarr_array(path: Path) -> Any:
    return library("zarr", "opreg[dask]").open_array(path, mode="r")


def require_every_chunk(folder: Path, array: Any) -> None:
    """Zarr reads a missing chunk as zeros. A result stores every chunk, so a gap is damage."""
    # Zarr's own count takes quadratic time.
    found = (folder / "c").is_file() + sum(name.isdecimal() for _, _, names in os.walk(folder / "c") for name in names)
    if array.size and found < array.nchunks:
        raise SpecError(f"is incomplete: {folder.name!r} has only {found} of its {array.nchunks} chunks")


class Zarr(Container):
    """A group of arrays, or one array, whose name is then empty."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        zarr = library("zarr", "opreg[dask]")
        path.stat()
        try:
            root = zarr.open(path.absolute(), mode="r")
        except (FileNotFoundError, NotADirectoryError, AttributeError, KeyError, TypeError):
            raise SpecError("is not a Zarr store, or its writing never finished") from None
        except ValueError as error:
            raise SpecError(f"is not a Zarr store of numbers ({error})") from None
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # About files that are not Zarr's.
            nodes = root.members(max_depth=None) if isinstance(root, zarr.Group) else [("", root)]
        self.names = sorted(name for name, node in nodes if isinstance(node, zarr.Array))
        self.record = root.attrs.get(RECORD)

    def array(self, name: str) -> DenseInput:
        array = _zarr_array(self.path.absolute() / name)
        if self.record:
            require_every_chunk(self.path / name, array)
        metadata = File.at(self.path / name / ("zarr.json" if array.metadata.zarr_format > 2 else ".zarray"))
        return ZarrArray(self.path.absolute(), number_type(array.dtype), array.shape, metadata)


CONTAINERS: dict[str, type[Container]] = {".npz": Npz, ".safetensors": Safetensors, ".zarr": Zarr}
