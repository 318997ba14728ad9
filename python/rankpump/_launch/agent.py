"""The session with another host, through which its ranks are signalled, and by which they know that we are alive."""

import contextlib
import itertools
import os
import queue
import selectors
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from typing import IO

from rankpump._launch import shell
from rankpump._launch.connection import Session
from rankpump._os import threads
from rankpump._os.descendants import start_with_descendants
from rankpump._os.watchdog_script import TRAP
from rankpump._util.clock import CLOCK
from rankpump._util.waiting import Deadline

LEASE = 60.0
"""When either end has heard nothing from the other for so long, the host's ranks are given up."""

_BEAT = 5.0
_GATHERING_TIME = 0.01  # so that a command for all ranks goes as one line, which costs the host one scan
_PARTING_TIME = 3.0
_THREAD_EXIT_TIME = 1.0
# A line of up to 512 bytes goes into a pipe in one piece, so a beat cannot land in the middle of it.
_IDS_IN_A_LINE, _CHARACTERS_IN_A_PART = 50, 120

# It is a process of its own, so that it goes on while the launcher is suspended or busy. Its stdin ends when the
# launcher does, unless a forked child has a copy of that; so it also looks whether its parent is still there.
_HEARTBEAT = f"""{TRAP}
{{ while kill -s 0 $PPID && echo beat; do sleep "$1"; done; echo end; }} &
read -r _; kill -s KILL 0
"""


class Agent:
    """The session that runs `scripts.for_host`. If it ends or goes silent, the host ends its ranks."""

    def __init__(self, session: Session) -> None:
        self.gone: set[int] = set()  # the sessions in which the host has found no process left
        self.lost_at: float | None = None  # when the session ended, or was given up; no beat has been sent since
        self.is_silent = False
        self.machine = session.answer[0]  # the host's name for itself
        self.on_exit: dict[int, Callable[[int], None]] = {}  # by rank number; each gets the exit code
        self.on_loss: list[Callable[[], None]] = []
        self._session, self._has_hung_up = session, False
        # A thread sends them, so that a dead network blocks no caller.
        self._commands: queue.SimpleQueue[tuple[str, int] | str | threading.Event | None] = queue.SimpleQueue()
        self._scripts = shell.RemoteScripts()
        streams = {"stdin": subprocess.PIPE, "stdout": session.process.stdin, "stderr": subprocess.DEVNULL}
        heartbeat = ["/bin/sh", "-c", _HEARTBEAT, "sh", f"{CLOCK.real_seconds(_BEAT):g}"]
        self._heartbeat, self._heartbeat_control = start_with_descendants(heartbeat, streams)
        self.say("beat")  # the lease begins before any rank does
        work = (self._send, self._listen, self._discard_stderr)
        self._threads = [threads.start("agent", part) for part in work]

    def tell(self, verb: str, pid: int) -> None:
        """Sends the host an order about one rank. watchdog_script.py has the verbs."""
        self._commands.put((verb, pid))

    def say(self, line: str) -> None:
        self._commands.put(line)

    def start_script(self, script: str, is_cancelled: Callable[[], bool] = bool) -> Callable[[Deadline], shell.Answers]:
        """Runs a script on the host, as `Shell` describes. It needs no further login."""
        wrapped, finish = self._scripts.begin(script, lambda: is_cancelled() or not self.is_connected())
        command, size = f"({wrapped}) &", _CHARACTERS_IN_A_PART
        self.say("".join(f"part .{command[at : at + size]}.\n" for at in range(0, len(command), size)) + "run")
        return finish

    def is_connected(self) -> bool:
        return self.lost_at is None

    def flush(self) -> None:
        self._commands.put(sent := threading.Event())
        sent.wait(_PARTING_TIME)

    def hang_up(self) -> None:
        """Ends the session. The host then ends the ranks that it has not been told to forget."""
        self._has_hung_up = True
        self.say("end")
        self._commands.put(None)

    def await_hang_up(self) -> None:
        self._threads[1].join(_PARTING_TIME)

    def close(self) -> None:
        if self._threads[1].is_alive():
            self._session.control.kill()
        try:
            self._session.process.wait(_PARTING_TIME)
        except subprocess.TimeoutExpired:  # its own session is over, so it is a master that serves the user's others
            threads.start("reap", self._session.process.wait)
        deadline = Deadline(_THREAD_EXIT_TIME)
        for thread in self._threads:
            thread.join(deadline.left())
        self._stop_beating()
        with self._heartbeat:
            pass

    def _stop_beating(self) -> None:
        self._heartbeat_control.kill()
        self.lost_at = self.lost_at or CLOCK.now()

    def _send(self) -> None:
        threads.block_io_signals()
        commands = [self._commands.get()]
        while commands:
            time.sleep(_GATHERING_TIME)
            commands += (self._commands.get() for _ in range(self._commands.qsize()))
            for line in _lines([command for command in commands if isinstance(command, tuple | str)]):
                self._session.send(f"{line}\n")
            for command in commands:
                if isinstance(command, threading.Event):
                    command.set()
            commands = [] if None in commands else [self._commands.get()]
        if stdin := self._session.process.stdin:
            with contextlib.suppress(OSError):
                stdin.close()

    def _listen(self) -> None:
        assert self._session.process.stdout
        with self._session.process.stdout as stdout:
            for line in self._read_lines(stdout):
                words = line.split()
                self._scripts.take(line)
                if len(words) != 2 or not words[0].isdigit():
                    continue
                if words[1] == b"gone":
                    self.gone.add(int(words[0]))
                elif words[1].isdigit() and (on_exit := self.on_exit.get(int(words[0]))):
                    on_exit(int(words[1]))
        self._stop_beating()
        if self.is_silent:
            self._session.control.kill()
        if not self._has_hung_up:
            for on_loss in self.on_loss[:]:
                on_loss()

    def _read_lines(self, pipe: IO[bytes]) -> Iterator[bytes]:
        """Yields lines until the end or a silence. If we were suspended, the beats' echoes wait in the pipe."""
        rest = b""
        with selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            while selector.select(CLOCK.real_seconds(LEASE)) or selector.select(0):
                if not (data := os.read(pipe.fileno(), 1 << 16)):
                    return
                *lines, rest = (rest + data).split(b"\n")
                yield from (line + b"\n" for line in lines)
        self.is_silent = True

    def _discard_stderr(self) -> None:
        with self._session.process.stderr or contextlib.nullcontext(()) as lines:
            for _ in lines:
                pass


def _lines(commands: list[tuple[str, int] | str]) -> Iterator[str]:
    """Makes lines of commands. It joins one verb's ranks, and leaves out a line that repeats the one before."""

    def verb_of(command: tuple[str, int] | str) -> str:
        return command if isinstance(command, str) else command[0]

    for first, alike in itertools.groupby(commands, key=verb_of):
        if pids := [str(command[1]) for command in alike if isinstance(command, tuple)]:
            for at in range(0, len(pids), _IDS_IN_A_LINE):
                yield f"{first} {' '.join(pids[at : at + _IDS_IN_A_LINE])}"
        else:
            yield from first.split("\n")
