"""Python's writers with one destination take turns, whichever pump they serve, or they would tear lines."""

from __future__ import annotations

import os
import weakref

from rankpump._util.locks import Lock

_turns: weakref.WeakValueDictionary[str, Lock] = weakref.WeakValueDictionary()
_guards: dict[int, Lock] = {}  # by pid: another thread may have held the parent's at a fork


def turn_for(destination: str) -> Lock:
    with _guards.setdefault(os.getpid(), Lock()):
        return _turns.setdefault(destination, Lock())
