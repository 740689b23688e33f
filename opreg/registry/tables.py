"""The registry's contents at one moment. Once published they never change, so a reader needs no lock."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from opreg.dtypes import DType
from opreg.errors import PluginError
from opreg.hooks import Backend
from opreg.registry.entries import Registration
from opreg.spec import OpSpec
from opreg.wording import brief, suggest

Change = Callable[["Tables"], None]


class Selection(NamedTuple):
    backend: Backend
    entry: Registration
    reason: str


@dataclass(frozen=True)
class Tables:
    ops: dict[str, type[OpSpec]] = field(default_factory=dict)
    backends: dict[str, Backend] = field(default_factory=dict)
    kernels: dict[tuple[str, str, DType], Registration] = field(default_factory=dict)
    drivers: dict[tuple[type[OpSpec], str], Registration] = field(default_factory=dict)
    owners: dict[tuple[str, str], str] = field(default_factory=dict)
    """Who registered each ("op", name) and ("backend", name)."""

    def after(self, changes: Iterable[Change]) -> "Tables":
        changed = Tables(*(table.copy() for table in vars(self).values()))
        for change in changes:
            change(changed)
        return changed

    def add_op(self, spec: type[OpSpec], owner: str) -> None:
        self._claim("op", spec.name, owner)
        spec.check_beside(self.ops.values())
        self.ops[spec.name] = spec
        for (family, backend), driver in self.drivers.items():
            self._apply_driver(spec, family, backend, driver)

    def add_backend(self, backend: Backend, owner: str) -> None:
        self._claim("backend", backend.name, owner)
        earlier = self.on_device(backend.device_type)
        self.backends[backend.name] = backend.beside(earlier[0]) if earlier else backend

    def add_kernel(self, op: str, backend: str, dtypes: list[DType], entry: Registration, override: bool) -> None:
        _require("op", op, self.ops)
        _require("backend", backend, self.backends)
        entry.check_against(self.ops[op])
        entry = replace(entry, is_guest=entry.is_guest and entry.owner != self.owners["op", op])
        for dtype in dtypes:
            self._add((op, backend, dtype), entry, override)

    def add_driver(self, family: type[OpSpec], backend: str, driver: Registration) -> None:
        _require("backend", backend, self.backends)
        if other := self.drivers.get((family, backend)):
            raise PluginError(f"backend {backend!r} already has a driver for {family.__name__}, from {other.owner}")
        self.drivers[family, backend] = driver
        for spec in self.ops.values():
            self._apply_driver(spec, family, backend, driver)

    def on_device(self, device_type: str) -> list[Backend]:
        """The default first."""
        return [backend for backend in self.backends.values() if backend.device_type == device_type]

    def candidates(
        self, op: str, device_type: str, required: str | None, preferred: str | None
    ) -> list[tuple[Backend, str]]:
        """The backends that may serve a call, in order, each with the reason."""
        if required is not None:
            return [(self.backends[required], "backend= asks for it")]
        backends = self.on_device(device_type)
        asked = [(backend, "use_backend prefers it") for backend in backends if backend.name == preferred]
        aside = f", and the preferred {preferred!r} has no such kernel" if preferred else ""
        entries = [(name, entry) for (other, name, _), entry in self.kernels.items() if other == op]
        # A guest never displaces a kernel that came with the op, so installing a plugin changes no call.
        hosts, guests = ({name for name, entry in entries if entry.is_guest is guest} for guest in (False, True))
        serving = [b for b in backends if b.name in hosts] or [b for b in backends if b.name in guests]
        if not serving or serving[0] is backends[0]:
            return [*asked, (backends[0], f"it is the default for {device_type}{aside}")]
        return asked + [(backend, f"it is the first on {device_type} that had this op{aside}") for backend in serving]

    def _claim(self, what: str, name: str, owner: str) -> None:
        if (what, name) in self.owners:
            raise PluginError(f"{what} {name!r} is already registered by {self.owners[what, name]}; use another name")
        self.owners[what, name] = owner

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


def _require(what: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise PluginError(f"cannot register a kernel for the unknown {what} {brief(name)}; {suggest(name, known)}")
