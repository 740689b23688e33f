"""The CPU's driver for rejection laws: one vectorised attempt over a tile, then more over its packed rejects."""

from collections.abc import Callable

from opreg.arithmetic.philox import MAX_ATTEMPTS
from opreg.arithmetic.primitives import i32, u32
from opreg.plugins.cpu.natives import SCRATCH_BYTES, apart, hot, lowest_bit, matches, scratch
from opreg.plugins.cpu.sharing import Body
from opreg.plugins.cpu.tiles import (
    BUFFER,
    LANES,
    TILE,
    output_tiles,
    parameter_stager,
    round_up,
    slot_at,
    stager,
)
from opreg.plugins.cpu.words import ROW, Keys, counter_reader, opening_drawer, word_drawers, words_at
from opreg.plugins.shared.memory import LOAD, STORE
from opreg.plugins.shared.program import Parameters, Program, Sources
from opreg.plugins.shared.walk import CALLS, FIRST_PARAMETER, NO_FAULT, OFFSET, OUT, POSITION, SEED, TAG, Mode

# An element's state is the index of its regime while it waits for a value, and then one of these.
DONE, FAULT = 30, 29
# After the operands' tiles come their packed copies, and then these.
PACKED = (POSITION + 1) * BUFFER
PENDING = 2 * PACKED
STATES = PENDING + 4 * TILE
PACKED_STATES = STATES + TILE + 64
WORDS = PACKED_STATES + TILE + 64
assert WORDS + 4 * ROW <= SCRATCH_BYTES

Settle = Callable[[int, int, Keys, Sources, int, int, int], None]
"""(arguments, buffers, keys, sources, destination, count, a bit for each state in the tile)."""
load8, store8, load32, store32 = LOAD[1], STORE[1], LOAD[4], STORE[4]


@apart
def _select(buffers: int, state: int, count: int) -> int:
    """List the elements in this state, and return how many there are."""
    found = 0
    for first in range(0, count, 64):
        bits = matches(buffers + STATES + first, state)
        while bits != 0:
            store32(buffers + PENDING, found, first + lowest_bit(bits))
            bits &= bits - 1
            found += 1
    return found


def _packer(program: Program, slot: int) -> Callable[[int, int, int], int]:
    if program.access[slot].mode is Mode.NUMBER:
        return lambda buffers, source, count: source
    size = 8 if slot == POSITION else program.access[slot].dtype.itemsize
    load, store = LOAD[size], STORE[size]

    def pack(buffers: int, source: int, count: int) -> int:
        packed = buffers + PACKED + slot * BUFFER
        for i in range(count):
            store(packed, i, load(source, load32(buffers + PENDING, i)))
        return packed

    return pack


def _settler(program: Program, regime: int) -> Settle:
    """Gives a value to each element of this regime, and then of the later ones."""
    parameters_at, attempt, counter_at = program.parameters_at, program.attempts[regime], counter_reader(program)
    draw_each, draw_tile = word_drawers(program)
    load, store = LOAD[program.dtype.itemsize], STORE[program.dtype.itemsize]
    pack_seeds, pack_calls, pack_positions = (_packer(program, slot) for slot in (SEED, CALLS, POSITION))
    a, b, c, d = (_packer(program, slot) for slot in range(FIRST_PARAMETER, OUT))

    @hot
    def attempt_all(
        args: int, words: int, keys: Keys, sources: Sources, values: int, states: int, count: int, tries: int
    ) -> None:
        offset, tag = slot_at(args, OFFSET), slot_at(args, TAG)
        for i in range(round_up(count)):
            seed, block, subsequence, position = counter_at(keys, i, offset, tag, tries)
            parameters = parameters_at(sources, i)
            accepted, fits, bits = attempt(words_at(words, i), seed, block, subsequence, position, parameters)
            store(values, i, bits)
            store8(states, i, (DONE if fits else FAULT) if accepted else regime)

    def attempt_pending(
        args: int, buffers: int, keys: Keys, sources: Sources, destination: int, n: int, tries: int
    ) -> int:
        """Returns how many are still pending."""
        # Spare lanes repeat the first element.
        lanes = round_up(n)
        for i in range(n, lanes):
            store32(buffers + PENDING, i, load32(buffers + PENDING, 0))
        seeds, calls = pack_seeds(buffers, keys[0], lanes), pack_calls(buffers, keys[1], lanes)
        packed_keys = seeds, calls, pack_positions(buffers, keys[2], lanes)
        first, second = a(buffers, sources[0], lanes), b(buffers, sources[1], lanes)
        packed = first, second, c(buffers, sources[2], lanes), d(buffers, sources[3], lanes)
        values = buffers + PACKED + OUT * BUFFER
        words = draw_each(args, buffers + WORDS, packed_keys, n, tries)
        attempt_all(args, words, packed_keys, packed, values, buffers + PACKED_STATES, n, tries)
        left = 0
        for i in range(n):
            element, state = load32(buffers + PENDING, i), load8(buffers + PACKED_STATES, i)
            store(destination, element, load(values, i))
            store8(buffers + STATES, element, state)
            store32(buffers + PENDING, left, element)
            left += 1 if state == regime else 0
        return left

    tried = int(program.opening is not None)
    later = _settler(program, regime + 1) if regime + 1 < len(program.attempts) else _nothing_left

    def settle(args: int, buffers: int, keys: Keys, sources: Sources, destination: int, count: int, seen: int) -> None:
        if seen & (1 << regime):
            tries = tried
            if seen == 1 << regime and count % LANES == 0:
                words = draw_tile(args, buffers + WORDS, keys, count, tries)
                attempt_all(args, words, keys, sources, destination, buffers + STATES, count, tries)
                tries += 1
            pending = _select(buffers, regime, count)
            while pending > 0 and tries < MAX_ATTEMPTS:
                pending = attempt_pending(args, buffers, keys, sources, destination, pending, tries)
                tries += 1
            for i in range(pending):
                store8(buffers + STATES, load32(buffers + PENDING, i), FAULT)
        later(args, buffers, keys, sources, destination, count, seen)

    return settle


