"""What opreg needs from an array framework."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opreg.tensor import Device, Layout

Allocator = Callable[[], tuple[Any, int]]
"""Returns a new contiguous array and its address."""


class Framework:
    """An adapter. `signature` and `address` run on every call; the rest only when a plan is made, unless stated."""

    name: str
    host_only = False
    stream_ordered = True
    """It uses and frees device memory in the order of `stream`, so a call need not wait for its kernel."""
    written: Callable[[Any], None] | None = None
    """Called with each `out=` tensor as a kernel writes it."""
    adopt: Callable[[Any], Any] | None = None
    """Called on every argument, for the object that the other methods then get."""

    def signature(self, array: Any) -> object:
        """Whatever `layout`, `materializer` and `needs_gradient` depend on."""
        raise NotImplementedError

    def whereabouts(self, array: Any) -> object:
        """What matters of a `like=` tensor."""
        return self.signature(array)

    def layout(self, array: Any) -> Layout:
        """Raises SpecError for an array that has no plain memory."""
        raise NotImplementedError

    def address(self, array: Any) -> int:
        raise NotImplementedError

    def allocator(self, layout: Layout) -> Allocator:
        raise NotImplementedError

    def materializer(self, example: Any) -> Callable[[Any], Any] | None:
        """For inputs like this one, whose memory does not hold their values: what makes a copy that does."""
        return None

    def needs_gradient(self, array: Any) -> bool:
        return False

    def why_unwritable(self, array: Any) -> str | None:
        """Asked of each `out=` tensor, as the caller passed it."""
        return None

    def has_64_bits(self) -> bool:
        return True

    def publisher(self, example: Any, layout: Layout) -> Callable[[Any], Any] | None:
        """What turns an allocated array, once filled, into a result like `example`; None if it is one already."""
        return None

    def stream(self, device: Device) -> int:
        """The caller's current stream on a CUDA device."""
        from opreg.frameworks.cupy import CUPY

        return CUPY.stream(device)

    def upload(self, values: np.ndarray[Any, Any], device: Device) -> tuple[Any, int]:
        """A copy of a Python list's values on a CUDA device, and its address."""
        from opreg.frameworks.cupy import CUPY

        return CUPY.upload(values, device)
