"""The GPU's part of the segment driver."""

from opreg.plugins.cuda.segments.scatter import scattering
from opreg.plugins.cuda.segments.strips import tiling

__all__ = ["scattering", "tiling"]
