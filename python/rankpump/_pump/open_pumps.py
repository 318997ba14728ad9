"""Keeps the open pumps in step with their process: it closes them at its exit, and disowns them in a forked child."""

import atexit
import contextlib
import os
import sys
from typing import Protocol


class OpenPump(Protocol):
    def close(self) -> None: ...
    def disown(self) -> None: ...


_open: set[OpenPump] = set()


def add(pump: OpenPump) -> None:
    _open.add(pump)


def remove(pump: OpenPump) -> None:
    _open.discard(pump)


@atexit.register
def _close_all() -> None:
    for pump in list(_open):
        with contextlib.suppress(Exception):  # one pump's trouble must not cost the others their output
            pump.close()


def _disown_all() -> None:
    while _open:
        _open.pop().disown()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_all)
