"""Any other DLPack producer."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from opreg import dlpack
from opreg.errors import SpecError
from opreg.frameworks.base import Allocator, Framework
from opreg.frameworks.numpy import NUMPY
from opreg.tensor import CPU, Device, Layout, Tensor

LEGACY_DEFAULT_STREAM = 1


class Imported(NamedTuple):
    producer: Any
    tensor: Tensor


def default_framework(device: Device) -> Framework:
    """The framework of a result that no argument gives one."""
    if device == CPU:
        return NUMPY
    if device.type != "cuda":
        raise SpecError(f"opreg cannot allocate on {device}; pass out=")
    from opreg.frameworks.cupy import CUPY

    return CUPY


class Foreign(Framework):
    name = "DLPack"
    stream_ordered = False

    def adopt(self, array: Any) -> Imported:
        return Imported(array, tensor_in(self._export(array)))

    def _export(self, array: Any) -> object:
        try:
            device, stream = _as_device(*array.__dlpack_device__()), None
            if device.type == "cuda" and _has_cupy():
                stream = self.stream(device) or LEGACY_DEFAULT_STREAM
            return dlpack.export(array, stream)
        except (BufferError, AttributeError) as error:
            raise SpecError(f"{type(array).__name__} could not export itself over DLPack: {error}") from error

    def signature(self, array: Imported) -> object:
        return type(array.producer), array.tensor.layout

    def layout(self, array: Imported) -> Layout:
        return array.tensor.layout

    def address(self, array: Imported) -> int:
        return array.tensor.address

    def why_unwritable(self, array: Any) -> str | None:
        capsule = self._export(array)
        return None if dlpack.read(capsule)[1] else "is read-only"

    def allocator(self, layout: Layout) -> Allocator:
        return default_framework(layout.device).allocator(layout)

    def publisher(self, example: Imported, layout: Layout) -> Callable[[Any], Any] | None:
        if not hasattr(example.producer, "__array_namespace__"):
            return None
        from_dlpack = example.producer.__array_namespace__().from_dlpack
        return lambda array: from_dlpack(dlpack.Exporter(array, layout.dtype))


def _has_cupy() -> bool:
    from importlib.util import find_spec

    return "cupy" in sys.modules or find_spec("cupy") is not None


def _as_device(code: int, index: int) -> Device:
    kind = dlpack.DEVICE_TYPES.get(code, f"dlpack-{int(code)}")
    return CPU if kind == "cpu" else Device(kind, index)


def layout_of(tensor: dlpack.DLTensor) -> Layout:
    dtype, shape = tensor.dtype, tuple(tensor.shape[: tensor.ndim])
    device = _as_device(tensor.device_type, tensor.device_id)
    if not tensor.strides:
        return Layout.contiguous(dtype, shape, device)
    return Layout(dtype, shape, tuple(stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim]), device)


def tensor_in(capsule: object) -> Tensor:
    """It keeps the capsule, and so the memory, alive."""
    tensor = dlpack.read(capsule)[0]
    return Tensor((tensor.data or 0) + tensor.byte_offset, layout_of(tensor), capsule)


FOREIGN = Foreign()
