"""Locks that a forked child can use."""

import os
import threading


def fork_safe_lock() -> "threading.RLock":
    """A lock for the life of the process. A fork waits for it, so no child inherits what it guards half done."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
