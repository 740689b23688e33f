"""Where a run's tensors live. It works in torch, NumPy or CuPy, whose arrays can be sliced and written."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from opreg.arguments import Argument, resolve_device
from opreg.dtypes import FLOAT64, INT32, DType, as_dtype
from opreg.errors import SpecError
from opreg.frameworks import framework_of
from opreg.frameworks.base import Framework
from opreg.frameworks.foreign import default_framework
from opreg.pipeline.sources import Source, given_tensors
from opreg.placement import place
from opreg.tensor import CPU, Layout, Shape, Tensor


class Venue:
    def __init__(self, sources: Mapping[str, Source], device: object, like: Any) -> None:
        requested = None if device is None else resolve_device(device)
        example = None if like is None else Argument.describe("like", like)
        self._placement = place(given_tensors(sources), [], example, requested)
        self.device, wanted = self._placement.device, self._placement.framework
        self._in_torch = wanted is not None and wanted.name == "torch"
        self._working = wanted if wanted and self._in_torch else default_framework(self.device)
        self._wanted = wanted or self._working
        self.options = {"like": self.empty(INT32, ())} if self._in_torch or self.device != CPU else {}
        """What tells an op with no tensor argument where its result belongs."""

    def selected(self) -> contextlib.AbstractContextManager[object]:
        """CuPy indexes and copies only on its current device."""
        return self.options["like"].device if self.options and not self._in_torch else contextlib.nullcontext()

    def empty(self, dtype: DType, shape: Shape) -> Any:
        return self._working.allocator(Layout.contiguous(dtype, shape, self.device))()[0]

    def opened(self, source: Source) -> Any:
        """A file as it is, and a caller's tensor as an array that can be sliced."""
        if not isinstance(source, Argument):
            return source
        if source.framework is None or source.literal or source.framework is self._working:
            return source.example
        if source.framework.needs_gradient(source.example):
            raise SpecError("needs a gradient, which the results would not carry; pass torch tensors only")
        materialize = source.framework.materializer(source.example)
        held = materialize(source.example) if materialize else source.example
        return self._settled(Tensor(source.framework.address(held), source.layout, held).array())

    def admitted(self, array: Any) -> Any:
        """What was read from an input, in the run's framework and on its device."""
        return array if framework_of(array) is self._working else self._copy(array, self._working)

    def published(self, array: Any) -> Any:
        if self._wanted is self._working:
            return array
        dtype = as_dtype(array.dtype)
        if dtype.digits > 32 and not self._wanted.has_64_bits():
            narrow = array.astype(f"{array.dtype.kind}4") if dtype is not FLOAT64 else None
            if narrow is None or (narrow != array).any():
                raise SpecError(f"JAX would narrow its {dtype} values; turn on jax_enable_x64, or use a 32-bit dtype")
            array = narrow
        return self._copy(array, self._wanted)

    def _settled(self, array: Any) -> Any:
        """Another framework's work on a GPU need not be in the order of CuPy's stream."""
        if self.device != CPU:
            array.device.synchronize()
        return array

    def _copy(self, array: Any, framework: Framework) -> Any:
        """Of a NumPy or CuPy array."""
        layout = Layout.contiguous(as_dtype(array.dtype), array.shape, self.device)
        result, address = framework.allocator(layout)()
        target = self._settled(Tensor(address, layout, result).array())
        if self.device == CPU:
            target[...] = array
        else:
            with target.device:
                if isinstance(array, np.ndarray):
                    target.set(np.asarray(array, order="C"))
                else:
                    target[...] = array
        self._settled(target)
        publish = framework.publisher(self._placement.example, layout)
        return publish(result) if publish else result
