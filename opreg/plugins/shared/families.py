"""Registering a backend for every row, segment and formula op. Nothing else here is imported until one is called."""

import importlib
from collections.abc import Callable
from typing import Any

from opreg.choices import Choice
from opreg.context import Call, Kernel
from opreg.expressions.specs import Fused
from opreg.orders import Ordering, Reordering
from opreg.registry import Registry
from opreg.segments import OnCoo, OnCsr, OnEdges
from opreg.simplexes import Normalised, Split
from opreg.softmaxes import SoftmaxLike
from opreg.spec import OpSpec

_KERNELS: dict[type[OpSpec], tuple[str, str]] = {
    SoftmaxLike: ("rows.kernels", "softmax_kernel"),
    Choice: ("rows.kernels", "choice_kernel"),
    Normalised: ("rows.normalising", "normalised_kernel"),
    Split: ("rows.splitting", "split_kernel"),
    Ordering: ("rows.orders", "permutation_kernel"),
    Reordering: ("rows.orders", "shuffle_kernel"),
    OnEdges: ("segments.kernels", "edges_kernel"),
    OnCsr: ("segments.kernels", "csr_kernel"),
    OnCoo: ("segments.kernels", "coo_kernel"),
}


def register_team_drivers(registry: Registry, backend: str, machine_for: Callable[[Call], Any]) -> None:
    for family, (module, name) in _KERNELS.items():

        def specialize(call: Call, module: str = module, name: str = name) -> Kernel:
            kernel: Kernel = getattr(importlib.import_module(f"{__package__}.{module}"), name)(call, machine_for(call))
            return kernel

        registry.register_driver(family, backend=backend, specialize=specialize)

    def specialize_formula(call: Call) -> Kernel:
        from opreg.plugins.shared.formulas.kernels import formula_kernel

        return formula_kernel(call, importlib.import_module(f"opreg.plugins.{backend}.formulas").launcher)

    registry.register_driver(Fused, backend=backend, specialize=specialize_formula)
