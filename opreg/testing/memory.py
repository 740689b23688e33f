"""Tensors in a chosen layout, between margins that show a stray write and keep it from doing harm."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opreg.dtypes import as_dtype
from opreg.frameworks.arrays import as_tensor
from opreg.planning.staging import as_bits
from opreg.tensor import CPU, Device, Layout, Shape, Tensor, row_major

Host = np.ndarray[Any, Any]
FILL = 0x3C
ALIGNMENT = 256
# In elements.
STRIDES: dict[str, Callable[[Shape], Shape]] = {
    "contiguous": lambda shape: row_major(shape, 1),
    "shifted by one element": lambda shape: row_major(shape, 1),
    "reversed": lambda shape: row_major(shape, -1),
    "transposed and stepped": lambda shape: row_major(shape[::-1], 2)[::-1],
    "padded": lambda shape: row_major((*shape[:-1], *(size + 3 for size in shape[-1:])), 1),
    "broadcast": lambda shape: (0, *row_major(shape[1:], 1)),
}


def to_host(tensor: Tensor) -> Host:
    bits = as_bits(tensor).array()
    host: Host = (bits.copy() if tensor.device == CPU else bits.get()).view(tensor.dtype.numpy)
    return host


def wait_for(device: Device) -> None:
    if device != CPU:
        import cupy

        cupy.cuda.Device(device.id).synchronize()


class Fenced:
    def __init__(self, values: Host, device: Device, arrangement: str = "contiguous") -> None:
        dtype = as_dtype(values.dtype)
        strides = tuple(step * dtype.itemsize for step in STRIDES[arrangement](values.shape))
        self._layout = Layout(dtype, values.shape, strides, CPU)
        low, high = self._layout.extent
        # Room for a kernel that takes it to be contiguous, and of the widest dtype.
        margin = math.ceil((16 * values.size + 4096 - low) / ALIGNMENT) * ALIGNMENT
        self._start = margin + dtype.itemsize * arrangement.startswith("shifted")
        self._image = np.full(self._start + high + margin, FILL, np.uint8)
        self._within(self._image)[...] = values
        if device == CPU:
            self.buffer = self._image.copy()
        else:
            import cupy

            self.buffer = cupy.asarray(self._image)
        address = as_tensor(self.buffer).address + self._start
        self.tensor = Tensor(address, Layout(dtype, values.shape, strides, device), self.buffer)

    def fill(self, byte: int) -> None:
        self._image.fill(byte)
        self.buffer.fill(byte)

    def changed(self) -> bool:
        return not np.array_equal(self._snapshot(), self._image)

    def written_outside(self) -> bool:
        snapshot = self._snapshot()
        self._within(snapshot)[...] = self._within(self._image)
        return not np.array_equal(snapshot, self._image)

    def _snapshot(self) -> Host:
        return to_host(as_tensor(self.buffer))

    def _within(self, image: Host) -> Any:
        return Tensor(as_tensor(image).address + self._start, self._layout, image).array()
