"""Where a call runs, and in which framework its result is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opreg.arguments import Argument
from opreg.errors import SpecError
from opreg.frameworks.base import Framework
from opreg.tensor import CPU, Device


@dataclass(frozen=True)
class Placement:
    device: Device
    framework: Framework | None
    """None where nothing in the call chooses one."""
    example: Any = None
    """The argument that chose it."""


def place(
    tensors: Sequence[Argument],
    keys: Sequence[Argument],
    like: Argument | None,
    requested: tuple[Device, Framework | None] | None,
) -> Placement:
    """`tensors` are `out`, if given, then the inputs. The first decides; failing that, `like`, `device` or the Key."""
    tensors, keys = [a for a in tensors if not a.literal], [a for a in keys if not a.literal]
    if like is not None and like.literal:
        raise SpecError("like: expected a tensor, whose framework and device the result will have")
    claims = [(argument.name, argument.layout.device) for argument in (*tensors, *keys)]
    if requested is not None:
        claims.append(("device=", requested[0]))
    elif like is not None:
        claims.append(("like", like.layout.device))
    for name, device in claims[1:]:
        if device != claims[0][1]:
            raise SpecError(f"{claims[0][0]} is on {claims[0][1]} but {name} is on {device}; move them to one device")
    device = claims[0][1] if claims else CPU
    chooser = tensors[0] if tensors else like
    if chooser is None and requested is not None and requested[1] is not None:
        return Placement(device, requested[1])
    if chooser is None and not keys:
        return Placement(device, None)
    chooser = chooser or keys[0]
    if chooser.framework is not None and chooser.framework.host_only and device != CPU:
        raise SpecError(f"like is a {chooser.framework.name} array, which cannot be on {device}; leave like= out")
    return Placement(device, chooser.framework, chooser.example)