def _nothing_left(
    args: int, buffers: int, keys: Keys, sources: Sources, destination: int, count: int, seen: int
) -> None:
    return


def _classifier(program: Program) -> Callable[[int, int, Keys, Sources, int, int], int]:
    """Gives each element its first state, after a hopeful law's opening. Returns a bit for each state in the tile."""
    parameters_at, valid, regime_of, opening = program.parameters_at, program.valid, program.regime_of, program.opening
    draw, store = (
        opening_drawer(program) if opening else lambda args, words, keys, count: 0,
        STORE[program.dtype.itemsize],
    )

    def open_one(words: int, destination: int, i: int, parameters: Parameters) -> int:
        settled, bits = opening(u32(load32(words, i)), parameters)  # type: ignore[misc]
        store(destination, i, bits)
        regime = regime_of(parameters)
        return DONE if settled else regime

    first_state = open_one if opening else lambda words, destination, i, parameters: regime_of(parameters)

    def classify(args: int, buffers: int, keys: Keys, sources: Sources, destination: int, count: int) -> int:
        seen, states, words = i32(0), buffers + STATES, draw(args, buffers + WORDS, keys, count)
        for i in range(count):
            parameters = parameters_at(sources, i)
            state = first_state(words, destination, i, parameters)
            state = state if valid(parameters) else FAULT
            store8(states, i, state)
            seen = i32(seen | 1 << state)
        # `_select` reads whole cache lines.
        for i in range(64):
            store8(states + count, i, DONE)
        return seen

    return classify


def element_driver(program: Program) -> Body:
    classify, invalid = _classifier(program), program.invalid_bits
    seeds, calls, positions = (stager(program.access[slot], slot) for slot in (SEED, CALLS, POSITION))
    stage_parameters, (destination_of, flush) = parameter_stager(program), output_tiles(program)
    settle, store = _settler(program, 0), STORE[program.dtype.itemsize]

    @apart
    def body(args: int, first: int, stop: int) -> int:
        buffers, fault = scratch(), NO_FAULT
        for start in range(first, stop, TILE):
            count = min(TILE, stop - start)
            key_sources = seeds(args, buffers, start, count), calls(args, buffers, start, count)
            keys = key_sources[0], key_sources[1], positions(args, buffers, start, count)
            sources, destination = (
                stage_parameters(args, buffers, start, count),
                destination_of(args, buffers, start, count),
            )
            seen = classify(args, buffers, keys, sources, destination, count)
            settle(args, buffers, keys, sources, destination, count, seen)
            for i in range(_select(buffers, FAULT, count)):
                element = load32(buffers + PENDING, i)
                store(destination, element, invalid)
                fault = min(fault, start + element)
            flush(args, buffers, start, count)
        return fault

    return body
