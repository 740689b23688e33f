"""JAX arrays, outside tracing."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax._src.interpreters.pxla import batched_device_put

from opreg import dlpack
from opreg.dtypes import as_dtype
from opreg.errors import SpecError, Traced
from opreg.frameworks.base import Allocator, Framework
from opreg.frameworks.foreign import layout_of
from opreg.frameworks.numpy import aligned_allocator
from opreg.tensor import CPU, Device, Layout

MOST_LAYOUTS = 256


def _only_device(array: Any) -> Any:
    devices = array.devices()
    if len(devices) != 1:
        raise SpecError(f"the array is spread over {len(devices)} devices; pass one shard at a time, with region=")
    return next(iter(devices))


def _gpu(device: Device) -> Any:
    return next(gpu for gpu in jax.local_devices(backend="gpu") if gpu.local_hardware_id == device.id)


@functools.lru_cache(maxsize=MOST_LAYOUTS)
def _compiled_empty(layout: Layout) -> Any:
    """Each takes 20 ms to compile, and a pipeline asks for its outputs' allocators on every run."""
    sharding = jax.sharding.SingleDeviceSharding(_gpu(layout.device))
    return jax.jit(lambda: jax.lax.empty(layout.shape, layout.dtype.numpy), out_shardings=sharding)


class Jax(Framework):
    name = "JAX"
    # JAX does not lend its stream outside a compiled computation.
    stream_ordered = False

    def signature(self, array: Any) -> object:
        if isinstance(array, jax.core.Tracer):
            raise Traced
        return array.dtype, array.shape, array.format, self.has_64_bits()

    def layout(self, array: Any) -> Layout:
        _only_device(array)
        as_dtype(array.dtype)
        capsule = array.__dlpack__()
        return layout_of(dlpack.read(capsule)[0])

    def address(self, array: Any) -> int:
        return array.block_until_ready().unsafe_buffer_pointer()  # type: ignore[no-any-return]

    def why_unwritable(self, array: Any) -> str | None:
        return "is a JAX array, which cannot change"

    def has_64_bits(self) -> bool:
        return bool(jax.config.jax_enable_x64)

    def allocator(self, layout: Layout) -> Allocator:
        if layout.device == CPU:
            # JAX takes over host memory without a copy only at this alignment.
            return aligned_allocator(layout)
        empty = _compiled_empty(layout)

        def allocate() -> tuple[Any, int]:
            array = empty()
            return array, self.address(array)

        return allocate

    def publisher(self, example: Any, layout: Layout) -> Callable[[Any], Any] | None:
        if layout.device != CPU:
            return None
        device = _only_device(example)
        device = device if device.platform == "cpu" else jax.local_devices(backend="cpu")[0]
        held, sharding = (
            jax.core.ShapedArray(layout.shape, layout.dtype.numpy),
            jax.sharding.SingleDeviceSharding(device),
        )
        # What jax.device_put comes down to, at a sixth of its cost.
        return lambda array: batched_device_put(held, sharding, [array], [device])


JAX = Jax()
