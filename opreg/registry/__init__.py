"""The table from (op, backend, dtype) to a kernel.

Installed plugins can only add to it. So they are loaded when a lookup misses or a whole table is read, and no sooner.
"""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar, Unpack

from opreg.context import Call, Kernel
from opreg.dtypes import DType, as_dtype
from opreg.errors import KernelNotFound, PluginError
from opreg.hooks import Backend, Plugin
from opreg.locks import fork_safe_lock
from opreg.registry.entries import KernelOptions, Registration
from opreg.registry.tables import Change, Selection, Tables
from opreg.spec import OpSpec
from opreg.tensor import Device
from opreg.wording import brief, suggest

S = TypeVar("S", bound=type[OpSpec])
K = TypeVar("K", bound=Callable[..., Any])
_lock = fork_safe_lock()


class _Draft:
    """What a plugin has registered so far. Only the thread that is loading it sees this."""

    def __init__(self, plugin: str, base: Tables) -> None:
        self.plugin, self.base, self.tables = plugin, base, base
        self.changes: list[Change] = []

    def on(self, published: Tables) -> Tables:
        if published is not self.base:
            self.base, self.tables = published, published.after(self.changes)
        return self.tables


class _Loading(threading.local):
    draft: _Draft | None = None


class Registry:
    """Ops, backends and kernels. Plugins get it in their `opreg_register` hook."""

    def __init__(self) -> None:
        self.plans: dict[Any, Any] = {}
        """The dispatcher's cache. Any registration empties it."""
        self.plugins: list[Plugin] = []
        """The installed ones that have been tried."""
        self.load_installed: Callable[[], None] = lambda: None
        self.published = Tables()
        self._loading = _Loading()

    @property
    def ops(self) -> Mapping[str, type[OpSpec]]:
        return self.whole().ops

    @property
    def backends(self) -> Mapping[str, Backend]:
        return self.whole().backends

    @property
    def kernels(self) -> Mapping[tuple[str, str, DType], Registration]:
        return self.whole().kernels

    def register_op(self, spec: S) -> S:
        """Add an op. Works as a class decorator."""
        if not (isinstance(spec, type) and issubclass(spec, OpSpec) and isinstance(getattr(spec, "name", None), str)):
            raise PluginError(f"register_op expects a subclass of OpSpec that sets `name`, got {brief(spec)}")
        owner = self._owner(spec)
        self._change(lambda tables: tables.add_op(spec, owner))
        return spec

    def register_backend(self, backend: Backend) -> None:
        """Add a backend. The first for a device type is that type's default."""
        if not isinstance(backend, Backend):
            raise PluginError(f"expected an opreg.Backend, got {brief(backend)}")
        owner = self._owner(None)
        self._change(lambda tables: tables.add_backend(backend, owner))

    def register_kernel(
        self, op: str, *, backend: str, dtypes: Iterable[object], **options: Unpack[KernelOptions]
    ) -> Callable[[K], K]:
        """As `opreg.register_kernel`."""
        for name in options.keys() - KernelOptions.__annotations__.keys():
            raise PluginError(f"register_kernel has no option {name!r}; {suggest(name, KernelOptions.__annotations__)}")
        override, in_plugin = options.pop("override", False), self._loading.draft is not None
        if override and in_plugin:
            raise PluginError("a plugin may not pass override=True; register the kernel on its own backend")
        keys = [as_dtype(dtype) for dtype in ([dtypes] if isinstance(dtypes, str | type | DType) else dtypes)]
        if not keys:
            raise PluginError(f"dtypes: a kernel of {op} needs at least one")
        written = options.get("output_dtype")
        settings: dict[str, Any] = {
            **options,
            "input_dtypes": {name: as_dtype(dtype) for name, dtype in options.get("input_dtypes", {}).items()},
            "output_dtype": None if written is None else as_dtype(written),
            "regions": options.get("regions", options.get("tensor_keys", False)),
        }

        def register(function: K) -> K:
            entry = Registration(function, self._owner(function), is_guest=in_plugin, **settings)
            self._having(lambda tables: op in tables.ops and backend in tables.backends and not override)
            self._change(lambda tables: tables.add_kernel(op, backend, keys, entry, override))
            return function

        return register

    def register_driver(self, family: type[OpSpec], *, backend: str, specialize: Callable[[Call], Kernel]) -> None:
        """Serve every op, present or future, whose spec derives from `family`, in each of its `kernel_dtypes`."""
        if not (isinstance(family, type) and issubclass(family, OpSpec)):
            raise PluginError(f"register_driver expects a subclass of OpSpec, got {brief(family)}")
        abilities: dict[str, Any] = dict.fromkeys(("specialize", "regions", "tensor_keys", "checks_domain"), True)
        driver = Registration(specialize, self._owner(specialize), is_driver=True, **abilities)
        driver.check_specializer()
        self._having(lambda tables: backend in tables.backends)
        self._change(lambda tables: tables.add_driver(family, backend, driver))

    def spec(self, op: str) -> type[OpSpec]:
        ops = self._having(lambda tables: op in tables.ops).ops
        if op not in ops:
            raise self._not_found(f"unknown op {brief(op)}; {suggest(op, ops)}")
        return ops[op]

    def backend(self, name: str) -> Backend:
        backends = self._having(lambda tables: name in tables.backends).backends
        if name not in backends:
            raise self._not_found(f"unknown backend {brief(name)}; {suggest(name, backends)}")
        return backends[name]

    def backends_for(self, device_type: str) -> list[Backend]:
        """Those loaded so far, the default first."""
        tables = self._having(lambda tables: tables.on_device(device_type))
        if backends := tables.on_device(device_type):
            return backends
        known = {backend.device_type for backend in tables.backends.values()}
        raise self._not_found(f"no backend runs on {device_type!r}; {suggest(device_type, known)}")

    def default_driver(self, spec: type[OpSpec], device_type: str) -> Registration | None:
        default = self.backends_for(device_type)[0].name
        drivers = self._current().drivers
        return next((drivers[family, default] for family in spec.__mro__ if (family, default) in drivers), None)

    def select(self, op: str, dtype: DType, device: Device, required: str | None, preferred: str | None) -> Selection:
        """The kernel for a call. Only the default backend is used unasked, unless it lacks the op altogether."""
        if required is not None and (home := self.backend(required).device_type) != device.type:
            raise KernelNotFound(f"backend {required!r} runs on {home}, but the call is on {device}; move it there")
        first_choice = required or preferred or self.backends_for(device.type)[0].name
        tables = self._having(lambda tables: (op, first_choice, dtype) in tables.kernels)
        candidates = tables.candidates(op, device.type, required, preferred)
        for backend, reason in candidates:
            if entry := tables.kernels.get((op, backend.name, dtype)):
                require_available(backend)
                return Selection(backend, entry, reason)
        existing = "; ".join(f"{name}: {', '.join(map(str, dtypes))}" for name, dtypes in self.table(op).items())
        raise self._not_found(
            f"no kernel for ({op}, {candidates[0][0].name}, {dtype}). Registered: {existing or 'none'}"
        )

    def table(self, op: str) -> dict[str, list[DType]]:
        """The dtypes that each backend serves for an op."""
        table: dict[str, list[DType]] = {}
        for name, backend, dtype in self.kernels:
            if name == op:
                table.setdefault(backend, []).append(dtype)
        return table

    def whole(self) -> Tables:
        self.load_installed()
        return self._current()

    @contextlib.contextmanager
    def loading(self, plugin: str) -> Iterator[None]:
        """Credit this thread's registrations to a plugin, and publish them together unless it fails.

        No lock is held meanwhile, as the plugin's imports may wait for a thread that is itself registering.
        """
        outer, draft = self._loading.draft, _Draft(plugin, self.published)
        self._loading.draft = draft
        try:
            yield
            with _lock:
                self.published = draft.on(self.published)
        finally:
            self._loading.draft, self.plans = outer, {}

    def _current(self) -> Tables:
        draft = self._loading.draft
        return self.published if draft is None else draft.on(self.published)

    def _having(self, suffices: Callable[[Tables], object]) -> Tables:
        tables = self._current()
        return tables if suffices(tables) else self.whole()

    def _change(self, change: Change) -> None:
        if (draft := self._loading.draft) is not None:
            draft.tables = draft.on(self.published).after([change])
            draft.changes.append(change)
        else:
            with _lock:
                self.published = self.published.after([change])
                self.plans = {}

    def _owner(self, registered: object) -> str:
        draft = self._loading.draft
        return f"plugin {draft.plugin!r}" if draft else getattr(registered, "__module__", None) or "the application"

    def _not_found(self, problem: str) -> KernelNotFound:
        return KernelNotFound(problem + "".join(f" ({plugin.failure})" for plugin in self.plugins if plugin.failure))


def why_unavailable(backend: Backend) -> str | None:
    try:
        return backend.why_unavailable()
    except Exception as error:
        return f"its why_unavailable raised {type(error).__name__}: {error}"


def require_available(backend: Backend) -> None:
    if reason := why_unavailable(backend):
        raise KernelNotFound(f"backend {backend.name!r} is unavailable: {reason}")


registry = Registry()
