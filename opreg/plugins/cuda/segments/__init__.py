"""The GPU's part of the segment driver."""

from opreg.plugins.cuda.segments.scatter import scattering
from opreg.plugins.cuda.segments.strips import tiling

SMALLEST_SCATTERED = 32
"""To write less than a sector, the GPU must read it first."""

__all__ = ["SMALLEST_SCATTERED", "scattering", "tiling"]
