"""A sampler's work on one element, for given dtypes. The backends' drivers differ only in how they schedule it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opreg.arithmetic import formats
from opreg.arithmetic.philox import BLOCKS_PER_CALL, Words, eight_words, wide_pair
from opreg.arithmetic.precision import DOUBLE, SINGLE, Precision, at, precision_for
from opreg.arithmetic.primitives import i64, u64
from opreg.dtypes import BOOL, DType
from opreg.laws import MAX_PARAMETERS, Direct, Hopeful, Regime
from opreg.plugins.shared.memory import LOAD
from opreg.plugins.shared.walk import CALLS, FIRST_PARAMETER, OUT, SEED, Access, Mode
from opreg.samplers import CountSampler, Sampler

OPENING_SHIFT = 2
Parameters = tuple[Any, Any, Any, Any]
Sources = tuple[int, int, int, int]
Attempt = Callable[[Words, int, int, int, int, Parameters], tuple[bool, bool, int]]
"""(first block's words, seed, block, subsequence, position, parameters) -> (accepted, fits the dtype, bits)."""


@dataclass(frozen=True)
class Program:
    access: tuple[Access, ...]
    key_at: Callable[[int, int, int, int], tuple[int, int]]
    """(seed source, calls source, index, offset) -> (seed, first block)."""
    parameters_at: Callable[[Sources, int], Parameters]
    valid: Callable[[Parameters], bool]
    regime_of: Callable[[Parameters], int]
    attempts: tuple[Attempt, ...]
    """One for each regime."""
    invalid_bits: int
    group_shift: int = 0
    """2^group_shift neighbouring positions share a subsequence."""
    variates: Callable[[Words], tuple[float, float, float, float]] | None = None
    """For a direct law: a block's group of standard variates, repeated to make four."""
    place: Callable[[float, Parameters], int] | None = None
    opening: Callable[[int, Parameters], tuple[bool, int]] | None = None
    """For a hopeful law: (word, parameters) -> (settled, bits). It takes the place of an element's first attempt."""

    @property
    def dtype(self) -> DType:
        return self.access[OUT].dtype


def build_program(spec: Sampler, access: tuple[Access, ...]) -> Program:
    dtype, law, arity = access[OUT].dtype, spec.law(), len(spec.inputs())
    counts = isinstance(spec, CountSampler)
    # Only a gradient can be NaN.
    encode = formats.encoder(dtype, nan=spec.replays)
    invalid = formats.NAN_BITS[dtype] if dtype.kind == "float" and not counts else encode(-(dtype is not BOOL))
    common = access, key_reader(access), _parameter_reader(spec, access), _validity(spec, access)
    if isinstance(law, Direct):
        precision = precision_for(dtype)
        place_value = _with_lead(law.place, arity)
        place = at(precision, lambda variate, parameters: encode(place_value(variate, parameters)))
        variates, shift = _variates(law, precision), 1 if precision is DOUBLE else 2
        attempts: tuple[Attempt, ...] = (_one_of_group(variates, place),)
        return Program(*common, lambda parameters: 0, attempts, invalid, shift, variates, place)
    fits = formats.holds_count(dtype) if counts else always
    regimes, opening = (law.otherwise, _opening(law, arity, encode)) if isinstance(law, Hopeful) else (law, None)
    attempts, shift = tuple(_attempt(regime, arity, encode, fits) for regime in regimes), 1 if regimes[0].halves else 0
    return Program(*common, _regime_chooser(regimes, arity, 0), attempts, invalid, shift, opening=opening)


def _opening(law: Hopeful, arity: int, encode: Callable[[Any], int]) -> Callable[[int, Parameters], tuple[bool, int]]:
    try_once = _with_lead(law.opening, arity)

    def opening(word: int, parameters: Parameters) -> tuple[bool, int]:
        settled, value = try_once(word, parameters)
        return settled, encode(value)

    return at(SINGLE, opening)


def _with_lead(function: Callable[..., Any], arity: int) -> Callable[[Any, Parameters], Any]:
    # Spelt out, as the CUDA compiler takes no `*parameters`.
    return (
        lambda lead, p: function(lead),
        lambda lead, p: function(lead, p[0]),
        lambda lead, p: function(lead, p[0], p[1]),
        lambda lead, p: function(lead, p[0], p[1], p[2]),
        lambda lead, p: function(lead, p[0], p[1], p[2], p[3]),
    )[arity]


def _on_parameters(function: Callable[..., Any], arity: int) -> Callable[[Parameters], Any]:
    return (
        lambda p: function(),
        lambda p: function(p[0]),
        lambda p: function(p[0], p[1]),
        lambda p: function(p[0], p[1], p[2]),
        lambda p: function(p[0], p[1], p[2], p[3]),
    )[arity]


def reader(access: Access, whole: bool) -> Callable[[int, int], Any]:
    decode = formats.whole_decoder(access.dtype) if whole else formats.real_decoder(access.dtype)
    if access.mode is Mode.NUMBER:
        return lambda bits, index: decode(bits)
    load = LOAD[access.dtype.itemsize]
    return lambda address, index: decode(load(address, index))


def key_reader(access: Sequence[Access]) -> Callable[[int, int, int, int], tuple[int, int]]:
    seed_at, calls_at = reader(access[SEED], whole=True), reader(access[CALLS], whole=True)

    def key_at(seeds: int, calls: int, index: int, offset: int) -> tuple[int, int]:
        return seed_at(seeds, index), i64(u64(offset) >> 2) + calls_at(calls, index) * BLOCKS_PER_CALL

    return key_at


def _parameter_reader(spec: Sampler, access: Sequence[Access]) -> Callable[[Sources, int], Parameters]:
    whole = [declared.whole for declared in spec.inputs().values()] + [True] * MAX_PARAMETERS
    a, b, c, d = map(reader, access[FIRST_PARAMETER:OUT], whole)
    return lambda sources, i: (a(sources[0], i), b(sources[1], i), c(sources[2], i), d(sources[3], i))


def always(value: object) -> bool:
    return True


def _validity(spec: Sampler, access: Sequence[Access]) -> Callable[[Parameters], bool]:
    # The host has checked the numbers.
    unchecked = [each.mode is not Mode.NUMBER for each in access[FIRST_PARAMETER:OUT]]
    if not any(unchecked):
        return always
    domains = [declared.domain for declared in spec.inputs().values()]
    own = [domain.holds if domain and needed else always for domain, needed in zip(domains, unchecked, strict=False)]
    a, b, c, d = own + [always] * (MAX_PARAMETERS - len(own))
    domain = spec.joint_domain()
    joint = _on_parameters(domain.holds, len(own)) if domain else always
    return lambda p: a(p[0]) & b(p[1]) & c(p[2]) & d(p[3]) & joint(p)


def _regime_chooser(regimes: Sequence[Regime], arity: int, index: int) -> Callable[[Parameters], int]:
    condition = regimes[index].applies
    if condition is None:
        return lambda parameters: index
    applies, otherwise = _on_parameters(condition, arity), _regime_chooser(regimes, arity, index + 1)
    return lambda parameters: index if applies(parameters) else otherwise(parameters)


def _attempt(regime: Regime, arity: int, encode: Callable[[Any], int], fits: Callable[[Any], bool]) -> Attempt:
    try_once, halves = _with_lead(regime.attempt, arity), regime.halves

    def own_half(words: Words, position: int) -> tuple[float, int]:
        even, even_word, odd, odd_word = halves(words)  # type: ignore[misc]
        return (odd, odd_word) if position & 1 else (even, even_word)

    share = own_half if halves else lambda words, position: words

    def attempt(
        first: Words, seed: int, block: int, subsequence: int, position: int, parameters: Parameters
    ) -> tuple[bool, bool, int]:
        accepted, value = try_once(share(eight_words(first, seed, block, subsequence), position), parameters)
        return accepted, fits(value), encode(value)

    return at(regime.precision, attempt)


def _variates(law: Direct, precision: Precision) -> Callable[[Words], tuple[float, float, float, float]]:
    pair = law.pair

    def four(words: Words) -> tuple[float, float, float, float]:
        a, b = pair(words[0], words[1])
        c, d = pair(words[2], words[3])
        return a, b, c, d

    def two(words: Words) -> tuple[float, float, float, float]:
        first, second = wide_pair(words)
        a, b = pair(first, second)
        return a, b, a, b

    return at(precision, two if precision is DOUBLE else four)


def one_of_four(group: tuple[Any, ...], position: int) -> Any:
    return (group[3] if position & 1 else group[2]) if position & 2 else (group[1] if position & 1 else group[0])


def _one_of_group(variates: Callable[[Words], Any], place: Callable[[float, Parameters], int]) -> Attempt:
    """A direct law as an attempt that always succeeds, for results whose positions are scattered."""

    def attempt(
        first: Words, seed: int, block: int, subsequence: int, position: int, parameters: Parameters
    ) -> tuple[bool, bool, int]:
        return True, True, place(one_of_four(variates(first), position), parameters)

    return attempt
