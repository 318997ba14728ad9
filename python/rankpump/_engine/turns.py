"""Writers with one destination take turns, whichever pump and engine they serve, or they would tear lines."""

import contextlib
import os
import threading
import weakref
from contextlib import AbstractContextManager

from rankpump._engine.interface import load_extension
from rankpump._model.errors import Error

_turns: weakref.WeakValueDictionary[str, AbstractContextManager[object]] = weakref.WeakValueDictionary()
_guards: dict[int, AbstractContextManager[object]] = {}  # by pid: another thread may have held the parent's at a fork


def turn_for(destination: str) -> AbstractContextManager[object]:
    """The lock to hold while writing there. Where Rust's writers can run, it is the very lock that they take."""
    with contextlib.suppress(Error):  # the Python engine must work beside a broken extension
        if extension := load_extension():
            return extension.Turn(destination)
    with _guards.setdefault(os.getpid(), threading.Lock()):
        return _turns.setdefault(destination, threading.Lock())
