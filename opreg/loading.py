"""Finding plugins, on first use, and registering beside them."""

import importlib
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from types import SimpleNamespace

from opreg import hooks
from opreg.registry import K, Registry, S, lock, registry

BUILT_IN = {"cpu": "opreg.plugins.cpu", "cuda": "opreg.plugins.cuda"}
_started = False
# An interrupted load resumes after the plugins that it got through.
_done: set[str] = set()


def loaded_registry() -> Registry:
    """The registry, with every plugin in it."""
    global _started
    with lock:
        if not _started:
            _started = True
            try:
                _load_all()
            except BaseException:
                _started = False
                raise
    return registry


def _load_all() -> None:
    from importlib.metadata import entry_points

    for name, module in BUILT_IN.items():
        if module not in _done:
            load_plugin(name, partial(importlib.import_module, module))
            _done.add(module)
    for entry in sorted(entry_points(group="opreg"), key=lambda entry: (entry.name, entry.value)):
        if entry.value not in _done:
            try:
                load_plugin(entry.name, entry.load)
            except Exception as error:
                registry.failures[entry.name] = f"plugin {entry.name!r} failed to load: {type(error).__name__}: {error}"
            _done.add(entry.value)
    for reason in registry.failures.values():
        warnings.warn(reason, RuntimeWarning, stacklevel=2)


def load_plugin(name: str, load: Callable[[], object]) -> None:
    """Run one plugin's hooks, all or nothing. It has a manager to itself, so that a fault is its alone."""
    import pluggy

    manager, declare = pluggy.PluginManager("opreg"), pluggy.HookspecMarker("opreg")
    specs = SimpleNamespace(opreg_backends=declare(hooks.opreg_backends), opreg_register=declare(hooks.opreg_register))
    manager.add_hookspecs(specs)  # type: ignore[arg-type]
    with registry.loading(name):
        manager.register(load(), name)
        manager.check_pending()
        for backends in manager.hook.opreg_backends():
            for backend in backends:
                registry.register_backend(backend)
        manager.hook.opreg_register(registry=registry)


def register_op(spec: S) -> S:
    """Add an op, declared by a subclass of `OpSpec`. Works as a class decorator."""
    return registry.register_op(spec)


def register_kernel(
    op: str,
    *,
    backend: str,
    dtypes: Iterable[object],
    override: bool = False,
    specialize: bool = False,
    tensor_keys: bool = False,
) -> Callable[[K], K]:
    """A decorator that makes `kernel(ctx, *inputs, *outputs)` serve an op on a backend, for each of `dtypes`.

    `override` replaces an existing kernel. With `specialize`, the function instead takes a `Call`, once for each
    plan, and returns the kernel. `tensor_keys` says that the kernel handles a Key that holds tensors.
    """
    return loaded_registry().register_kernel(
        op, backend=backend, dtypes=dtypes, override=override, specialize=specialize, tensor_keys=tensor_keys
    )
