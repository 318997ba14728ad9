"""Gives a rank a pseudo-terminal for each stream, so that it behaves as on a terminal and the two stay apart."""

import contextlib
import fcntl
import os
import signal
import struct
import subprocess
import sys
import termios
import tty
from collections.abc import Callable
from typing import Any

from rankpump._os.files import close_all
from rankpump._os.watchdog_script import TRAP
from rankpump._util.waiting import Steps, pause

assert sys.platform != "win32"

from rankpump._os.descendants import run_in_child

# macOS throws away unread output when the last slave closes, so there we hold one until the output is read.
HOLD_SLAVES = sys.platform == "darwin"

_DEFAULT_SIZE = os.terminal_size((80, 24))
_NARROWEST = 10
_DRAIN_CHECK = 0.02


class Ptys:
    """One rank's pseudo-terminals, at the size of our terminal less the prefix. Each dictionary is by stream."""

    def __init__(
        self, ask_consoles: Callable[[str], tuple[list[int], int]], signal_rank: Callable[[int], None]
    ) -> None:
        """`ask_consoles` gives the terminals that consoles draw on, and the width of a stream's prefix."""
        self.masters: dict[str, int] = {}  # until the engine has them
        self.slaves: dict[str, int] = {}
        self._ask_consoles, self._signal_rank = ask_consoles, signal_rank
        self._terminals: list[int] = []  # those that consoles draw on
        self._spare_masters: dict[str, int] = {}  # our own copies, to set the size through
        self._margins: dict[str, int] = {}  # the columns that a console's prefix takes
        self._keeper: subprocess.Popen[bytes] | None = None
        self._is_controlling = False
        self._size: os.terminal_size | None = None

    def open(self, names: list[str]) -> None:
        for name in names:
            self.masters[name], self.slaves[name] = os.openpty()
            self._spare_masters[name] = os.dup(self.masters[name])
            tty.setraw(self.slaves[name])  # or LF would become CRLF, and logs would not be exact
        with contextlib.suppress(OSError):  # without /bin/sh there is no watchdog either, and a warning says so
            self._keeper = _start_keeper(list(self.masters.values())) if names else None
        self._measure_margins()
        self.resize(self.our_size())

    def add_to(self, options: dict[str, Any]) -> None:
        """Makes `Popen` use the slaves. On Linux the last one also becomes the rank's /dev/tty.

        Not if the rank gets input, since that goes to its stdin: `getpass` reads there only if it finds no /dev/tty.
        Nor on macOS, which takes a controlling terminal from the descendants when the rank exits.
        """
        options.update(self.slaves)
        if sys.platform == "linux" and self.slaves and options["stdin"] == subprocess.DEVNULL:
            terminal = list(self.slaves.values())[-1]
            settings = termios.tcgetattr(terminal)
            settings[tty.CC][termios.VMIN] = 0  # nobody types there, so a read gives EOF and does not hang
            termios.tcsetattr(terminal, termios.TCSANOW, settings)
            self._is_controlling = True
            run_in_child(options, lambda: _take_as_controlling(terminal))

    def started(self) -> None:
        self._measure_margins()  # again, since a prefix may have the pid
        if not HOLD_SLAVES:
            close_all(self.slaves)

    def our_size(self) -> os.terminal_size | None:
        for descriptor in [*self._terminals, 1, 2, 0]:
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
        # The kernel sends SIGWINCH only for a controlling terminal, which not every rank has.
        if self._size and self._spare_masters and not self._is_controlling:
            self._signal_rank(signal.SIGWINCH)
        self._size = size

    def close_slaves_when_read(self) -> Steps[None]:
        while self.slaves:
            for name, slave in list(self.slaves.items()):
                if not any(fcntl.ioctl(slave, termios.TIOCOUTQ, bytes(4))):
                    os.close(self.slaves.pop(name))
            yield from pause(_DRAIN_CHECK)

    def leave_keeper_to_parent(self) -> None:
        """Closes a forked child's copy of the keeper's stdin, which would hide the launcher's death."""
        if self._keeper and self._keeper.stdin:
            self._keeper.stdin.close()

    def close(self) -> None:
        if self._keeper:
            with self._keeper:
                self._keeper.kill()
        for descriptors in (self.masters, self.slaves, self._spare_masters):
            close_all(descriptors)

    def _measure_margins(self) -> None:
        for name in self.masters:
            self._terminals, self._margins[name] = self._ask_consoles(name)


def _take_as_controlling(terminal: int) -> None:
    """Makes it the child's /dev/tty. It ignores the SIGHUP at its exit, since descendants may still print."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with contextlib.suppress(OSError):
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)


# The masters come as stdout and stderr. They are non-blocking, so `cat` also fails when there is just nothing to read.
_KEEPER_SCRIPT = f"""{TRAP}
exec 3<&1 4<&2 >/dev/null 2>&1; cd /; read -r _
drain() {{
  while :; do case $(LC_ALL=C cat 2>&1 >/dev/null) in *temporarily*) sleep 0.02 || sleep 1 ;; *) break ;; esac; done
}}
drain <&3 & drain <&4"""


def _start_keeper(masters: list[int]) -> subprocess.Popen[bytes]:
    """Starts a shell that reads one or two masters if we die, so that the rank can still print while it saves.

    The watchdog cannot do that: unlike a pipe's other end, a terminal's master cannot be opened again.
    """
    return subprocess.Popen(
        ["/bin/sh", "-c", _KEEPER_SCRIPT],
        stdin=subprocess.PIPE,
        stdout=masters[0],
        stderr=masters[-1],
        start_new_session=True,
    )
