"""From a linked function to a cubin. A driver reads any toolkit's cubin, but only PTX as old as itself."""

import functools

from cuda.core import Linker, LinkerOptions, ObjectCode
from numba_cuda_mlir import compiler, types

from opreg.plugins.cuda.intrinsics import device_function, replacements
from opreg.plugins.cuda.natives import THREADS_PER_BLOCK
from opreg.plugins.shared.binding import Binder, Linked


@functools.cache
def _binder(capability: tuple[int, int]) -> Binder:
    return Binder(device_function, replacements(capability))


def compile_kernel(kernel: Linked, slots: int, capability: tuple[int, int], target: str = "cubin") -> tuple[str, bytes]:
    """The kernel's symbol and its code, as "cubin" or "ptx". It takes `slots` int64 arguments."""
    function, signature = _binder(capability).function(kernel), (types.UniTuple(types.int64, slots),)
    code = compiler.compile(
        function, signature, device=False, abi="numba", cc=capability, output="ltoir", launch_bounds=THREADS_PER_BLOCK
    )[0]
    # Linking here is the one way to say fma=False: a product fused into a later sum rounds differently from the CPU's.
    options = LinkerOptions(arch="sm_{}{}".format(*capability), link_time_optimization=True, fma=False, ptx=target == "ptx")
    symbol = f"_Z{len(function.__name__)}{function.__name__}8UniTupleIxLi{slots}EE"
    return symbol, bytes(Linker(ObjectCode.from_ltoir(code), options=options).link(target).code)
