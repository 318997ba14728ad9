"""Ranks on another host, and the session with that host through which they are signalled."""

import contextlib
import itertools
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable

from rankpump._launch import shell
from rankpump._launch.connection import SSH_FAILED, Session
from rankpump._os.process import ProcessControl
from rankpump._pump.table import RankState
from rankpump._util import threads
from rankpump._util.waiting import Deadline

_GATHERING_TIME = 0.01  # so that a command for all ranks goes as one line, which costs the host one scan
_PARTING_TIME = 3.0
_CONNECTION_CHECK = 0.2
_THREAD_EXIT_TIME = 1.0


class Agent:
    """The session that runs `scripts.for_host`. When it ends, the host kills the ranks that it still watches."""

    def __init__(self, session: Session, on_exit: Callable[[RankState], None]) -> None:
        self.ranks: dict[int, tuple[RankState, RemoteRank]] = {}
        self.gone: set[int] = set()  # the sessions that were stopped, and in which the host has found no process left
        self._session, self._on_exit = session, on_exit
        # A thread sends them, so that a dead network blocks no caller.
        self._commands: queue.SimpleQueue[tuple[str, int | str] | threading.Event | None] = queue.SimpleQueue()
        self._script_names = itertools.count()
        self._scripts: dict[bytes, queue.SimpleQueue[bytes]] = {}  # the output of each that runs, by its first word
        work = (self._send, self._listen, self._discard_stderr)
        self._threads = [threads.start("agent", part) for part in work]

    def tell(self, verb: str, pid: int) -> None:
        """watchdog.py has the verbs."""
        self._commands.put((verb, pid))

    def start_script(self, script: str) -> Callable[[Deadline], shell.Answers]:
        """As a `Shell`. It needs no further login."""
        name = str(next(self._script_names))
        last_line = (first_word := shell.ANSWER + name.encode()) + b"\n"
        output = self._scripts[first_word] = queue.SimpleQueue()
        self._commands.put(("run", f"({shell.wrap(script, name)}) &"))

        def finish(deadline: Deadline) -> shell.Answers:
            lines: list[bytes] = []
            while last_line not in lines[-1:] and self.is_connected():
                try:
                    lines.append(output.get(timeout=deadline.left_within(_CONNECTION_CHECK)))
                except queue.Empty:
                    if deadline.has_passed():
                        break
            del self._scripts[first_word]
            return shell.collect(lines)

        return finish

    def is_connected(self) -> bool:
        return self._session.process.poll() is None

    def flush(self) -> None:
        self._commands.put(sent := threading.Event())
        sent.wait(_PARTING_TIME)

    def hang_up(self) -> None:
        """Ends the session. The host then kills what is left of the ranks that were stopped or that still run."""
        for rank, control in self.ranks.values():
            if not (control.was_stopped or rank.is_running):
                self.tell("forget", control.group)
        self._commands.put(None)

    def close(self) -> None:
        listener = self._threads[1]
        listener.join(_PARTING_TIME)
        for _, control in self.ranks.values():
            control.session.control.kill()  # not before now: any ssh may be the master of a shared connection
            control.session.process.wait()
        if listener.is_alive():
            self._session.control.kill()
        try:
            self._session.process.wait(_PARTING_TIME)
        except subprocess.TimeoutExpired:  # its own session is over, so it is a master that serves the user's others
            threads.start("reap", self._session.process.wait)
        deadline = Deadline(_THREAD_EXIT_TIME)
        for thread in self._threads:
            thread.join(deadline.left())

    def _send(self) -> None:
        threads.block_io_signals()
        commands = [self._commands.get()]
        while commands:
            time.sleep(_GATHERING_TIME)
            commands += (self._commands.get() for _ in range(self._commands.qsize()))
            orders = [command for command in commands if isinstance(command, tuple)]
            for verb, alike in itertools.groupby(orders, key=lambda order: order[0]):
                self._session.send(f"{verb} {' '.join(str(subject) for _, subject in alike)}\n")
            for command in commands:
                if isinstance(command, threading.Event):
                    command.set()
            commands = [] if None in commands else [self._commands.get()]
        if stdin := self._session.process.stdin:
            with contextlib.suppress(OSError):
                stdin.close()

    def _listen(self) -> None:
        with self._session.process.stdout or contextlib.nullcontext(()) as lines:
            for line in lines:
                words = line.split()
                if words and (output := self._scripts.get(words[0])):
                    output.put(line)
                if len(words) != 2 or not words[0].isdigit():
                    continue
                if words[1] == b"gone":
                    self.gone.add(int(words[0]))
                elif words[1].isdigit() and int(words[0]) in self.ranks:
                    rank, control = self.ranks[int(words[0])]
                    control.reported = int(words[1])
                    self._on_exit(rank)

    def _discard_stderr(self) -> None:
        with self._session.process.stderr or contextlib.nullcontext(()) as lines:
            for _ in lines:
                pass


class RemoteRank(ProcessControl):
    """Its process is the local ssh. `session.answer` has the id of its remote session, and its pid."""

    is_ours = True
    late_output = (3.0, 4 << 20)  # more than ssh's window

    def __init__(self, session: Session, agent: Agent, args: list[str]) -> None:
        super().__init__(session.process)
        self.args, self.session = args, session
        self.reported: int | None = None  # the exit code, as the agent has heard it on the rank's host
        self._ssh, self.agent = session.control, agent
        self.group, self._pid = map(int, session.answer)
        self.was_stopped = self._was_killed = False
        agent.tell("watch", self.group)

    def poll(self) -> int | None:
        code = self.process.poll()
        if self.reported is not None:
            return self.reported
        if code == SSH_FAILED and not (self._was_killed or self.remark):
            why = self.session.why_lost()
            self.remark = f" (from ssh, so the connection may have been lost{': ' * bool(why)}{why})"
        return -9 if code is not None and self._was_killed else code

    def send_signal(self, number: int) -> None:
        self.agent.tell(f"process-{_name(number)}", self._pid)

    def signal_group(self, number: int) -> None:
        self.agent.tell(f"session-{_name(number)}", self.group)

    def terminate(self) -> None:
        self.was_stopped = True
        self.agent.tell("stop", self.group)

    def kill(self) -> None:
        self.agent.tell("session-KILL", self.group)
        if self.process.returncode is None:
            self._was_killed = True
            self._ssh.kill()

    def may_have_survivors(self) -> bool:
        return self.group not in self.agent.gone and self.agent.is_connected()

    def release(self) -> None:
        """The rank has ended here. If its connection was lost, it may still run there, so it is killed."""
        is_in_doubt = self.reported is None and (self.process.returncode or 0) not in range(SSH_FAILED)
        if is_in_doubt:
            self.agent.tell("session-KILL", self.group)
        self.agent.tell("forget-if-empty", self.group)


def _name(number: int) -> str:
    return next((known.name.removeprefix("SIG") for known in signal.Signals if known == number), str(number))
