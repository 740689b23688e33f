"""Arrays whose elements lie one after another in a file, as in .npy, .npz and .safetensors.

They are read, not mapped: a map counts every page that it touches as the process's memory, and crashes it if the file
shrinks.
"""

import contextlib
import math
import struct
import tokenize
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from opreg.dtypes import DType, as_dtype
from opreg.errors import SpecError
from opreg.inputs.handles import DenseInput, File, HostArray, Reader, Region
from opreg.tensor import Shape

BUFFER_BYTES = 4 << 20
LONG_ROW_BYTES = 32 << 10
"""Seeking to the wanted part of a longer row is quicker than reading all of it."""
_LOCAL_HEADER = struct.Struct("<26xHH")
"""A zip member's header, which ends with the lengths of the two fields that follow it."""


@dataclass(frozen=True)
class RawArray(DenseInput):
    file: File
    stored: np.dtype[Any]
    offset: int
    fortran: bool = False
    member: str | None = None
    """In a zip archive, the member in which `offset` counts."""

    @contextlib.contextmanager
    def reader(self) -> Iterator[Reader]:
        self.file.require_unchanged()
        with contextlib.ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(self.file.path.open("rb"))
            stream, start = file, 0
            if self.member is not None:
                archive = stack.enter_context(zipfile.ZipFile(file))
                stream, start = stack.enter_context(archive.open(self.member)), _plain_start(archive, self.member, file)

            def read(region: Region) -> HostArray:
                lengths = tuple(part.stop - part.start for part in region)
                # zipfile checks a whole member's CRC, but seeks by reading.
                source, offset = (
                    (file, start + self.offset) if start and lengths != self.shape else (stream, self.offset)
                )
                order = slice(None, None, -1 if self.fortran else 1)
                out = np.empty(lengths[order], self.stored)
                if out.size:
                    _fill(out, source, offset, self.shape[order], region[order])
                return out.T if self.fortran else out

            yield read


def _plain_start(archive: zipfile.ZipFile, member: str, file: IO[bytes]) -> int:
    """Where an uncompressed member's bytes start; 0 for a compressed one."""
    info = archive.getinfo(member)
    if info.compress_type != zipfile.ZIP_STORED or info.compress_size != info.file_size:
        return 0
    file.seek(info.header_offset)
    lengths: tuple[int, int] = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    return info.header_offset + _LOCAL_HEADER.size + sum(lengths)


def _fill(out: HostArray, stream: IO[bytes], offset: int, shape: Shape, region: Region) -> None:
    """Read a region of the C-order array at `offset`. It seeks forwards only, which suits a compressed stream."""
    row_bytes = math.prod(shape[1:]) * out.itemsize
    first = offset + (region[0].start * row_bytes if shape else 0)
    if out.shape[1:] == shape[1:]:
        stream.seek(first)
        _read_into(out, stream)
    elif row_bytes > LONG_ROW_BYTES:
        for index, row in enumerate(out):
            _fill(row, stream, first + index * row_bytes, shape[1:], region[1:])
    else:
        stream.seek(first)
        step = BUFFER_BYTES // row_bytes
        for start in range(0, len(out), step):
            rows = np.empty((min(step, len(out) - start), *shape[1:]), out.dtype)
            _read_into(rows, stream)
            out[start : start + step] = rows[:, *region[1:]]


def _read_into(out: HostArray, stream: Any) -> None:
    flat = out.reshape(-1).view(np.uint8)
    for start in range(0, flat.size, BUFFER_BYTES):
        piece = flat[start : start + BUFFER_BYTES]
        if stream.readinto(piece) != piece.size:
            raise EOFError("its data ends early")


def npy_header(stream: IO[bytes], length: int) -> tuple[Shape, bool, np.dtype[Any]]:
    """The shape, Fortran order and dtype of a .npy stream of this length, which is left at its first element."""
    try:
        major = np.lib.format.read_magic(stream)[0]
        with warnings.catch_warnings(action="ignore"):  # About files from Python 2, which it reads all the same.
            parse = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
            shape, fortran, stored = parse(stream)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise SpecError(f"is not a whole .npy file ({error}); write it with numpy.save") from None
    if stored.hasobject:
        raise SpecError("holds pickled Python objects, which are never loaded; save an array of numbers")
    needed, held = math.prod(shape) * stored.itemsize, length - stream.tell()
    if needed != held or any(n < 0 for n in shape):
        cause = "is cut short" if needed > held else "has more than one array, or a wrong header"
        raise SpecError(f"{cause}: {stored} in shape {shape} takes {needed} bytes, but it has {held}; save it again")
    return shape, fortran, stored


def number_type(stored: np.dtype[Any]) -> DType:
    if stored.kind not in "biufc":
        remedy = "NumPy's files cannot name bfloat16, so use .safetensors" if stored == "V2" else "save numbers"
        raise SpecError(f"holds {stored}, which is not a type of number; {remedy}")
    return as_dtype(stored.newbyteorder("="))


def npy_array(file: File, stream: IO[bytes], length: int, member: str | None = None) -> RawArray:
    shape, fortran, stored = npy_header(stream, length)
    return RawArray(file.path, number_type(stored), shape, file, stored, stream.tell(), fortran, member)
