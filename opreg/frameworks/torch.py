"""PyTorch tensors."""

import ctypes
import mmap
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from opreg.dtypes import as_dtype
from opreg.errors import SpecError
from opreg.frameworks.base import Allocator, Framework
from opreg.tensor import CPU, Device, Layout

HUGE_PAGES_FROM = 4 << 20
_STRIDED = torch.strided
# The calls that torch.compile's own output makes. Their public counterparts take as long as a small kernel.
_empty_strided_cpu = torch._C._dynamo.guards._empty_strided_cpu
_empty_strided_cuda = torch._C._dynamo.guards._empty_strided_cuda


def _ask_for_huge_pages(address: int, length: int) -> None:
    """Faulting in 4 KB pages takes longer than filling them, and torch's allocator does not ask for larger ones."""
    skip = -address % mmap.PAGESIZE
    ctypes.CDLL(None).madvise(ctypes.c_void_p(address + skip), ctypes.c_size_t(length - skip), mmap.MADV_HUGEPAGE)


def as_device(device: torch.device) -> Device:
    return CPU if device.type == "cpu" else Device(device.type, device.index or 0)


def _signature(array: Any) -> object:
    if array.layout is not _STRIDED or array.is_nested:
        raise SpecError("expected a dense tensor, got a sparse or nested one; convert it with to_dense()")
    # This runs on every call, and the first test spares most of them a function call.
    gradient = (array.requires_grad or forward_ad._current_level >= 0) and _needs_gradient(array)
    return array.dtype, array.shape, array.stride(), array.is_cpu or array.device, array.is_neg(), gradient


def _needs_gradient(array: Any) -> bool:
    if array.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(array).tangent is not None


class Torch(Framework):
    name = "torch"
    signature = staticmethod(_signature)
    needs_gradient = staticmethod(_needs_gradient)
    address = staticmethod(torch.Tensor.data_ptr)

    def whereabouts(self, array: Any) -> object:
        return array.device

    def materializer(self, example: Any) -> Callable[[Any], Any] | None:
        # A lazily negated tensor's memory holds the opposite of its values. `layout` describes the copy.
        return (lambda array: array.resolve_neg().contiguous()) if example.is_neg() else None

    def layout(self, array: Any) -> Layout:
        dtype = as_dtype(array.dtype)
        if array.is_neg():
            return Layout.contiguous(dtype, tuple(array.shape), as_device(array.device))
        strides = tuple(stride * dtype.itemsize for stride in array.stride())
        return Layout(dtype, tuple(array.shape), strides, as_device(array.device))

    def why_unwritable(self, array: Any) -> str | None:
        if array.is_neg():
            return "is lazily negated"
        if _needs_gradient(array):
            return "needs gradients (detach it, or use torch.no_grad())"
        return None

    def written(self, array: Any) -> None:
        if not array.is_inference():
            torch.autograd.graph.increment_version(array)

    def allocator(self, layout: Layout) -> Allocator:
        shape, strides = layout.shape, tuple(stride // layout.dtype.itemsize for stride in layout.strides)
        dtype, index, length = getattr(torch, layout.dtype.name), layout.device.id, layout.size * layout.dtype.itemsize

        def anywhere() -> tuple[Any, int]:
            array = torch.empty_strided(shape, strides, dtype=dtype, device=str(layout.device))
            if layout.device == CPU and hasattr(mmap, "MADV_HUGEPAGE"):
                _ask_for_huge_pages(array.data_ptr(), length)
            return array, array.data_ptr()

        def small_on_cpu() -> tuple[Any, int]:
            array = _empty_strided_cpu(shape, strides, dtype)
            return array, array.data_ptr()

        def on_cuda() -> tuple[Any, int]:
            if torch._C._cuda_getDevice() != index:
                return anywhere()
            array = _empty_strided_cuda(shape, strides, dtype)
            return array, array.data_ptr()

        if layout.device.type == "cuda":
            torch.cuda.init()
            return on_cuda
        return small_on_cpu if layout.device == CPU and length < HUGE_PAGES_FROM else anywhere

    def stream(self, device: Device) -> int:
        return torch._C._cuda_getCurrentRawStream(device.id)  # type: ignore[no-any-return]

    def upload(self, values: np.ndarray[Any, Any], device: Device) -> tuple[Any, int]:
        array = torch.from_numpy(values).to(str(device))
        return array, array.data_ptr()


TORCH = Torch()
