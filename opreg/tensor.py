"""A framework-neutral view of a tensor's memory."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from opreg.dlpack import Exporter
from opreg.dtypes import DType
from opreg.errors import SpecError

Shape = tuple[int, ...]


class Device(NamedTuple):
    type: str
    id: int = 0

    def __str__(self) -> str:
        return self.type if self.type == "cpu" else f"{self.type}:{self.id}"


CPU = Device("cpu")


def row_major(shape: Shape, step: int) -> Shape:
    """The strides of a contiguous tensor whose last axis moves by `step`."""
    strides = []
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


def broadcast(shapes: Iterable[Shape]) -> Shape | None:
    result: Shape = ()
    for shape in shapes:
        rank = max(len(shape), len(result))
        pairs = list(zip((1,) * (rank - len(shape)) + shape, (1,) * (rank - len(result)) + result, strict=True))
        if any(a != b and 1 not in (a, b) for a, b in pairs):
            return None
        result = tuple(b if a == 1 else a for a, b in pairs)
    return result


@dataclass(frozen=True)
class Layout:
    """Everything about a tensor but its address. Strides are in bytes."""

    dtype: DType
    shape: Shape
    strides: Shape
    device: Device

    @classmethod
    def contiguous(cls, dtype: DType, shape: Shape, device: Device) -> "Layout":
        return cls(dtype, shape, row_major(shape, dtype.itemsize), device)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def extent(self) -> tuple[int, int]:
        """The lowest byte offset in use, and one past the highest."""
        if not self.size:
            return 0, 0
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + self.dtype.itemsize

    def with_last_axis(self) -> "Layout":
        """The same memory, with one more axis of one element."""
        return Layout(self.dtype, (*self.shape, 1), (*self.strides, 0), self.device)

    def may_overlap_itself(self) -> bool:
        reach = self.dtype.itemsize
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride < reach:
                return self.size > 0
            reach += (size - 1) * stride
        return False


class Tensor:
    """What a kernel gets for each tensor. It keeps the memory alive, and is itself a DLPack producer."""

    __slots__ = ("address", "layout", "owner")

    def __init__(self, address: int, layout: Layout, owner: object) -> None:
        self.address = address
        self.layout = layout
        self.owner = owner

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def device(self) -> Device:
        return self.layout.device

    def array(self) -> Any:
        """A NumPy array, or on CUDA a CuPy array, over the same memory."""
        if self.device == CPU:
            return self._as_if_on_host().view(self.dtype.numpy)
        if self.device.type != "cuda":
            raise SpecError(f"no array library is known for a tensor on {self.device}; use its address and layout")
        import cupy

        low, high = self.layout.extent
        memory = cupy.cuda.UnownedMemory(self.address + low, high - low, self, self.device.id)
        with cupy.cuda.Device(self.device.id):
            return cupy.ndarray(
                self.shape, self.dtype.numpy, cupy.cuda.MemoryPointer(memory, -low), self.layout.strides
            )

    def overlaps(self, other: "Tensor") -> bool:
        (low, high), (other_low, other_high) = self.layout.extent, other.layout.extent
        if self.address + high <= other.address + other_low or other.address + other_high <= self.address + low:
            return False
        try:
            # NumPy compares addresses and reads no memory, so this serves any device.
            return bool(np.shares_memory(self._as_if_on_host(), other._as_if_on_host(), max_work=100_000))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def _as_if_on_host(self) -> np.ndarray[Any, Any]:
        element = f"|V{self.dtype.itemsize}"
        if not self.layout.size:
            return np.empty(self.shape, element)
        interface = {"data": (self.address, False), "shape": self.shape, "strides": self.layout.strides}
        return np.asarray(
            SimpleNamespace(__array_interface__={**interface, "typestr": element, "version": 3}, keep=self)
        )

    # So that `struct` and `ctypes` take a Tensor where they would a pointer. A method would cost each a Python frame.
    __index__ = property(attrgetter("address.__index__"))

    def __dlpack__(self, **options: Any) -> object:
        return Exporter(self.array(), self.dtype).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return Exporter(self.array(), self.dtype).__dlpack_device__()

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}, {self.shape}, {self.device})"
