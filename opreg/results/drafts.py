"""Writing a file or a folder whole or not at all: as a hidden draft beside its target, which a rename then replaces."""

import contextlib
import itertools
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from opreg.errors import PipelineError, SpecError

_DRAFT, _EARLIER, _LOCK = "draft", "earlier", "lock"


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turns what goes wrong with a target into a PipelineError that names it."""
    try:
        yield
    except OSError as error:
        raise PipelineError(f"{path}: cannot be written: {error.strerror or error}") from None
    except SpecError as error:
        raise PipelineError(f"{path}: {error}") from None


def require_writable(path: Path, *, folder: bool = False) -> None:
    """Tries it, since permissions do not show a read-only mount or a name that is too long."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise SpecError(f"{target.parent} is not a folder that can be written to; make it first")
    if target.exists() and not (target.is_dir() if folder else target.is_file()):
        raise SpecError(f"exists and is not a {'folder' if folder else 'file'}; choose another name")
    if target.exists() and not os.access(target, os.W_OK):
        raise SpecError("is read-only; choose another name")
    with _workspace(target):
        pass


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to. If the block ends well, what is there takes the place of `path`."""
    target = Path(os.path.realpath(path))
    with _workspace(target) as workspace:
        draft = workspace / _DRAFT
        yield draft
        _flush_all(draft)
        if not (workspace / _LOCK).exists():
            raise SpecError(f"its draft {workspace} was removed during the run")
        if target.exists():
            shutil.copymode(target, draft)
        if target.is_dir() and draft.is_dir():
            target.rename(workspace / _EARLIER)  # No rename replaces a full folder. `_discard` undoes this.
        draft.replace(target)
        _flush(target.parent)


@contextlib.contextmanager
def _workspace(target: Path) -> Iterator[Path]:
    """A hidden folder that is locked while this process lives. Those that killed runs left are cleared first."""
    for name in os.listdir(target.parent):
        if re.fullmatch(rf"\.{re.escape(target.name)}\.[0-9a-f]{{12}}\.partial", name):
            _discard_if_abandoned(target.parent / name, target)
    workspace = target.with_name(f".{target.name}.{os.urandom(6).hex()}.partial")
    try:
        workspace.mkdir()
        with (workspace / _LOCK).open("ab") as lock:
            _try_lock(lock)
            yield workspace
    finally:
        _discard(workspace, target)


def _discard_if_abandoned(workspace: Path, target: Path) -> None:
    with contextlib.suppress(OSError):
        if not workspace.is_symlink():
            with (workspace / _LOCK).open("ab") as lock:
                abandoned = _try_lock(lock)
            if abandoned:
                _discard(workspace, target)


def _discard(workspace: Path, target: Path) -> None:
    if os.path.exists(workspace / _EARLIER) and (workspace / _DRAFT).exists():
        (workspace / _EARLIER).rename(target)
    shutil.rmtree(workspace, ignore_errors=True)


def _try_lock(file: IO[bytes]) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _flush_all(draft: Path) -> None:
    """Otherwise a power cut could keep the rename and lose the data."""
    from concurrent.futures import ThreadPoolExecutor

    paths = itertools.chain([draft], draft.rglob("*"))
    # Flushes that wait together share one commit of the file system's journal.
    with ThreadPoolExecutor(16) as pool:
        while batch := list(itertools.islice(paths, 1024)):
            list(pool.map(_flush, batch))


def _flush(path: Path) -> None:
    # Some systems cannot flush a folder.
    with contextlib.suppress(OSError) if path.is_dir() else contextlib.nullcontext():
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
