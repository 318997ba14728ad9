"""Gives a rank a pseudo-terminal for each stream, so that it behaves as on a terminal and the two stay apart."""

import contextlib
import fcntl
import os
import signal
import struct
import sys
import termios
import tty

from rankpump._os.files import close_all
from rankpump._pump.table import RankState
from rankpump._sinks.base import BaseSink
from rankpump._sinks.host import StreamFacts
from rankpump._util.escapes import width
from rankpump._util.waiting import Steps, pause

assert sys.platform != "win32"

# macOS throws away unread output when the last slave closes, so there we hold one until the output is read.
HOLD_SLAVES = sys.platform == "darwin"

_DEFAULT_SIZE = os.terminal_size((80, 24))
_NARROWEST = 10
_DRAIN_CHECK = 0.02


class Ptys:
    """One rank's pseudo-terminals, at the size of our terminal less the prefix. Each dictionary is by stream."""

    def __init__(self, rank: RankState, sinks: list[BaseSink]) -> None:
        self.masters: dict[str, int] = {}  # until the engine has them
        self.slaves: dict[str, int] = {}
        self._rank, self._sinks = rank, sinks
        self._spare_masters: dict[str, int] = {}  # our own copies, to set the size through
        self._margins: dict[str, int] = {}  # the columns that a console's prefix takes
        self._size: os.terminal_size | None = None

    def open(self, names: list[str]) -> None:
        for name in names:
            self.masters[name], self.slaves[name] = os.openpty()
            self._spare_masters[name] = os.dup(self.masters[name])
            tty.setraw(self.slaves[name])  # or LF would become CRLF, and logs would not be exact
        self._measure_margins()
        self.resize(self.our_size())

    def started(self) -> None:
        self._measure_margins()  # again, since a prefix may have the pid
        if not HOLD_SLAVES:
            close_all(self.slaves)

    def our_size(self) -> os.terminal_size | None:
        for descriptor in [*(terminal for sink in self._sinks for terminal in sink._terminals()), 1, 2, 0]:
            with contextlib.suppress(OSError):
                if all(size := os.get_terminal_size(descriptor)):
                    return size
        return None

    def resize(self, size: os.terminal_size | None) -> None:
        if (size := size or _DEFAULT_SIZE) == self._size:
            return
        for name, master in self._spare_masters.items():
            columns = max(_NARROWEST, size.columns - self._margins[name])
            fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", size.lines, columns, 0, 0))
        # The kernel sends SIGWINCH only for a controlling terminal. Ours are not that, because a controlling terminal
        # is hung up when the rank exits, with its descendants' output still in it.
        if self._size and self._spare_masters and self._rank.control:
            self._rank.control.signal_group(signal.SIGWINCH)
        self._size = size

    def close_slaves_when_read(self) -> Steps[None]:
        while self.slaves:
            for name, slave in list(self.slaves.items()):
                if not any(fcntl.ioctl(slave, termios.TIOCOUTQ, bytes(4))):
                    os.close(self.slaves.pop(name))
            yield from pause(_DRAIN_CHECK)

    def close(self) -> None:
        for descriptors in (self.masters, self.slaves, self._spare_masters):
            close_all(descriptors)

    def _measure_margins(self) -> None:
        for stream in [StreamFacts(0, name, self._rank.facts()) for name in self.masters]:
            margins = (width(sink._sample_prefix(stream)) for sink in self._sinks if sink._selects(stream))
            self._margins[stream.name] = max(margins, default=0)
