"""PyTorch tensors."""

import ctypes
import mmap
from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from opreg.dtypes import as_dtype
from opreg.errors import SpecError
from opreg.frameworks.base import Allocator, Framework
from opreg.tensor import CPU, Device, Layout

HUGE_PAGES_FROM = 4 << 20


def _ask_for_huge_pages(address: int, length: int) -> None:
    """Faulting in 4 KB pages takes longer than filling them, and torch's allocator does not ask for larger ones."""
    skip = -address % mmap.PAGESIZE
    ctypes.CDLL(None).madvise(ctypes.c_void_p(address + skip), ctypes.c_size_t(length - skip), mmap.MADV_HUGEPAGE)


def as_device(device: torch.device) -> Device:
    return CPU if device.type == "cpu" else Device(device.type, device.index or 0)


class Torch(Framework):
    name = "torch"

    def adopt(self, array: Any) -> Any:  # type: ignore[override]
        # A lazily negated tensor's memory holds the opposite of its values.
        return array.resolve_neg() if array.is_neg() else array

    def signature(self, array: Any) -> Hashable:
        if array.layout is not torch.strided or array.is_nested:
            raise SpecError("expected a dense tensor, got a sparse or nested one; convert it with to_dense()")
        return type(array), array.dtype, array.shape, array.stride(), array.device, self.needs_gradient(array)

    def layout(self, array: Any) -> Layout:
        dtype = as_dtype(array.dtype)
        strides = tuple(stride * dtype.itemsize for stride in array.stride())
        return Layout(dtype, tuple(array.shape), strides, as_device(array.device))

    def address(self, array: Any) -> int:
        try:
            return array.data_ptr()  # type: ignore[no-any-return]
        except RuntimeError as error:
            raise SpecError(f"the tensor has no memory of its own, as inside torch.func transforms: {error}") from None

    def needs_gradient(self, array: Any) -> bool:
        if array.requires_grad and torch.is_grad_enabled():
            return True
        return forward_ad._current_level >= 0 and forward_ad.unpack_dual(array).tangent is not None

    def why_unwritable(self, array: Any) -> str | None:
        if array.is_neg():
            return "is lazily negated"
        return "needs gradients (detach it, or use torch.no_grad())" if self.needs_gradient(array) else None

    def written(self, array: Any) -> None:  # type: ignore[override]
        if not array.is_inference():
            torch.autograd.graph.increment_version(array)

    def allocator(self, layout: Layout) -> Allocator:
        shape, strides = layout.shape, tuple(stride // layout.dtype.itemsize for stride in layout.strides)
        dtype, device, empty = getattr(torch, layout.dtype.name), torch.device(str(layout.device)), torch.empty_strided
        length = layout.size * layout.dtype.itemsize
        huge = layout.device == CPU and length >= HUGE_PAGES_FROM and hasattr(mmap, "MADV_HUGEPAGE")

        def allocate() -> tuple[Any, int]:
            array = empty(shape, strides, dtype=dtype, device=device)
            address = self.address(array)
            if huge:
                _ask_for_huge_pages(address, length)
            return array, address

        return allocate

    def stream(self, device: Device) -> int:
        # What torch's own compiled kernels call; torch.cuda.current_stream() takes as long as a launch.
        return torch._C._cuda_getCurrentRawStream(device.id)

    def upload(self, values: np.ndarray[Any, Any], device: Device) -> tuple[Any, int]:
        array = torch.from_numpy(values).to(str(device))
        return array, array.data_ptr()


TORCH = Torch()
