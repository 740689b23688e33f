"""Operations that only the GPU's drivers use."""

from opreg.plugins.shared.binding import Native

THREADS_PER_BLOCK = 256
WARP = 32

thread_index = Native("thread_index")
"""() -> this thread's int32 index in its block."""
block_index = Native("block_index")
block_count = Native("block_count")
block_threads = Native("block_threads")
ballot = Native("ballot")
"""(condition) -> an int32 with a bit for each lane of the warp in which it holds. Every lane must call it."""
from_first_lane = Native("from_first_lane")
"""(int64) -> lane 0's value. The compiler then knows that the lanes agree, and keeps one copy for the warp."""
count_bits = Native("count_bits")
lower_lanes = Native("lower_lanes")
"""() -> the bits of the lanes before this one."""
atomic_minimum = Native("atomic_minimum")
"""(address, int64)."""
atomic_add = Native("atomic_add")
"""(address, int64)."""
STORE_GROUP = {size: Native(f"store_group{8 * size}") for size in (2, 4, 8)}
"""(address, a, b, c, d): one aligned store of four elements, or of the first two if they are 8 bytes each."""
LOAD_GROUP = {size: Native(f"load_group{8 * size}") for size in (2, 4, 8)}
"""(address) -> four elements from one aligned load, or two 8-byte ones, twice."""
LOAD_IF = {size: Native(f"load_if{8 * size}") for size in (1, 2, 4, 8)}
"""(condition, address) -> the element there, or 0 with no access and no branch."""
shared_memory = Native("shared_memory")
"""() -> the address of the block's shared memory, for PEEK and POKE. A kernel calls it once."""
sync_block = Native("sync_block")
sync_lanes = Native("sync_lanes")
"""(int32 mask of lanes)."""
from_partner = Native("from_partner")
"""(mask, value, distance) -> the value of the lane whose index differs in the distance's bit."""
from_earlier = Native("from_earlier")
"""(mask, value, distance) -> the value of the lane that far before."""
from_lane = Native("from_lane")
"""(mask, value, lane)."""
count_up = Native("count_up")
"""(address in any memory) -> the int32 there, before 1 is added atomically."""
fence = Native("fence")
"""Orders this thread's reads and writes as the whole device sees them."""
load_fresh = Native("load_fresh")
"""(address) -> an int32 that another block writes."""
no_unrolling = Native("no_unrolling")
"""Tells the assembler to leave alone the loop whose body starts with it."""
opaque = Native("opaque")
"""(int64) -> the same. The compiler cannot see through it, and so does not hoist what uses it."""
prefetch = Native("prefetch")
"""(address): start to bring its line into the second-level cache."""
