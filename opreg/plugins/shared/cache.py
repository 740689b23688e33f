"""Compiled kernels on disk. An entry is named by all that it was built from, and holds its own checksum."""

import contextlib
import functools
import gc
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from opreg.locks import fork_safe_lock

T = TypeVar("T")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
compile_lock = fork_safe_lock()


def load_once(load: Callable[..., T]) -> Callable[..., T]:
    """Remembers each kernel that this process has loaded, by its arguments. Threads that race compile it once."""
    remembered = functools.cache(load)

    def locked(*variant: Any) -> T:
        with compile_lock:
            return remembered(*variant)

    return locked


def directory() -> Path:
    if setting := os.environ.get("OPREG_CACHE_DIR"):
        return Path(setting).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opreg"


def entry_sizes() -> list[int]:
    with contextlib.suppress(OSError, RuntimeError):
        return [entry.stat().st_size for entry in directory().glob("[0-9a-f]" * 2 * _CHECKSUM_BYTES)]
    return []


def why_unwritable() -> str | None:
    """It makes the folder, if need be, and tries."""
    probe = f"probe.{os.urandom(8).hex()}"
    try:
        _store(probe, b"")
        (directory() / probe).unlink()
    except (OSError, RuntimeError) as error:
        return str(error)
    return None


def source_digest(*files: Path) -> str:
    """For the code that steers a compiler, which a kernel's own digest does not reach."""
    shared = Path(__file__).with_name("binding.py")
    return hashlib.sha256(b"".join(file.read_bytes() for file in (shared, *files))).hexdigest()


def fetch(ingredients: Iterable[object], build: Callable[[], bytes]) -> bytes:
    """The stored build for these ingredients, or a new one. Where the cache is unusable, it only costs time."""
    name = hashlib.sha256(repr(list(ingredients)).encode()).hexdigest()
    with contextlib.suppress(OSError, RuntimeError):
        entry = (_private(directory()) / name).read_bytes()
        if entry[:_CHECKSUM_BYTES] == _checksum(name, entry[_CHECKSUM_BYTES:]):
            return entry[_CHECKSUM_BYTES:]
    with _collector_paused():
        code = build()
    with contextlib.suppress(OSError, RuntimeError):
        _store(name, _checksum(name, code) + code)
    return code


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A compiler makes many objects that all stay alive, and scanning them adds a seventh to its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _private(folder: Path) -> Path:
    """Entries are machine code that gets run, so a folder that anyone may write to is not used."""
    if os.name == "posix" and folder.stat().st_mode & 0o002:
        raise PermissionError(f"anyone may write to {folder}, so it is not read either")
    return folder


def _store(name: str, entry: bytes) -> None:
    folder = directory()
    folder.mkdir(mode=0o755, parents=True, exist_ok=True)
    draft = _private(folder) / f"{name}.{os.urandom(8).hex()}.tmp"
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o644)) as file:
            file.write(entry)
        draft.replace(folder / name)
    finally:
        draft.unlink(missing_ok=True)
