"""Gives a rank a pseudo-terminal for each stream, so that it behaves as on a terminal and the two stay apart."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import struct
import sys
import termios
import tty
from typing import TYPE_CHECKING

from rankpump._sinks.facts import StreamFacts

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._pump.table import RankState

assert sys.platform != "win32"

# macOS throws away unread output when the last slave closes, so there we hold one until it is read.
HOLD_SLAVES = sys.platform == "darwin"

_DEFAULT_SIZE = os.terminal_size((80, 24))
_NARROWEST = 10
_SIZE_CHECK = 0.25
_DRAIN_CHECK = 0.02


class Terminals:
    def __init__(self, core: Core, member: RankState, names: list[str]) -> None:
        self.masters: dict[str, int] = {}  # for the engine
        self.slaves: dict[str, int] = {}
        self._core, self._member = core, member
        self._handles: dict[str, int] = {}  # our own copies of the masters, to set the size through
        self._size: os.terminal_size | None = None
        try:
            for name in names:
                self.masters[name], self.slaves[name] = os.openpty()
                self._handles[name] = os.dup(self.masters[name])
                tty.setraw(self.slaves[name])  # or LF would become CRLF, and logs would not be exact
            self.resize(_our_size(core))
        except BaseException:
            self.abort()
            raise

    def started(self) -> None:
        control = self._member.control
        if HOLD_SLAVES and control:
            control.after_exit = self._release_when_read  # type: ignore[method-assign]
        else:
            _close_all(self.slaves)

    def admitted(self) -> None:
        """The engine owns the masters now."""
        self.masters.clear()
        with self._core.monitor.lock:
            if self._member.ended:
                self.abort()
                return
            self._member.cleanups += [self.abort, lambda: self._core.resizers.remove(self.resize)]
            self._core.resizers.add(self.resize)
            _check_size_later(self._core)

    def abort(self) -> None:
        for descriptors in (self.masters, self.slaves, self._handles):
            _close_all(descriptors)

    def resize(self, size: os.terminal_size | None) -> None:
        size = size or _DEFAULT_SIZE
        if size == self._size:
            return
        for name, handle in self._handles.items():
            stream = StreamFacts(0, name, self._member.facts())
            margin = max((sink._margin(stream) for sink in self._core.sinks if sink._selects(stream)), default=0)
            columns = max(_NARROWEST, size.columns - margin)
            fcntl.ioctl(handle, termios.TIOCSWINSZ, struct.pack("4H", size.lines, columns, 0, 0))
        # The kernel signals only a controlling terminal's processes, and these are not that: a controlling
        # terminal is hung up when the rank exits, with its descendants' output in it.
        if self._size and self._handles and self._member.control:
            self._member.control.signal_group(signal.SIGWINCH)
        self._size = size

    def _release_when_read(self) -> None:
        for name, slave in list(self.slaves.items()):
            if not int.from_bytes(fcntl.ioctl(slave, termios.TIOCOUTQ, bytes(4)), sys.byteorder):
                os.close(self.slaves.pop(name))
        if self.slaves:
            self._core.supervisor.call_later(_DRAIN_CHECK, self._release_when_read)


def _close_all(descriptors: dict[str, int]) -> None:
    while descriptors:
        os.close(descriptors.popitem()[1])


def _our_size(core: Core) -> os.terminal_size | None:
    for descriptor in [*(found for sink in core.sinks for found in sink._terminals()), 1, 2, 0]:
        with contextlib.suppress(OSError):
            if all(size := os.get_terminal_size(descriptor)):
                return size
    return None


def follow_size(core: Core) -> None:
    """Passes our terminal's size on to the ranks, if it has changed."""
    with core.monitor.lock:
        size = _our_size(core)
        for resize in core.resizers:
            resize(size)


def _check_size_later(core: Core) -> None:
    """The library sets no handler for SIGWINCH, so it has to look. The command has one."""

    def check() -> None:
        core.size_is_followed = False
        follow_size(core)
        _check_size_later(core)

    if core.resizers and not core.size_is_followed and _our_size(core):
        core.size_is_followed = True
        core.supervisor.call_later(_SIZE_CHECK, check)
