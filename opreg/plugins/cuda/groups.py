"""The GPU's driver for direct and hopeful laws: a thread turns one Philox block into a group of neighbouring values."""

from collections.abc import Callable
from typing import Any

from opreg.arithmetic.philox import Words, philox
from opreg.arithmetic.primitives import i32, i64, select, u32
from opreg.dtypes import DType
from opreg.plugins.cuda.elements import first_marked, mender
from opreg.plugins.cuda.indexing import (
    GROUPS,
    GROUPS_MAGIC,
    GROUPS_SHIFT,
    WORK,
    locator,
    parameter_locator,
    report,
)
from opreg.plugins.cuda.natives import STORE_GROUP, THREADS_PER_BLOCK, block_count, block_index, thread_index
from opreg.plugins.shared.division import Arguments, divide
from opreg.plugins.shared.memory import STORE
from opreg.plugins.shared.program import OPENING_SHIFT, Parameters, Program
from opreg.plugins.shared.walk import CALLS, NO_FAULT, OFFSET, OUT, POSITION, RUN, SEED, TAG, Mode

Group = tuple[Any, Any, Any, Any]
"""A direct law's variates, or a hopeful one's words."""
Try = Callable[[Any, Parameters], tuple[bool, int]]


def _stages(program: Program, rank: int) -> tuple[Callable[[Words], Any], Try, Callable[[Arguments, int, int], int]]:
    """What makes a group, what tries one of its elements, and what deals with those marked as unsettled or invalid."""
    if program.opening is not None:
        return lambda words: words, program.opening, mender(program, rank)
    variates, place = program.variates, program.place
    assert variates is not None
    assert place is not None
    return variates, lambda variate, parameters: (True, place(variate, parameters)), first_marked


def _vector_storer(size: int) -> Callable[[int, int, int, int, int], None]:
    store = STORE[4]

    def as_one_word(address: int, a: int, b: int, c: int, d: int) -> None:
        store(address, 0, (a & 255) | (b & 255) << 8 | (c & 255) << 16 | d << 24)

    return STORE_GROUP.get(size, as_one_word)


def group_bits(dtype: DType) -> int:
    """A thread writes at most 16 bytes: two stores that each fill half of a sector take twice as long."""
    return 1 if dtype.itemsize == 8 else 2


def group_driver(program: Program, rank: int, packed: bool, ragged: bool) -> Callable[[Arguments], None]:
    """`packed`: every group starts an aligned vector of the result. `ragged`: a group can span innermost rows."""
    key_at, parameters_at, valid, invalid = program.key_at, program.parameters_at, program.valid, program.invalid_bits
    variates, try_once, resolve = _stages(program, rank)
    shift, size, hopeful = group_bits(program.dtype), program.dtype.itemsize, program.opening is not None
    width, store, store_group = 1 << shift, STORE[size], _vector_storer(size)
    # Then two threads draw the same block, and each takes half of it.
    halved = hopeful and shift < OPENING_SHIFT
    seeds, calls, out, position_of = (
        locator(program, slot, rank, in_row=True) for slot in (SEED, CALLS, OUT, POSITION)
    )
    sources = parameter_locator(program, rank, in_row=not ragged)
    one_run = program.access[POSITION].mode is Mode.DENSE

    def value(args: Arguments, index: int, steps: int, variate: Any) -> tuple[int, int]:
        """The element's bits, and 1 to mark it."""
        parameters = parameters_at(sources(args, index, steps), 0)
        settled, bits = try_once(variate, parameters)
        is_valid = valid(parameters)
        return bits if is_valid else invalid, select(settled & is_valid, 0, 1)

    def write_one(args: Arguments, run_start: int, within: int, variate: Any) -> int:
        if (within < 0) | (within >= args[RUN]):
            return 0
        bits, mark = value(args, run_start + within, 0, variate)
        store(out(args, run_start + within, 0), 0, bits)
        return mark

    def write_each(args: Arguments, run_start: int, within: int, group: Group) -> int:
        marks = write_one(args, run_start, within, group[0]) | write_one(args, run_start, within + 1, group[1]) << 1
        if width == 4:
            marks |= write_one(args, run_start, within + 2, group[2]) << 2
            marks |= write_one(args, run_start, within + 3, group[3]) << 3
        return i32(marks)

    def write_vector(args: Arguments, index: int, group: Group) -> int:
        a, mark_a = value(args, index, 0, group[0])
        b, mark_b = value(args, index, 1, group[1])
        c, mark_c = value(args, index, 2, group[2]) if width == 4 else (a, mark_a)
        d, mark_d = value(args, index, 3, group[3]) if width == 4 else (b, mark_b)
        if not (halved and mark_a & mark_b):
            store_group(out(args, index, 0), a, b, c, d)
        return i32((mark_a | mark_b << 1 | mark_c << 2 | mark_d << 3) & ((1 << width) - 1))

    def fault_among(args: Arguments, first: int, marks: int) -> int:
        return resolve(args, first, i64(marks)) if marks != 0 else NO_FAULT

    def draw(args: Arguments, item: int, no_carry: bool) -> tuple[int, int, Any, Any, Any, Any]:
        """Where this group's run starts, where in the run the group does, and its variates."""
        run = 0 if one_run else divide(item, args[GROUPS_MAGIC], args[GROUPS_SHIFT])
        run_start, group = run * args[RUN], item - run * args[GROUPS]
        position = position_of(args, run_start, 0)
        seed, block = key_at(seeds(args, run_start, 0), calls(args, run_start, 0), 0, args[OFFSET])
        first = args[TAG] + (position >> shift)
        # With the high word fixed, part of Philox's second round is the same for every group.
        subsequence = (first & -(2**32)) | i64(u32(first + group)) if no_carry else first + group
        half = (position >> shift) + group
        a, b, c, d = variates(philox(seed, block, args[TAG] + (half >> 1) if halved else subsequence))
        if halved and half & 1:
            a, b = c, d
        return run_start, group * width - (0 if packed else position & (width - 1)), a, b, c, d

    def kernel(args: Arguments) -> None:
        item, fault = i64(block_index()) * THREADS_PER_BLOCK + thread_index(), NO_FAULT
        threads = i64(block_count()) * THREADS_PER_BLOCK
        if packed:
            # Two groups at a time share the loop's upkeep and its constants. The next loop takes the rest.
            before_carry = 2**32 - i64(u32(args[POSITION] >> shift))
            last_pair = (min(args[RUN] >> shift, before_carry) if one_run else args[WORK]) - threads
            while item < last_pair:
                run_start, within, a, b, c, d = draw(args, item, one_run)
                next_start, next_within, e, f, g, h = draw(args, item + threads, one_run)
                index, next_index = run_start + within, next_start + next_within
                marks, next_marks = (
                    write_vector(args, index, (a, b, c, d)),
                    write_vector(args, next_index, (e, f, g, h)),
                )
                if marks | next_marks:
                    fault = min(fault, min(fault_among(args, index, marks), fault_among(args, next_index, next_marks)))
                item += 2 * threads
        while item < args[WORK]:
            run_start, within, a, b, c, d = draw(args, item, False)
            if packed and args[RUN] - within >= width:
                marks = write_vector(args, run_start + within, (a, b, c, d))
            else:
                marks = write_each(args, run_start, within, (a, b, c, d))
            fault = min(fault, fault_among(args, run_start + within, marks))
            item += threads
        report(args, fault)

    return kernel
