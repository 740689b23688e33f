"""`opreg doctor`."""

import os
import platform
import warnings
from collections.abc import Iterator
from importlib.metadata import distributions

import typer

from opreg.cli.console import print_table
from opreg.hooks import PLUGIN_API_VERSION, Backend
from opreg.loading import loaded_registry
from opreg.plugins.shared import cache
from opreg.registry import Registry, why_unavailable
from opreg.streams import STREAM_VERSION
from opreg.threads import get_num_threads

_PACKAGES = ("opreg", "numpy", "numba", "llvmlite", "pydantic", "cupy", "numba-cuda-mlir", "torch", "jax", "dask")


def quietly_loaded() -> Registry:
    """For a command that reports the plugins that fail, and needs no warning of them."""
    registry = loaded_registry()
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        registry.load_installed()
    return registry


def doctor() -> None:
    """Show versions, backends, devices, plugins and the kernel cache. It fails if a plugin does."""
    registry = quietly_loaded()
    print_table(("part", "version"), _versions())
    typer.echo("\nBackends:")
    for backend in registry.backends.values():
        typer.echo(f"  {backend.name}, for {backend.device_type} tensors, is {_state(backend)}")
    typer.echo(f"\nPlugins:{'' if registry.plugins else ' none'}")
    for plugin in registry.plugins:
        typer.echo(f"  {plugin.name}, from {plugin.source}: {plugin.failure or 'loaded'}")
    typer.echo(f"\nKernel cache: {cache_state()}")
    if any(plugin.failure for plugin in registry.plugins):
        raise typer.Exit(1)


def _versions() -> Iterator[tuple[str, object]]:
    installed = {str(each.name).lower().replace("_", "-"): each.version for each in reversed(list(distributions()))}
    for package in _PACKAGES:
        # CuPy's wheels are named for their CUDA.
        names = [name for name in installed if name == package or (package == "cupy" and name.startswith("cupy-"))]
        yield from [(name, installed[name]) for name in names] or [(package, "not installed")]
    yield "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    yield "stream", STREAM_VERSION
    yield "plugin API", PLUGIN_API_VERSION


def _state(backend: Backend) -> str:
    if reason := why_unavailable(backend):
        return f"unavailable: {reason}"
    try:
        devices = _built_in_devices(backend.name) or backend.describe() or f"{backend.device_count()} device(s)"
    except Exception as error:
        devices = f"but describing it raised {type(error).__name__}: {error}"
    return f"available: {devices}{'' if backend.same_draws else '; its numbers for a key are its own'}"


def _built_in_devices(backend: str) -> str | None:
    if backend == "cpu":
        from opreg.plugins.cpu.loader import processor

        vectors = [
            name for name in ("avx512f", "avx2", "fma", "f16c", "neon") if f"+{name}" in processor()[2].split(",")
        ]
        return f"{processor()[1]} ({', '.join(vectors) or 'no vector features named'}), {get_num_threads()} threads"
    if backend == "cuda":
        from cupy.cuda import runtime

        gpus = map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
        names = (f"{g['name'].decode()} ({g['major']}.{g['minor']}, {g['totalGlobalMem'] >> 30} GiB)" for g in gpus)
        major, minor = divmod(runtime.driverGetVersion() // 10, 100)
        return f"{', '.join(names)}; the driver supports CUDA {major}.{minor}"
    return None


def cache_state() -> str:
    sizes = cache.entry_sizes()
    source = " (from OPREG_CACHE_DIR)" if os.environ.get("OPREG_CACHE_DIR") else ""
    problem = cache.why_unwritable()
    state = f"{cache.directory()}{source} holds {len(sizes)} kernels, {sum(sizes) / 1e6:.1f} MB"
    return state if problem is None else f"{state}. New kernels are not kept: {problem}"
