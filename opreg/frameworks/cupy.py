"""CuPy arrays."""

from operator import attrgetter
from typing import Any

import cupy
import numpy as np
from cupy.cuda import get_current_stream

from opreg.dtypes import as_dtype
from opreg.frameworks.base import Allocator, Framework
from opreg.tensor import Device, Layout


class CuPy(Framework):
    name = "CuPy"
    signature = staticmethod(attrgetter("__class__", "dtype", "shape", "strides", "data.device_id"))  # type: ignore[assignment]
    address = staticmethod(attrgetter("data.ptr"))  # type: ignore[assignment]

    def whereabouts(self, array: Any) -> object:
        return self, array.data.device_id

    def layout(self, array: Any) -> Layout:
        return Layout(as_dtype(array.dtype), array.shape, array.strides, Device("cuda", array.data.device_id))

    def allocator(self, layout: Layout) -> Allocator:
        shape, dtype, index = layout.shape, layout.dtype.numpy, layout.device.id
        ndarray, current_device = cupy.ndarray, cupy.cuda.runtime.getDevice

        def allocate() -> tuple[Any, int]:
            if current_device() != index:
                with cupy.cuda.Device(index):
                    return allocate()
            array = ndarray(shape, dtype)
            return array, array.data.ptr

        return allocate

    def stream(self, device: Device) -> int:
        return get_current_stream(device.id).ptr  # type: ignore[no-any-return]

    def upload(self, values: np.ndarray[Any, Any], device: Device) -> tuple[Any, int]:
        with cupy.cuda.Device(device.id):
            array = cupy.asarray(values)
        return array, array.data.ptr


CUPY = CuPy()
