"""From a registration to the function that a plan calls."""

import re
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from opreg.context import Call, Context, Kernel
from opreg.errors import PluginError
from opreg.frameworks.arrays import array_library
from opreg.planning.staging import plan_stages, staged
from opreg.registry import registry
from opreg.registry.entries import Registration

_PACKAGE = Path(__file__).parents[1]


def build_kernel(call: Call, entry: Registration) -> Kernel:
    if entry.is_driver:
        return _compiled(call, entry)
    stages = plan_stages(call, entry)
    kernel = staged(call, stages, entry.kernel_for) if stages else entry.kernel_for(call)
    if call.device.type == "cuda" and find_spec("cupy"):
        kernel = _on_the_calls_stream(kernel)
    guard = domain_guard(call, entry)
    return kernel if guard is None else _in_turn(_compiled(*guard), kernel)


def domain_guard(call: Call, entry: Registration) -> tuple[Call, Registration] | None:
    """The default backend's pass over tensor parameters, for a kernel that does not check them."""
    if entry.checks_domain or not call.check or not any(call.inputs) or (guard := call.args.domain_guard()) is None:
        return None
    driver = registry.default_driver(call.spec, call.device.type)
    return None if driver is None else (replace(call, args=guard), driver)


def _in_turn(first: Kernel, second: Kernel) -> Kernel:
    def both(ctx: Context, *operands: Any) -> None:
        first(ctx, *operands)
        second(ctx, *operands)

    return both


def _on_the_calls_stream(kernel: Kernel) -> Kernel:
    """Whatever the kernel does with CuPy is then in order, whichever framework called."""

    def ordered(ctx: Context, *operands: Any) -> None:
        with array_library(ctx.device, ctx.stream):
            kernel(ctx, *operands)

    return ordered


def _compiled(call: Call, driver: Registration) -> Kernel:
    call.args.check_arithmetic()
    try:
        return driver.kernel_for(call)
    except Exception as error:
        if not type(error).__module__.startswith("numba"):
            raise
        raise PluginError(f"{call.spec.name}: its arithmetic cannot be compiled: {_gist(str(error))}") from error


def _gist(report: str) -> str:
    """Numba's report nests one complaint for each caller. The innermost, and the first line outside opreg, matter."""
    report = re.sub(r"\x1b\[[0-9;]*m", "", report).rpartition("raised a specific error:")[2]
    lines = [line.strip() for line in report.splitlines() if line.strip() and "pipeline (step:" not in line]
    complaint = lines[0] if lines else report
    if unmatched := re.search(r">>> (\w+)(\(.*\))", report):
        name = unmatched[1].replace("type_call", "an operation")
        complaint = (
            f"{name} cannot take {unmatched[2]}; real(x) casts a parameter or an integer to the working precision"
        )
    elif "failed to unpack" in complaint:
        complaint += "; `pair` returns two variates, and `attempt` returns (accepted, value)"
    places = re.findall(r"During: typing of .* at (.+) \((\d+)\)", report)
    own = [f" ({file}, line {line})" for file, line in places if not Path(file).is_relative_to(_PACKAGE)]
    return complaint + "".join(own[:1])
