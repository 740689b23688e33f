"""Operations that only the GPU's drivers use."""

from opreg.plugins.shared.binding import Native

THREADS_PER_BLOCK = 256
WARP = 32

thread_index = Native("thread_index")
"""() -> this thread's int32 index in its block."""
block_index = Native("block_index")
block_count = Native("block_count")
ballot = Native("ballot")
"""(condition) -> an int32 with a bit for each lane of the warp in which it holds. Every lane must call it."""
from_first_lane = Native("from_first_lane")
"""(int64) -> lane 0's value. The compiler then knows that the lanes agree, and keeps one copy for the warp."""
count_bits = Native("count_bits")
lower_lanes = Native("lower_lanes")
"""() -> the bits of the lanes before this one."""
high_product = Native("high_product")
"""(a, b) -> the top half of the unsigned 128-bit product."""
atomic_minimum = Native("atomic_minimum")
"""(address, int64)."""
STORE_GROUP = {size: Native(f"store_group{8 * size}") for size in (2, 4, 8)}
"""(address, a, b, c, d): one aligned store of four elements, or of the first two if they are 8 bytes each."""
