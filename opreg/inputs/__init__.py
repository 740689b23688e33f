"""Arrays in files. Opening one reads its header, and gives a handle that can be pickled and read in parts."""

from opreg.inputs.handles import DenseInput, HostArray, SparseInput, blocks
from opreg.inputs.opening import open_input

__all__ = ["DenseInput", "HostArray", "SparseInput", "blocks", "open_input"]
