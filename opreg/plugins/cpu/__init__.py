"""The `cpu` backend: Numba's vectorised code, on a pool of threads."""

from opreg.context import Call, Kernel
from opreg.hooks import Backend, hookimpl
from opreg.plugins.shared.families import register_team_drivers
from opreg.registry import Registry
from opreg.samplers import Sampler


@hookimpl
def opreg_backends() -> list[Backend]:
    return [Backend("cpu", "cpu")]


@hookimpl
def opreg_register(registry: Registry) -> None:
    registry.register_driver(Sampler, backend="cpu", specialize=_sampler_kernel)
    register_team_drivers(registry, "cpu", _machine)


def _sampler_kernel(call: Call) -> Kernel:
    from opreg.plugins.cpu.sampling import specialize

    return specialize(call)


def _machine(call: Call) -> object:
    from opreg.plugins.cpu.machine import CpuMachine

    return CpuMachine(call)
