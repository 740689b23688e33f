"""Results as Zarr stores, which many workers can fill at once."""

import itertools
import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opreg.dtypes import BFLOAT16, FLOAT32, DType
from opreg.errors import SpecError
from opreg.inputs.containers import RECORD, Zarr, library, require_every_chunk
from opreg.inputs.handles import SLAB_BYTES, HostArray, reading
from opreg.inputs.record import Record, record_of
from opreg.spec import Output
from opreg.tensor import Shape

FEWEST_CHUNK_BYTES, MOST_CHUNK_BYTES = 256 << 10, 2 << 20
_NOT_DATA = {"zarr.json", ".DS_Store", "Thumbs.db"}


def zarr_library() -> Any:
    return library("zarr", "opreg[dask]")


def stored_dtype(dtype: DType) -> DType:
    """Neither Zarr nor NumPy's format can name bfloat16, and float32 holds it exactly."""
    return FLOAT32 if dtype is BFLOAT16 else dtype


def require_ours(path: Path) -> None:
    """Only an empty folder, or a result with nothing added to it, may be replaced."""
    if not path.is_dir() or not any(path.iterdir()):
        return
    try:
        with reading(path):
            outputs = record_of(Zarr(path)).outputs
    except SpecError:
        raise SpecError("is a folder that holds no opreg result, so it is not replaced; choose another name") from None
    arrays = {path / member for name, described in outputs.items() for member in described.members(name).values()}
    folders = {path, *arrays, *(array.parent for array in arrays)}
    for entry in (entry for folder in folders if folder.is_dir() for entry in folder.iterdir()):
        if entry not in folders and entry.name not in _NOT_DATA and not (entry.name == "c" and entry.parent in arrays):
            added = str(entry.relative_to(path))
            raise SpecError(f"holds {added!r} besides its results, so it is not replaced; choose another name")


def chunk_shape(shape: Shape, itemsize: int, axis: int | None, step: int) -> Shape:
    """Chunks of a megabyte or two that no two writers share, if each writes `step` places along `axis`."""
    chunks, room = [1] * len(shape), MOST_CHUNK_BYTES // itemsize
    shared = axis if axis is not None and step < shape[axis] else None
    if shared is not None:
        chunks[shared] = _divisor(step, room // max(math.prod(shape[shared + 1 :]), 1))
    for index in reversed(range(len(shape))):
        if index != shared:
            # A reader in C order decodes a chunk once for each slab that crosses it.
            in_slab = SLAB_BYTES // (itemsize * max(math.prod(shape[index + 1 :]), 1))
            enough = FEWEST_CHUNK_BYTES // (itemsize * math.prod(chunks))
            chunks[index] = _even_part(shape[index], min(room // math.prod(chunks), max(in_slab, enough)))
    return tuple(chunks)


def _divisor(step: int, most: int) -> int:
    """The largest divisor up to `most`; or `step` itself, where that would be far smaller."""
    fewest = -(-step // max(most, 1))
    return step // next((count for count in range(fewest, 16 * fewest) if step % count == 0), 1)


def _even_part(length: int, most: int) -> int:
    return -(-length // -(-length // max(most, 1))) if length else 1


def _box(corner: Iterable[int], shape: Shape) -> tuple[slice, ...]:
    return tuple(slice(start, start + length) for start, length in zip(corner, shape, strict=True))


@dataclass(frozen=True)
class Store:
    """A store that is being written. It has no root, and so does not open, until it is finished."""

    root: Path

    def create(self, member: str, output: Output, axis: int | None = None, step: int = 0) -> None:
        zarr, dtype = zarr_library(), stored_dtype(output.dtype)
        zarr.create_array(
            self.root / member,
            shape=output.shape,
            dtype=dtype.numpy,
            chunks=chunk_shape(output.shape, dtype.itemsize, axis, step),
            compressors=[zarr.codecs.BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"), zarr.codecs.Crc32cCodec()],
            zarr_format=3,
        )

    def write(self, member: str, values: HostArray, axis: int | None = None, start: int = 0) -> None:
        """Every chunk is stored, even one of zeros, so that a missing one shows."""
        array = self._open(member).with_config({"write_empty_chunks": True})
        origin = [start if index == axis else 0 for index in range(values.ndim)]
        # One at a time: Zarr would hold copies of ten at once, for each writer.
        for corner in itertools.product(*(range(0, *pair) for pair in zip(values.shape, array.chunks, strict=True))):
            part = values[_box(corner, array.chunks)]
            array[_box(map(operator.add, origin, corner), part.shape)] = part

    def finish(self, record: Record) -> None:
        zarr = zarr_library()
        for leftover in list(self.root.glob("*/c/**/*.partial")):
            leftover.unlink()  # From a worker that was killed as it wrote.
        for name, described in record.outputs.items():
            for member in described.members(name).values():
                require_every_chunk(self.root / member, self._open(member))
            if described.layout != "dense":
                zarr.create_group(self.root / name, zarr_format=3)
        zarr.create_group(self.root, zarr_format=3, attributes={RECORD: record.as_data()})

    def _open(self, member: str) -> Any:
        if not (self.root / member / "zarr.json").exists():
            raise SpecError(f"its draft {self.root} is not there; every worker must see that folder, by that path")
        return zarr_library().open_array(self.root / member, mode="r+", zarr_format=3)
