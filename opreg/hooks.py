"""What a plugin is: a module in the entry-point group `opreg` with either or both of these hooks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from opreg.tensor import Device

if TYPE_CHECKING:
    from opreg.registry import Registry

F = TypeVar("F", bound=Callable[..., Any])
PLUGIN_API_VERSION = 1
"""A plugin names the version that it was written for in `opreg_api_version`, and is refused under any other."""


class Plugin(NamedTuple):
    """An installed plugin that opreg has tried to load."""

    name: str
    source: str
    """Its distribution and version."""
    package: str
    failure: str | None = None


@dataclass(frozen=True)
class Backend:
    """A family of kernels for one type of device."""

    name: str
    device_type: str
    why_unavailable: Callable[[], str | None] = lambda: None
    """What stops it from running here and how to mend that, or None."""
    synchronize: Callable[[Device, int], None] = lambda device, stream: None
    """Waits for the work queued on a stream."""
    current_device: Callable[[], int] = lambda: 0
    """The device that `device="cuda"`, with no index, means."""
    device_count: Callable[[], int] = lambda: 1
    is_capturing: Callable[[int], bool] = lambda stream: False
    """Whether work on this stream is being recorded in a graph."""
    describe: Callable[[], str] = lambda: ""
    """Its devices, for `opreg doctor`."""
    same_draws: bool = True
    """Its random kernels give the CPU's numbers for a key. Otherwise they only follow the same laws."""

    def beside(self, first: "Backend") -> "Backend":
        """This backend, knowing its devices as their first backend does wherever it says nothing itself."""
        names = ("why_unavailable", "synchronize", "current_device", "device_count", "is_capturing")
        return replace(self, **{n: getattr(first, n) for n in names if getattr(self, n) is getattr(Backend, n)})


def hookimpl(function: F) -> F:
    """Mark a function as a plugin's hook."""
    import pluggy

    return pluggy.HookimplMarker("opreg")(function)


def opreg_backends() -> Iterable[Backend]:
    """Return the backends that this plugin adds."""
    return ()


def opreg_register(registry: "Registry") -> None:
    """Register this plugin's ops and kernels."""
