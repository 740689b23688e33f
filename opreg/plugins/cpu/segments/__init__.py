"""The CPU's part of the segment driver."""

from opreg.plugins.cpu.segments.runs import tiling
from opreg.plugins.cpu.segments.scatter import scattering

SMALLEST_SCATTERED = 0

__all__ = ["SMALLEST_SCATTERED", "scattering", "tiling"]
