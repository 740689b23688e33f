"""NumPy arrays."""

import ctypes
import sys
from typing import Any

import numpy as np

from opreg.dtypes import as_dtype
from opreg.errors import SpecError
from opreg.frameworks.base import Allocator, Framework
from opreg.tensor import CPU, Layout

CACHE_LINE, HUGE_PAGE = 64, 2 << 20
# The C allocator maps blocks this large afresh, and their ragged ends would take 512 page faults in place of one.
HUGE_FROM = 32 << 20

# NumPy's ABI puts the data pointer straight after the object header. `array.ctypes.data` takes as long as a small call.
_WORD_BITS = ctypes.sizeof(ctypes.c_size_t).bit_length() - 1
_after_header = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_size_t))


def address(array: np.ndarray[Any, Any]) -> int:
    return _after_header[id(array) >> _WORD_BITS]  # type: ignore[no-any-return]


def aligned_allocator(layout: Layout) -> Allocator:
    shape, dtype, length = layout.shape, layout.dtype.numpy, layout.size * layout.dtype.itemsize
    alignment = HUGE_PAGE if length >= HUGE_FROM else CACHE_LINE
    padded = length + -length % alignment + alignment

    def allocate() -> tuple[Any, int]:
        raw = np.empty(padded, np.uint8)
        start = address(raw)
        padding = -start % alignment
        return np.ndarray(shape, dtype, raw, padding), start + padding

    return allocate


class NumPy(Framework):
    name = "NumPy"
    host_only = True
    address = staticmethod(address)

    def signature(self, array: Any) -> object:
        return type(array), array.dtype, array.shape, array.strides

    def layout(self, array: Any) -> Layout:
        if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
            raise SpecError("a masked array would lose its mask; pass array.filled(...)")
        return Layout(as_dtype(array.dtype), array.shape, array.strides, CPU)

    def why_unwritable(self, array: Any) -> str | None:
        return None if array.flags.writeable else "is read-only"

    def allocator(self, layout: Layout) -> Allocator:
        if layout.size * layout.dtype.itemsize >= HUGE_FROM:
            return aligned_allocator(layout)
        shape, dtype, empty = layout.shape, layout.dtype.numpy, np.empty

        def allocate() -> tuple[Any, int]:
            array = empty(shape, dtype)
            return array, _after_header[id(array) >> _WORD_BITS]

        return allocate


NUMPY = NumPy()
