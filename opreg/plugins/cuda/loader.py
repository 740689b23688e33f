"""Loading and launching kernels through CuPy. With the cubin in the cache, no compiler is imported."""

import ctypes
import functools
import struct
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import cupy
from cupy.cuda import driver, runtime
from cupy.cuda.runtime import getDevice

from opreg.faults import Watch
from opreg.plugins.cuda.grids import Grid, Limits
from opreg.plugins.cuda.natives import THREADS_PER_BLOCK
from opreg.plugins.shared import cache
from opreg.plugins.shared.binding import link
from opreg.plugins.shared.walk import NO_FAULT

_HERE = Path(__file__).parent
_SOURCES = cache.source_digest(_HERE / "compiler.py", _HERE / "intrinsics.py", _HERE / "natives.py")
_BUFFER, _BUFFER_SIZE = 1, 2
"""CU_LAUNCH_PARAM_BUFFER_POINTER and CU_LAUNCH_PARAM_BUFFER_SIZE."""
_STREAM = 8
"""Its place among the arguments of a launch."""
_FAULT_SLOTS, _UNKNOWN = struct.Struct("=QQ"), object()


@functools.cache
def _toolchain() -> list[object]:
    versions: list[object] = [_SOURCES, runtime.runtimeGetVersion()]
    for package in (
        "numba-cuda-mlir",
        "nvidia-nvvm",
        "nvidia-cuda-nvcc-cu12",
        "nvidia-nvjitlink",
        "nvidia-nvjitlink-cu12",
    ):
        try:
            versions.append(version(package))
        except PackageNotFoundError:
            versions.append(None)
    return versions


@functools.cache
def limits(device: int) -> Limits:
    attributes = cupy.cuda.Device(device).attributes
    return Limits(
        attributes["MultiProcessorCount"], attributes["MaxSharedMemoryPerBlockOptin"], attributes["L2CacheSize"]
    )


def load(kernel: Callable[..., None], slots: int, device: int, threads: int = THREADS_PER_BLOCK) -> int:
    """The handle of a kernel on a device. It stays loaded for the life of the process."""
    linked = link(kernel)
    with cupy.cuda.Device(device) as current:
        capability = divmod(int(current.compute_capability), 10)

        def build() -> bytes:
            # The compiler trips NumPy 2.5's deprecations, which would break it where warnings are errors.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                from opreg.plugins.cuda.compiler import compile_kernel

                symbol, cubin = compile_kernel(linked, slots, threads, capability)
            return symbol.encode() + b"\0" + cubin

        ingredients = "cuda", linked.digest, slots, threads, capability, _toolchain()
        symbol, cubin = cache.fetch(ingredients, build).split(b"\0", 1)
        runtime.setDevice(device)
        handle: int = driver.moduleGetFunction(driver.moduleLoadData(cubin), symbol.decode())
        driver.funcSetAttribute(
            handle, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, limits(device).shared_bytes
        )
        return handle


def clear(device: int, stream: int, address: int, length: int) -> None:
    if getDevice() != device:
        with cupy.cuda.Device(device):
            return clear(device, stream, address, length)
    runtime.memsetAsync(address, 0, length, stream)


def read(device: int, stream: int, address: int) -> int:
    """An int64, once the stream's earlier work is done."""
    if getDevice() != device:
        with cupy.cuda.Device(device):
            return read(device, stream, address)
    word = ctypes.c_int64()
    # A copy to pageable memory returns only when it is complete.
    runtime.memcpyAsync(ctypes.addressof(word), address, 8, runtime.memcpyDeviceToHost, stream)
    return word.value


@dataclass(frozen=True)
class _FaultCell:
    index: Any
    flag_memory: Any
    flag: ctypes.c_int64
    addresses: tuple[int, int]

    @classmethod
    def allocate(cls) -> "_FaultCell":
        index, memory = cupy.array([NO_FAULT], "int64"), cupy.cuda.alloc_pinned_memory(8)
        cupy.cuda.get_current_stream().synchronize()
        flag = ctypes.c_int64.from_address(memory.ptr)
        flag.value = 0
        return cls(index, memory, flag, (index.data.ptr, memory.ptr))


