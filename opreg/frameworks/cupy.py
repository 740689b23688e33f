"""CuPy arrays."""

from typing import Any

import cupy
import numpy as np

from opreg.dtypes import as_dtype
from opreg.frameworks.base import Allocator, Framework
from opreg.tensor import Device, Layout


class CuPy(Framework):
    name = "CuPy"

    def signature(self, array: Any) -> object:
        return type(array), array.dtype, array.shape, array.strides, array.data.device_id

    def whereabouts(self, array: Any) -> object:
        return self, array.data.device_id

    def layout(self, array: Any) -> Layout:
        return Layout(as_dtype(array.dtype), array.shape, array.strides, Device("cuda", array.data.device_id))

    def address(self, array: Any) -> int:
        return array.data.ptr  # type: ignore[no-any-return]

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
        return cupy.cuda.get_current_stream(device.id).ptr  # type: ignore[no-any-return]

    def upload(self, values: np.ndarray[Any, Any], device: Device) -> tuple[Any, int]:
        with cupy.cuda.Device(device.id):
            array = cupy.asarray(values)
        return array, array.data.ptr


CUPY = CuPy()
