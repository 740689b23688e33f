"""The CPU's part of the segment driver."""

from opreg.plugins.cpu.segments.runs import tiling
from opreg.plugins.cpu.segments.scatter import scattering

__all__ = ["scattering", "tiling"]
