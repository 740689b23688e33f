"""Memory access in kernels, by element size. An address is an int64, and the index counts elements."""

from opreg.plugins.shared.binding import Native

LOAD = {size: Native(f"load{8 * size}") for size in (1, 2, 4, 8)}
"""`load(address, index)` gives a signed integer of that size."""
STORE = {size: Native(f"store{8 * size}") for size in (1, 2, 4, 8)}
"""`store(address, index, bits)` keeps the low bits."""
