"""Random state that advances."""

import os
import sys
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from opreg.arithmetic.philox import OFFSETS_PER_CALL, WORDS_PER_BLOCK
from opreg.errors import SpecError
from opreg.key import Key, as_uint64
from opreg.replays import refuse_replays
from opreg.streams import CHILD_PROCESS, SPAWNED, STREAM_VERSION
from opreg.wording import brief

_STATE_FIELDS = {"version", "seed", "offset", "children"}
# References, not a WeakSet: copying a plain set is atomic, so a fork can race with other threads' constructors.
_alive: set["weakref.ref[Generator]"] = set()


class Generator:
    """A seed, and an offset in its Philox stream that each call advances. Safe to share between threads.

    With no seed it takes one from the operating system. In a child process that inherits it, or gets it as a start-up
    argument, it moves to a stream of its own.
    """

    __slots__ = ("__weakref__", "_children", "_lock", "_offset", "_seed")

    def __init__(self, seed: int | None = None) -> None:
        self._lock = threading.Lock()
        self._reset(int.from_bytes(os.urandom(8)) if seed is None else as_uint64(seed, "a seed"))
        _alive.add(weakref.ref(self, _alive.discard))

    def _reset(self, seed: int, offset: int = 0, children: int = 0) -> None:
        with self._lock:
            self._seed, self._offset, self._children = seed, offset, children

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def offset(self) -> int:
        return self._offset

    def increment_offset(self, n: int) -> tuple[int, int]:
        """Reserve `n` words, rounded up to a multiple of 4, in every subsequence. Returns (seed, offset before)."""
        return self._reserve(-(-as_uint64(n, "n") // WORDS_PER_BLOCK) * WORDS_PER_BLOCK)

    def _reserve(self, words: int = OFFSETS_PER_CALL) -> tuple[int, int]:
        refuse_replays()
        with self._lock:
            offset = self._offset
            if (after := offset + words) >= 2**64:
                raise SpecError("this Generator's 2^64 offsets are used up; start one with a new seed")
            self._offset = after
            return self._seed, offset

    def key(self) -> Key:
        """Advance by one call, and return the Key that the call would have used."""
        return Key._at(*self._reserve())

    def spawn(self, n: int) -> list["Generator"]:
        """Advance by one call, and return `n` Generators unrelated to this one and to each other."""
        indices = range(as_uint64(n, "n"))
        key = self.key()
        return [Generator(key._derive(index, SPAWNED).seed) for index in indices]

    def get_state(self) -> dict[str, int]:
        """The whole state, as a dict that JSON can hold."""
        with self._lock:
            return {"version": STREAM_VERSION, "seed": self._seed, "offset": self._offset, "children": self._children}

    def set_state(self, state: Mapping[str, int]) -> None:
        if not isinstance(state, Mapping) or state.keys() != _STATE_FIELDS:
            raise SpecError(
                f"expected a state from get_state(), with the keys {sorted(_STATE_FIELDS)}; got {brief(state)}"
            )
        if state["version"] != STREAM_VERSION:
            raise SpecError(
                f"the state has stream version {brief(state['version'])}; this opreg reads {STREAM_VERSION}"
            )
        seed, offset, children = (
            as_uint64(state[name], f"the state's {name}") for name in ("seed", "offset", "children")
        )
        if offset % WORDS_PER_BLOCK:
            raise SpecError(f"the state's offset must be a multiple of {WORDS_PER_BLOCK}, got {offset}")
        self._reset(seed, offset, children)

    def _count_child(self) -> int:
        with self._lock:
            self._children += 1
            return self._children

    def _child_seed(self, ordinal: int) -> int:
        seed: int = Key._at(self._seed, self._offset)._derive(ordinal, CHILD_PROCESS).seed
        return seed

    def __reduce__(self) -> tuple[Any, ...]:
        spawning = getattr(sys.modules.get("multiprocessing.context"), "get_spawning_popen", None)
        if spawning is not None and spawning() is not None:
            return Generator, (self._child_seed(self._count_child()),)
        return Generator, (0,), self.get_state()

    def __setstate__(self, state: Mapping[str, int]) -> None:
        self.set_state(state)

    def __repr__(self) -> str:
        return f"Generator(seed={self._seed}, offset={self._offset})"


# Per thread, so that two threads that fork at once give their children different ordinals.
_forking = threading.local()


def _before_fork() -> None:
    _forking.ordinals = {ref: generator._count_child() for ref in _alive.copy() if (generator := ref())}


def _after_fork_in_child() -> None:
    for ref in _alive.copy():
        if generator := ref():
            generator._lock = threading.Lock()
            generator._reset(generator._child_seed(getattr(_forking, "ordinals", {}).get(ref, 0)))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)

_default = Generator()


def default_generator() -> Generator:
    """The Generator that calls with no `rng` share."""
    return _default


def manual_seed(seed: int) -> Generator:
    """Restart the default Generator from this seed, and return it."""
    _default._reset(as_uint64(seed, "a seed"))
    return _default
