"""The commands about the registry and its plugins."""

from collections.abc import Callable

from opreg.cli.conformance import verify, warmup
from opreg.cli.doctor import doctor
from opreg.cli.listing import list_ops

COMMANDS: dict[str, Callable[..., None]] = {"list": list_ops, "doctor": doctor, "verify": verify, "warmup": warmup}
