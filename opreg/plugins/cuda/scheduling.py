"""Which driver a sampler's call gets on the GPU, and how its work is divided. None of it changes the result."""

from collections.abc import Callable
from typing import NamedTuple

from opreg.laws import Direct, Hopeful, Regime
from opreg.plugins.cuda.elements import WARPS_PER_BLOCK, element_driver
from opreg.plugins.cuda.groups import group_bits, group_driver
from opreg.plugins.cuda.indexing import axis_slots
from opreg.plugins.cuda.natives import THREADS_PER_BLOCK, WARP
from opreg.plugins.shared.division import Arguments, inverse
from opreg.plugins.shared.program import Program
from opreg.plugins.shared.sampling import in_long_runs
from opreg.plugins.shared.walk import FIRST_PARAMETER, OUT, POSITION, Mode, Walk
from opreg.samplers import Sampler

# Enough blocks to even out the multiprocessors' finishing times, and few enough to spread each thread's set-up.
GROUP_BLOCKS_PER_MULTIPROCESSOR, MOST_WAVES, GROUPS_PER_THREAD = 12, 4, 32
WARPS_PER_MULTIPROCESSOR = 192
LONGEST_STRETCH = 4096


class Variant(NamedTuple):
    """What is compiled into a kernel, besides its program."""

    grouped: bool
    packed: bool
    """Neighbours that share a Philox block are handled as one."""
    ragged: bool
    rank: int
    slots: int

    def driver(self, program: Program) -> Callable[[Arguments], None]:
        if self.grouped:
            return group_driver(program, self.rank, self.packed, self.ragged)
        return element_driver(program, self.rank, self.packed)


class Schedule(NamedTuple):
    variant: Variant
    blocks: int
    fixed_slots: list[int]


def schedule(spec: Sampler, walk: Walk, multiprocessors: int, out_aligned: bool) -> Schedule:
    """`out_aligned`: the result starts at a multiple of 16 bytes."""
    law = spec.law()
    grouped, groups = False, 1
    if isinstance(law, Hopeful) or (isinstance(law, Direct) and in_long_runs(walk)):
        grouped, width = True, 1 << group_bits(spec.result_dtype)
        packed = out_aligned and _packs(walk, width)
        # An unaligned run reaches into one more group.
        groups = -(-(walk.run + (0 if packed else width - 1)) // width)
        work = groups * (walk.count // walk.run)
        blocks, wave = -(-work // THREADS_PER_BLOCK), multiprocessors * GROUP_BLOCKS_PER_MULTIPROCESSOR
        blocks = min(blocks, wave * min(-(-blocks // (wave * GROUPS_PER_THREAD)), MOST_WAVES))
    else:
        packed = not isinstance(law, Direct) and _gains_from_pairs(law, walk) and _pairs_up(walk)
        step = WARP * (2 if packed else 1)
        work = min(-(-walk.count // (multiprocessors * WARPS_PER_MULTIPROCESSOR * step)) * step, LONGEST_STRETCH)
        blocks = -(-walk.count // (work * WARPS_PER_BLOCK))
    strided = any(access.mode is Mode.STRIDED for access in walk.access)
    fixed = [*walk.fixed_slots, 0, 0, work, groups, *inverse(groups), *(axis_slots(walk) if strided else ())]
    ragged = grouped and packed and strided and walk.shape[-1] % width != 0
    variant = Variant(grouped, packed, ragged, len(walk.shape) if strided else 0, POSITION + len(fixed))
    return Schedule(variant, blocks, fixed)


def _gains_from_pairs(regimes: tuple[Regime, ...], walk: Walk) -> bool:
    """Where neighbours can need different algorithms, waiting for both costs more than their shared block saves."""
    all_numbers = all(access.mode is Mode.NUMBER for access in walk.access[FIRST_PARAMETER:OUT])
    return regimes[0].halves is not None and (all_numbers or len({regime.attempt for regime in regimes}) == 1)


def _pairs_up(walk: Walk) -> bool:
    """Whether each even index of the result has an even position, and the next position after it."""
    outer = [step for step in walk.strides[POSITION] if step >= walk.run]
    return walk.first_position % 2 == 0 and (walk.run == walk.count or not any(n % 2 for n in (walk.run, *outer)))


def _packs(walk: Walk, width: int) -> bool:
    size = walk.access[OUT].dtype.itemsize
    *outer_out, inner_out = walk.strides[OUT]
    if inner_out != size or walk.first_position % width:
        return False
    if walk.access[OUT].mode is walk.access[POSITION].mode is Mode.DENSE:
        return True
    return not any(n % width for n in (walk.shape[-1], *walk.strides[POSITION][:-1], *(s // size for s in outer_out)))
