"""Memory access in kernels, by element size. An address is an int64, and the index counts elements."""

from opreg.plugins.shared.binding import Native

LOAD = {size: Native(f"load{8 * size}") for size in (1, 2, 4, 8)}
"""`load(address, index)` gives a signed integer of that size."""
STORE = {size: Native(f"store{8 * size}") for size in (1, 2, 4, 8)}
"""`store(address, index, bits)` keeps the low bits."""
PEEK = {size: Native(f"peek{8 * size}") for size in (1, 4, 8)}
POKE = {size: Native(f"poke{8 * size}") for size in (1, 4, 8)}
"""As LOAD and STORE, for a workspace, which a GPU may keep in its shared memory."""
NEAR_PEEK = {size: Native(f"near_peek{8 * size}") for size in (4, 8)}
NEAR_POKE = {size: Native(f"near_poke{8 * size}") for size in (4, 8)}
"""The same for a workspace that it must keep there. Its compiler then knows that they touch nothing else."""
MOVE = {size: Native(f"move{8 * size}") for size in (1, 2, 4, 8, 16)}
"""`move(target, index, source, index)` copies one element of that size, from memory that the kernel does not write."""
SET_BITS = Native("set_bits")
"""`set_bits(address, index, bits)` sets them in an int64 that other teams may be changing."""
RAISE = {size: Native(f"raise{8 * size}") for size in (4, 8)}
"""`raise(address, bits)` leaves the larger unsigned integer there, on the same terms."""
