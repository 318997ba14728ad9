"""Gives a rank a pseudo-terminal for each stream, so that it behaves as on a terminal and the two stay apart."""

import contextlib
import os
import signal
import sys

from rankpump._os import pty
from rankpump._os.descriptors import close_all
from rankpump._pump.events import Events, GraceBegan
from rankpump._pump.loop import Loop
from rankpump._pump.sink_set import SinkSet
from rankpump._pump.state import RankState
from rankpump._sinks.facts import StreamFacts
from rankpump._util.steps import Steps, pause

# macOS throws away unread output when the last slave closes, so there we hold one until the output is read.
HOLD_SLAVES = sys.platform == "darwin"

_DEFAULT_SIZE = os.terminal_size((80, 24))
_NARROWEST = 10
_SIZE_CHECK = 0.25
_DRAIN_CHECK = 0.02


class RankPtys:
    """One rank's pseudo-terminals. Each dictionary is by the name of the stream."""

    def __init__(self, rank: RankState) -> None:
        self.rank = rank
        self.masters: dict[str, int] = {}  # until the engine has them
        self.slaves: dict[str, int] = {}
        self.margins: dict[str, int] = {}  # the columns that a console's prefix takes
        self._spare_masters: dict[str, int] = {}  # our own copies, to set the size through
        self._size: os.terminal_size | None = None

    def open(self, name: str) -> None:
        self.masters[name], self.slaves[name] = pty.open_pty()
        self._spare_masters[name] = os.dup(self.masters[name])

    def resize(self, size: os.terminal_size) -> None:
        if size == self._size:
            return
        for name, master in self._spare_masters.items():
            pty.set_size(master, max(_NARROWEST, size.columns - self.margins[name]), size.lines)
        # The kernel sends SIGWINCH only for a controlling terminal. Ours are not that, because a controlling terminal
        # is hung up when the rank exits, with its descendants' output still in it.
        if sys.platform != "win32" and self._size and self._spare_masters and self.rank.control:
            self.rank.control.signal_group(signal.SIGWINCH)
        self._size = size

    def close(self) -> None:
        for descriptors in (self.masters, self.slaves, self._spare_masters):
            close_all(descriptors)


class Ptys:
    """Keeps the ranks' pseudo-terminals at the size of our own terminal, less the prefix."""

    def __init__(self, loop: Loop, events: Events, sinks: SinkSet) -> None:
        self._loop, self._sinks = loop, sinks
        self._open: dict[RankState, RankPtys] = {}
        self._is_size_followed = False
        events.subscribe(GraceBegan, self._on_grace)

    # On the starter:

    def open(self, rank: RankState, names: list[str]) -> RankPtys:
        ptys = RankPtys(rank)
        try:
            for name in names:
                ptys.open(name)
            self._measure_margins(ptys)
            ptys.resize(self._our_size() or _DEFAULT_SIZE)
        except BaseException:
            ptys.close()
            raise
        return ptys

    def started(self, ptys: RankPtys) -> None:
        self._measure_margins(ptys)  # again, since a prefix may have the pid
        if not HOLD_SLAVES:
            close_all(ptys.slaves)

    # On the loop:

    def added(self, ptys: RankPtys) -> None:
        ptys.masters.clear()
        self._open[ptys.rank] = ptys
        ptys.rank.cleanups.append(lambda: self._open.pop(ptys.rank).close())
        if not self._is_size_followed and self._our_size():
            self._is_size_followed = True
            self._loop.spawn(self._poll_size())

    def rely_on_signal(self) -> None:
        """The command calls `follow_size` at each SIGWINCH. The library sets no handler, so it has to poll."""
        self._is_size_followed = True

    def follow_size(self) -> None:
        size = self._our_size() or _DEFAULT_SIZE
        for ptys in self._open.values():
            ptys.resize(size)

    def _poll_size(self) -> Steps[None]:
        while self._open:
            yield from pause(_SIZE_CHECK)
            self.follow_size()
        self._is_size_followed = False

    def _on_grace(self, event: GraceBegan) -> None:
        if (ptys := self._open.get(event.rank)) and ptys.slaves:
            self._loop.spawn(_close_when_read(ptys.slaves))

    def _measure_margins(self, ptys: RankPtys) -> None:
        facts = ptys.rank.facts()
        ptys.margins = {name: self._sinks.margin(StreamFacts(0, name, facts)) for name in ptys.masters}

    def _our_size(self) -> os.terminal_size | None:
        for descriptor in [*self._sinks.terminals(), 1, 2, 0]:
            with contextlib.suppress(OSError):
                if all(size := os.get_terminal_size(descriptor)):
                    return size
        return None


def _close_when_read(slaves: dict[str, int]) -> Steps[None]:
    while slaves:
        for name in [name for name, slave in slaves.items() if not pty.has_unread_output(slave)]:
            os.close(slaves.pop(name))
        yield from pause(_DRAIN_CHECK)
