"""The `cuda` backend: numba-cuda-mlir compiles the kernels, and CuPy loads and launches them."""

import functools
from importlib.util import find_spec

from opreg.context import Call, Kernel
from opreg.hooks import Backend, hookimpl
from opreg.plugins.shared.families import register_team_drivers
from opreg.registry import Registry
from opreg.samplers import Sampler
from opreg.tensor import Device

INSTALL = "install opreg's `cuda13` extra, or `cuda12` for a CUDA 12 driver: pip install '.[cuda13]' in its checkout"


@hookimpl
def opreg_backends() -> list[Backend]:
    return [Backend("cuda", "cuda", _why_unavailable, _synchronize, _current_device, _device_count, _is_capturing)]


@hookimpl
def opreg_register(registry: Registry) -> None:
    registry.register_driver(Sampler, backend="cuda", specialize=_sampler_kernel)
    register_team_drivers(registry, "cuda", _machine)


@functools.cache
def _why_unavailable() -> str | None:
    if missing := [name for name in ("cupy", "numba_cuda_mlir") if find_spec(name) is None]:
        return f"it needs an NVIDIA GPU and the package {' and '.join(missing)}; {INSTALL}"
    try:
        _device_count()
    except (ImportError, RuntimeError) as error:
        return f"CuPy finds no usable GPU ({str(error).strip()}). It needs an NVIDIA GPU and its driver; then {INSTALL}"
    return None


def _synchronize(device: Device, stream: int) -> None:
    import cupy

    with cupy.cuda.Device(device.id):
        cupy.cuda.runtime.streamSynchronize(stream)


def _is_capturing(stream: int) -> bool:
    import cupy

    return bool(cupy.cuda.runtime.streamIsCapturing(stream))


def _current_device() -> int:
    import cupy

    return cupy.cuda.runtime.getDevice()  # type: ignore[no-any-return]


def _device_count() -> int:
    import cupy

    return cupy.cuda.runtime.getDeviceCount()  # type: ignore[no-any-return]


def _sampler_kernel(call: Call) -> Kernel:
    from opreg.plugins.cuda.sampling import specialize

    return specialize(call)


def _machine(call: Call) -> object:
    from opreg.plugins.cuda.machine import CudaMachine

    return CudaMachine(call)
