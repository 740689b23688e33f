"""Finding plugins, when they are first needed, and registering beside them."""

import importlib
import sys
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from types import FrameType, SimpleNamespace
from typing import TYPE_CHECKING, Unpack

from opreg import hooks
from opreg.errors import PluginError
from opreg.hooks import PLUGIN_API_VERSION, Backend, Plugin
from opreg.locks import fork_safe_lock
from opreg.registry import K, Registry, S, registry
from opreg.registry.entries import KernelOptions
from opreg.wording import brief

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_lock = fork_safe_lock()
# An interrupted load resumes after the plugins that it got through.
_built_in = {"cpu": "opreg.plugins.cpu", "cuda": "opreg.plugins.cuda"}
_waiting: "list[EntryPoint] | None" = None
_in_progress: "list[EntryPoint]" = []


def loaded_registry() -> Registry:
    """The registry, with the built-in backends. It loads the installed plugins when it needs them."""
    if _built_in:
        with _lock:
            for name, module in list(_built_in.items()):
                load_plugin(name, partial(importlib.import_module, module))
                del _built_in[name]
    return registry


def _load_installed() -> None:
    """A plugin that needs another's op comes back here, and so their order does not matter."""
    global _waiting
    if _waiting == []:
        return
    from importlib.metadata import entry_points

    loaded_registry()
    with _lock:
        if _waiting is None:
            _waiting = sorted(entry_points(group="opreg"), key=lambda entry: (entry.name, entry.value))
        known = len(registry.plugins)
        for entry in list(_waiting):
            if entry in _waiting and entry not in _in_progress and not _is_importing(entry):
                registry.plugins.append(_try_loading(entry))
                _waiting.remove(entry)
        failures = [] if _in_progress else [plugin.failure for plugin in registry.plugins[known:] if plugin.failure]
    for failure in failures:
        warnings.warn(failure, RuntimeWarning, stacklevel=2)


registry.load_installed = _load_installed


def _module_of(entry: "EntryPoint") -> str:
    return entry.value.partition(":")[0].strip()


def _is_importing(entry: "EntryPoint") -> bool:
    """Whether this thread is part-way through the plugin's module, whose hooks may not be defined yet."""
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_code.co_name, frame.f_globals.get("__name__")) != ("<module>", _module_of(entry)):
        frame = frame.f_back
    return frame is not None


def _try_loading(entry: "EntryPoint") -> Plugin:
    source = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value
    plugin = Plugin(entry.name, source, _module_of(entry).partition(".")[0])
    _in_progress.append(entry)
    try:
        load_plugin(entry.name, entry.load)
    except (Exception, SystemExit) as error:
        return plugin._replace(failure=f"plugin {entry.name!r} failed to load: {type(error).__name__}: {error}")
    finally:
        _in_progress.remove(entry)
    return plugin


def load_plugin(name: str, load: Callable[[], object]) -> None:
    """Run one plugin's hooks, all or nothing. It has a manager to itself, so that a fault is its alone."""
    import pluggy

    manager, declare = pluggy.PluginManager("opreg"), pluggy.HookspecMarker("opreg")
    specs = SimpleNamespace(opreg_backends=declare(hooks.opreg_backends), opreg_register=declare(hooks.opreg_register))
    manager.add_hookspecs(specs)  # type: ignore[arg-type]
    with registry.loading(name):
        plugin = load()
        if (version := getattr(plugin, "opreg_api_version", 1)) != PLUGIN_API_VERSION:
            raise PluginError(
                f"it targets plugin API version {brief(version)}, and this opreg has version {PLUGIN_API_VERSION}; "
                "install releases of the two that match"
            )
        manager.register(plugin, name)
        manager.check_pending()
        for hook in vars(specs):
            if hasattr(plugin, hook) and not getattr(manager.hook, hook).get_hookimpls():
                raise PluginError(f"its {hook} would never run; decorate it with @opreg.hookimpl")
        for backends in manager.hook.opreg_backends():
            for backend in backends if isinstance(backends, Iterable) else [backends]:
                registry.register_backend(backend)
        manager.hook.opreg_register(registry=registry)


def register_op(spec: S) -> S:
    """Add an op, declared by a subclass of `OpSpec`. Works as a class decorator."""
    return registry.register_op(spec)


def register_backend(backend: Backend) -> None:
    """Add a backend from the application's own code. A plugin returns its backends from `opreg_backends`."""
    loaded_registry().register_backend(backend)


def register_kernel(
    op: str, *, backend: str, dtypes: Iterable[object], **options: Unpack[KernelOptions]
) -> Callable[[K], K]:
    """A decorator that makes `kernel(ctx, *inputs, *outputs)` serve an op on a backend, for each of `dtypes`.

    `contiguous`, `broadcast`, `input_dtypes` and `output_dtype` have opreg copy tensors into the form that the kernel
    wants. `regions`, `tensor_keys` and `checks_domain` say what it handles itself. With `specialize`, the function
    takes a `Call`, once for each plan, and returns the kernel. `override` replaces an existing kernel.
    """
    return loaded_registry().register_kernel(op, backend=backend, dtypes=dtypes, **options)