# A cell comes back only if it is known to be clean.
_spare_cells: dict[int, list[_FaultCell]] = {}
_thread = threading.local()


class Launcher:
    """One kernel, with its grid and the arguments that do not change."""

    def __init__(
        self, handle: int, device: int, grid: Grid, packer: struct.Struct, fixed: Sequence[int], fault_slot: int
    ) -> None:
        slots = packer.size // 8 + len(fixed)
        self._arguments = (ctypes.c_int64 * slots)(*[0] * (slots - len(fixed)), *fixed)
        first, self._length = ctypes.addressof(self._arguments), ctypes.c_size_t(8 * slots)
        shape = handle, grid.blocks, 1, 1, grid.threads, 1, 1, grid.shared_bytes
        if grid.all_resident:
            self._pointers = (ctypes.c_void_p * slots)(*range(first, first + 8 * slots, 8))
            start, passing = driver.launchCooperativeKernel, [ctypes.addressof(self._pointers)]
        else:
            # As one buffer, which the driver copies at once.
            self._pointers = (ctypes.c_void_p * 5)(_BUFFER, first, _BUFFER_SIZE, ctypes.addressof(self._length), None)
            start, passing = driver.launchKernel, [0, ctypes.addressof(self._pointers)]
        self._start, self._launching = start, (*shape, 0, *passing)
        self._armed: object = None
        """The cell whose addresses are among the arguments."""
        self._device, self._pack_into, self._lock = device, packer.pack_into, threading.Lock()
        self._cells, self._fault_offset = _spare_cells.setdefault(device, []), 8 * fault_slot

    def launch(self, stream: int, changing: tuple[Any, ...], check: bool, watch: Watch | None = None) -> int:
        """Returns the first faulty index or NO_FAULT. It waits and looks only with `check` and no `watch`."""
        if getDevice() != self._device:
            with cupy.cuda.Device(self._device):
                return self.launch(stream, changing, check, watch)
        if not hasattr(_thread, "has_context"):
            # A thread that has only reused pooled memory has no context yet, and the driver does not make one.
            runtime.setDevice(self._device)
            _thread.has_context = True
        cell = None
        if check:
            cell = self._take_cell() if watch is None else watch.cell or self._watched_cell(watch, stream)
        with self._lock:
            self._pack_into(self._arguments, 0, *changing)
            if cell is not self._armed:
                self._arm(cell)
            if stream != self._launching[_STREAM]:
                self._launching = (*self._launching[:_STREAM], stream, *self._launching[_STREAM + 1 :])
            self._start(*self._launching)
        return NO_FAULT if cell is None or watch is not None else self._look(cell, stream)

    def _arm(self, cell: _FaultCell | None) -> None:
        # Ctrl-C may come between any two of these lines.
        self._armed = _UNKNOWN
        _FAULT_SLOTS.pack_into(self._arguments, self._fault_offset, *(cell.addresses if cell else (0, 0)))
        self._armed = cell

    def _watched_cell(self, watch: Watch, stream: int) -> _FaultCell:
        """The calls under one watch share a device and a stream."""
        cell: _FaultCell = self._take_cell()

        def settle() -> bool:
            with cupy.cuda.Device(self._device):
                return self._look(cell, stream) != NO_FAULT

        watch.cell, watch.settle = cell, settle
        return cell

    def _look(self, cell: _FaultCell, stream: int) -> int:
        runtime.streamSynchronize(stream)
        if cell.flag.value:
            return int(cell.index[0])
        self._cells.append(cell)
        return NO_FAULT

    def _take_cell(self) -> _FaultCell:
        try:
            return self._cells.pop()
        except IndexError:
            return _FaultCell.allocate()
