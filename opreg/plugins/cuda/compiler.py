"""From a linked function to a cubin. A driver reads any toolkit's cubin, but only PTX as old as itself."""

import functools

from cuda.bindings import nvjitlink
from numba_cuda_mlir import compiler, types
from numba_cuda_mlir.extending import refresh_registries

from opreg.plugins.cuda.intrinsics import device_function, replacements
from opreg.plugins.shared.binding import Binder, Linked


@functools.cache
def _binder(capability: tuple[int, int]) -> Binder:
    binder = Binder(device_function, replacements(capability))
    # The compiler may already be running, and would not see the new intrinsics.
    refresh_registries()
    return binder


def compile_kernel(
    kernel: Linked, slots: int, threads: int, capability: tuple[int, int], target: str = "cubin"
) -> tuple[str, bytes]:
    """The kernel's symbol and its code, as "cubin" or "ptx". It takes `slots` int64, in blocks of up to `threads`."""
    function, signature = _binder(capability).function(kernel), (types.UniTuple(types.int64, slots),)
    code = compiler.compile(
        function,
        signature,
        device=False,
        abi="numba",
        cc=capability,
        output="ltoir",
        launch_bounds=(threads, 1),
    )[0]
    symbol = f"_Z{len(function.__name__)}{function.__name__}8UniTupleIxLi{slots}EE"
    return symbol, _link(bytes(code), capability, target)


def _link(code: bytes, capability: tuple[int, int], target: str) -> bytes:
    # Linking here is the one way to say -fma=0: a product fused into a later sum rounds differently from the CPU's.
    options = ["-arch=sm_{}{}".format(*capability), "-lto", "-fma=0", *["-ptx"] * (target == "ptx")]
    if nvjitlink.version()[0] in (12, 13):
        # Otherwise it recomputes loop invariants to save registers, and unrolls loops that seldom repeat.
        options += ["-Xnvvm=-Xllc", "-Xnvvm=-do-remat=0", "-Xnvvm=-Xopt", "-Xnvvm=-unroll-runtime=false"]
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.LTOIR, code, len(code), "kernel")
        nvjitlink.complete(linker)
        result = bytearray(getattr(nvjitlink, f"get_linked_{target}_size")(linker))
        getattr(nvjitlink, f"get_linked_{target}")(linker, result)
        return bytes(result)
    finally:
        nvjitlink.destroy(linker)
