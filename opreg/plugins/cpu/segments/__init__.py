"""The CPU's part of the segment driver."""

from opreg.plugins.cpu.segments.runs import tiling
from opreg.plugins.cpu.segments.scatter import scattering

FEWEST_GROUPED = 8
"""Fewer heads would leave most of a vector empty, and are taken one at a time."""

__all__ = ["FEWEST_GROUPED", "scattering", "tiling"]
