"""How a job is spread over a device. None of it changes the result."""

from typing import NamedTuple

from opreg.plugins.cuda.grids import LARGEST_BLOCK, Grid, Limits, power_above, power_below
from opreg.plugins.cuda.natives import THREADS_PER_BLOCK, WARP
from opreg.plugins.cuda.team import BARRIER_BYTES, Reach
from opreg.plugins.shared.rows.machine import Job
from opreg.plugins.shared.rows.walk import FAR_BYTES, NEAR_BYTES, SPACE_BYTES, TEAM_SIZE

# At 64 registers a thread, which is what a largest block is allowed.
WARPS_PER_MULTIPROCESSOR = LARGEST_BLOCK // WARP
MOST_BLOCKS = 1 << 30
# In units of weighing one class. With less, a second block saves less than it takes to clear the barrier.
WORK_FOR_BLOCKS, WORK_PER_CREW = 200_000, 1000


class Staffing(NamedTuple):
    lanes: int
    reach: Reach
    grid: Grid
    slots: dict[int, int]
    allocated: int
    """Bytes of device memory."""
    cleared: int = 0
    """Of those, the first bytes that must be 0 at the start."""

    @property
    def teams(self) -> int:
        return self.grid.blocks * self.grid.threads // (self.lanes << self.slots.get(TEAM_SIZE, 0))


def _crews_for(job: Job, limits: Limits) -> int:
    """Enough to fill the device, to finish a long item soon after the others, and to afford the shared memory."""
    useful, shared_per_warp = power_above(-(-job.breadth // WARP)), limits.shared_bytes // WARPS_PER_MULTIPROCESSOR
    warps = limits.multiprocessors * WARPS_PER_MULTIPROCESSOR
    # A workspace is visited at random, so no more teams run at once than the cache has room for.
    at_once = min(job.walk.items, max(limits.cache_bytes // max(job.workspace, 1), 1))
    to_fill = power_below(warps // at_once)
    to_afford = power_above(-(-(job.workspace + job.bulk) // shared_per_warp))
    worthwhile = power_below(job.work // WORK_PER_CREW) if job.work >= WORK_FOR_BLOCKS else WARPS_PER_MULTIPROCESSOR
    return min(max(to_fill, min(max(useful // 8, to_afford), 8)), useful, worthwhile)


def _place(space: int, bulk: int, shared: int) -> dict[int, int]:
    near = next((size for size in (space + bulk, space) if size <= shared), 0)
    return {SPACE_BYTES: space, NEAR_BYTES: near, FAR_BYTES: space + bulk - near}


def staff(job: Job, limits: Limits) -> Staffing:
    crews = 1 if job.one_crew else job.crews or _crews_for(job, limits)
    if crews == 1:
        return _staff_crews(job, limits)
    threads, alone = min(crews * WARP, LARGEST_BLOCK), crews <= WARPS_PER_MULTIPROCESSOR
    shared = crews * limits.shared_bytes // WARPS_PER_MULTIPROCESSOR if alone else 0
    shared = limits.shared_bytes if job.crews else shared
    slots = _place(16 * -(-(job.workspace + 8 * crews) // 16), job.bulk, shared) | {TEAM_SIZE: crews.bit_length() - 1}
    if not slots[FAR_BYTES]:
        return Staffing(WARP, Reach.BLOCK, Grid(min(job.walk.items, MOST_BLOCKS), threads, slots[NEAR_BYTES]), slots, 0)
    teams = min(job.walk.items, limits.multiprocessors * WARPS_PER_MULTIPROCESSOR // crews)
    grid, barriers = Grid(teams * crews * WARP // threads, threads, slots[NEAR_BYTES], not alone), teams * BARRIER_BYTES
    return Staffing(WARP, Reach.DEVICE, grid, slots, barriers + teams * slots[FAR_BYTES], 0 if alone else barriers)


def _staff_crews(job: Job, limits: Limits) -> Staffing:
    lanes = min(power_above(job.breadth), WARP)
    crews, words = THREADS_PER_BLOCK // lanes, -(-job.workspace // 8)
    # An odd number of words in all, so that neighbouring crews use different banks.
    words += words > 0 and (words + job.bulk // 8) % 2 == 0
    slots = _place(8 * words, job.bulk, limits.shared_bytes // 2 // crews)
    most = limits.multiprocessors * (LARGEST_BLOCK // THREADS_PER_BLOCK) if slots[FAR_BYTES] else MOST_BLOCKS
    grid = Grid(min(-(-job.walk.items // crews), most), THREADS_PER_BLOCK, crews * slots[NEAR_BYTES])
    return Staffing(lanes, Reach.CREW, grid, slots, min(grid.blocks * crews, job.walk.items) * slots[FAR_BYTES])
