"""A pseudo-terminal with an emulator behind it, so that tests read the screen as a person would."""

import contextlib
import fcntl
import os
import select
import signal
import struct
import subprocess
import termios

import pyte

from support import eventually


class Terminal:
    def __init__(self, args, columns=80, lines=24, **env):
        self._master, self.slave = os.openpty()
        self.screen = pyte.HistoryScreen(columns, lines, history=100_000)
        self._stream = pyte.ByteStream(self.screen)
        self.resize(columns, lines)
        self.settings = termios.tcgetattr(self.slave)
        self.process = subprocess.Popen(
            args,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
            env={**os.environ, **env},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        os.close(self._master)
        os.close(self.slave)
        self.process.wait()

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def type(self, text):
        os.write(self._master, text.encode())

    def read(self):
        return os.read(self._master, 1 << 16) if select.select([self._master], [], [], 0)[0] else b""

    def lines(self):
        """All that is on the screen or has scrolled off it."""
        while data := self.read():
            self._stream.feed(data)
        scrolled = ["".join(row[x].data for x in range(self.screen.columns)) for row in self.screen.history.top]
        return "\n".join(line.rstrip() for line in scrolled + self.screen.display).rstrip().splitlines()

    def expect(self, *lines):
        eventually(lambda: self.lines() == list(lines), self.lines)

    def await_text(self, text):
        eventually(lambda: text in "\n".join(self.lines()), self.lines)

    def finish(self):
        eventually(lambda: self.lines() is not None and self.process.poll() is not None, self.lines)
        return self.process.returncode

    def colours(self, row):
        return [self.screen.buffer[row][x].fg for x in range(len(self.screen.display[row].rstrip()))]
