"""Registering a backend's machine for every row op. Nothing else here is imported until one is called."""

import importlib
from collections.abc import Callable
from typing import Any

from opreg.choices import Choice
from opreg.context import Call, Kernel
from opreg.orders import Ordering, Reordering
from opreg.registry import Registry
from opreg.softmaxes import SoftmaxLike
from opreg.spec import OpSpec

_KERNELS: dict[type[OpSpec], tuple[str, str]] = {
    SoftmaxLike: ("kernels", "softmax_kernel"),
    Choice: ("kernels", "choice_kernel"),
    Ordering: ("orders", "permutation_kernel"),
    Reordering: ("orders", "shuffle_kernel"),
}


def register_row_drivers(registry: Registry, backend: str, machine_for: Callable[[Call], Any]) -> None:
    for family, (module, name) in _KERNELS.items():

        def specialize(call: Call, module: str = module, name: str = name) -> Kernel:
            kernel: Kernel = getattr(importlib.import_module(f"{__package__}.{module}"), name)(call, machine_for(call))
            return kernel

        registry.register_driver(family, backend=backend, specialize=specialize)
