"""NumPy or CuPy as a tool for work on structure, such as sorting, that needs no kernel of ours."""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from opreg.frameworks import framework_of
from opreg.tensor import CPU, Device, Tensor


@contextlib.contextmanager
def array_library(device: Device, stream: int) -> Iterator[Any]:
    """The module for this device, with its work queued on this stream."""
    if device == CPU:
        yield np
        return
    import cupy

    with cupy.cuda.Device(device.id), contextlib.ExitStack() as stack:
        if cupy.cuda.get_current_stream().ptr != stream:
            lender = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
            stack.enter_context(cupy.cuda.Stream.from_external(lender) if stream else cupy.cuda.Stream.null)
        yield cupy


def as_tensor(array: Any) -> Tensor:
    """For a NumPy or CuPy array."""
    framework = framework_of(array)
    assert framework is not None
    return Tensor(framework.address(array), framework.layout(array), array)
