"""The table from (op, backend, dtype) to a kernel."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from opreg.context import Call, Kernel
from opreg.dtypes import DType, as_dtype
from opreg.errors import KernelNotFound, PluginError
from opreg.hooks import Backend
from opreg.locks import fork_safe_lock
from opreg.spec import OpSpec
from opreg.tensor import Device
from opreg.wording import brief, suggest

S = TypeVar("S", bound=type[OpSpec])
K = TypeVar("K", bound=Callable[..., Any])
lock = fork_safe_lock()


@dataclass(frozen=True)
class Registration:
    specialize: Callable[[Call], Kernel]
    """Gives the kernel for a plan."""
    tensor_keys: bool
    owner: str


class Registry:
    """Ops, backends and kernels. Plugins get it in their `opreg_register` hook."""

    def __init__(self) -> None:
        self.ops: dict[str, type[OpSpec]] = {}
        self.backends: dict[str, Backend] = {}
        self.kernels: dict[tuple[str, str, DType], Registration] = {}
        self.failures: dict[str, str] = {}
        """Why each plugin that failed to load did so."""
        self.plans: dict[Any, Any] = {}
        """The dispatcher's cache. Any registration empties it."""
        self._drivers: dict[tuple[type[OpSpec], str], Registration] = {}
        self._plugin: str | None = None

    def register_op(self, spec: S) -> S:
        """Add an op. Works as a class decorator."""
        if not (isinstance(spec, type) and issubclass(spec, OpSpec) and isinstance(getattr(spec, "name", None), str)):
            raise PluginError(f"register_op expects a subclass of OpSpec that sets `name`, got {brief(spec)}")
        with self._transaction():
            if spec.name in self.ops:
                raise PluginError(f"op {spec.name!r} is already registered by {self.ops[spec.name].__module__}")
            spec.check_beside(self.ops.values())
            self.ops[spec.name] = spec
            for (family, backend), driver in self._drivers.items():
                self._apply_driver(spec, family, backend, driver)
        return spec

    def register_backend(self, backend: Backend) -> None:
        """Add a backend. The first for a device type is that type's default."""
        if not isinstance(backend, Backend):
            raise PluginError(f"expected an opreg.Backend, got {brief(backend)}")
        with self._transaction():
            if backend.name in self.backends:
                raise PluginError(f"backend {backend.name!r} is already registered")
            self.backends[backend.name] = backend

    def register_kernel(
        self,
        op: str,
        *,
        backend: str,
        dtypes: Iterable[object],
        override: bool = False,
        specialize: bool = False,
        tensor_keys: bool = False,
    ) -> Callable[[K], K]:
        """As `opreg.register_kernel`."""
        keys = [(op, backend, as_dtype(dtype)) for dtype in ([dtypes] if isinstance(dtypes, str) else dtypes)]

        def register(function: K) -> K:
            entry = Registration(function if specialize else lambda call: function, tensor_keys, self._owner(function))
            with self._transaction():
                self._require("op", op, self.ops)
                self._require("backend", backend, self.backends)
                if override and self._plugin:
                    raise PluginError("a plugin may not pass override=True; register the kernel on its own backend")
                for key in keys:
                    self._add(key, entry, override)
            return function

        return register

    def register_driver(self, family: type[OpSpec], *, backend: str, specialize: Callable[[Call], Kernel]) -> None:
        """Serve every op, present or future, whose spec derives from `family`, in each of its `kernel_dtypes`."""
        driver = Registration(specialize, True, self._owner(specialize))
        with self._transaction():
            self._require("backend", backend, self.backends)
            self._drivers[family, backend] = driver
            for spec in self.ops.values():
                self._apply_driver(spec, family, backend, driver)

    def spec(self, op: str) -> type[OpSpec]:
        if op not in self.ops:
            raise KernelNotFound(f"unknown op {brief(op)}; {suggest(op, self.ops)}{self._failure_note()}")
        return self.ops[op]

    def backends_for(self, device_type: str) -> list[Backend]:
        """The default first."""
        backends = [backend for backend in self.backends.values() if backend.device_type == device_type]
        if not backends:
            known = {backend.device_type for backend in self.backends.values()}
            raise KernelNotFound(
                f"no backend runs on {device_type!r}; {suggest(device_type, known)}{self._failure_note()}"
            )
        return backends

    def backend(self, name: str) -> Backend:
        if name not in self.backends:
            raise KernelNotFound(f"unknown backend {brief(name)}; {suggest(name, self.backends)}{self._failure_note()}")
        return self.backends[name]

    def select(
        self, op: str, dtype: DType, device: Device, required: str | None, preferred: str | None
    ) -> tuple[Backend, Registration]:
        """The kernel for a call. Only the default backend is used unasked, unless it lacks the op altogether."""
        backends = self.backends_for(device.type)
        if required is not None:
            if self.backend(required) not in backends:
                home = self.backend(required).device_type
                raise KernelNotFound(f"backend {required!r} runs on {home}, but the call is on {device}; move it there")
            candidates = [self.backend(required)]
        else:
            has_op = backends[0].name in self.table(op)
            candidates = [b for b in backends if b.name == preferred] + (backends[:1] if has_op else backends)
        for backend in candidates:
            if entry := self.kernels.get((op, backend.name, dtype)):
                require_available(backend)
                return backend, entry
        existing = "; ".join(f"{name}: {', '.join(map(str, dtypes))}" for name, dtypes in self.table(op).items())
        raise KernelNotFound(f"no kernel for ({op}, {candidates[0].name}, {dtype}). Registered: {existing or 'none'}")

    def table(self, op: str) -> dict[str, list[DType]]:
        """The dtypes that each backend serves for an op."""
        table: dict[str, list[DType]] = {}
        for name, backend, dtype in list(self.kernels):
            if name == op:
                table.setdefault(backend, []).append(dtype)
        return table

    @contextlib.contextmanager
    def loading(self, plugin: str) -> Iterator[None]:
        """Credit registrations to a plugin, and keep none of them if it fails."""
        with self._transaction():
            self._plugin = plugin
            try:
                yield
            finally:
                self._plugin = None

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        with lock:
            before = self.ops.copy(), self.backends.copy(), self.kernels.copy(), self._drivers.copy()
            try:
                yield
            except BaseException:
                self.ops, self.backends, self.kernels, self._drivers = before
                raise
            finally:
                self.plans = {}

    def _apply_driver(self, spec: type[OpSpec], family: type[OpSpec], backend: str, driver: Registration) -> None:
        if issubclass(spec, family):
            for dtype in spec.kernel_dtypes:
                self._add((spec.name, backend, dtype), driver, override=False)

    def _add(self, key: tuple[str, str, DType], entry: Registration, override: bool) -> None:
        if key in self.kernels and not override:
            raise PluginError(
                f"({key[0]}, {key[1]}, {key[2]}) already has a kernel from {self.kernels[key].owner}; "
                "use another backend, or override=True in the application's own code"
            )
        self.kernels[key] = entry

    def _owner(self, function: Callable[..., Any]) -> str:
        return f"plugin {self._plugin!r}" if self._plugin else getattr(function, "__module__", "the application")

    def _failure_note(self) -> str:
        return "".join(f" ({reason})" for reason in self.failures.values())

    @staticmethod
    def _require(what: str, name: str, known: Iterable[str]) -> None:
        if name not in known:
            raise PluginError(f"cannot register a kernel for the unknown {what} {brief(name)}; {suggest(name, known)}")


def require_available(backend: Backend) -> None:
    if reason := backend.why_unavailable():
        raise KernelNotFound(f"backend {backend.name!r} is unavailable: {reason}")


registry = Registry()
