"""The GPU's part of the segment driver."""

from opreg.plugins.cuda.segments.scatter import scattering
from opreg.plugins.cuda.segments.strips import tiling

FEWEST_GROUPED = 2

__all__ = ["FEWEST_GROUPED", "scattering", "tiling"]
