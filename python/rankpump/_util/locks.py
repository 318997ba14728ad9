"""Locks for a caller's thread, on which Ctrl-C or a signal handler can break in at any call.

They are reentrant, and an interrupt cannot leave one held. Neither is true of `threading.Event`, and a `with` on a
`threading.Condition` can keep its lock, so take that lock itself.
"""

from __future__ import annotations

import _thread
import sys

if sys.version_info >= (3, 14) and sys.version_info < (3, 15, 1):

    class Lock(_thread.RLock):  # type: ignore[misc]
        """These Pythons run signal handlers between an `__enter__` written in C and its block (CPython gh-148874)."""

        def __enter__(self) -> bool:  # type: ignore[override]
            depth = self._recursion_count()  # type: ignore[attr-defined]
            try:
                return self.acquire()
            except BaseException:
                if self._recursion_count() > depth:  # type: ignore[attr-defined]
                    self.release()
                raise

else:
    Lock = _thread.RLock


def is_held_here(lock: Lock) -> bool:
    return bool(lock._is_owned())  # type: ignore[attr-defined]
