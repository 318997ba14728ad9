"""A node of the allocation and a rank on it, as the pump polls and signals them."""

import signal
from collections.abc import Callable

from rankpump._launch.allocation.messages import Action, Hello, Order, Refused, Report, Script, Signal
from rankpump._launch.shell import Answers, RemoteControl, RemoteScripts
from rankpump._os.process import Process
from rankpump._util.waiting import Deadline

LOST_CODE = 255
"""The exit code of a rank whose node was lost, as with ssh."""


class RelayNode:
    """The launcher's view of one relay. Only the step's reader changes it, once the ranks run."""

    def __init__(self, number: int, host: str, send: Callable[[Order], None]) -> None:
        self.number, self.host, self.send = number, host, send
        self.hello: Hello | None = None
        self.answer: Report | None = None  # to the last round of the start
        self.refusal: Refused | None = None
        self.ranks: list[RelayedRank] = []
        self.why_lost = ""  # empty while it is there
        self.silent_for = 0.0
        self.taken = 0  # the bytes of output that have come from it
        self.credited = 0  # how many had come when it was last sent a `Credit`
        self.scripts = RemoteScripts()

    def start_script(self, script: str) -> Callable[[Deadline], Answers]:
        command, finish = self.scripts.begin(script, lambda: bool(self.why_lost))
        self.send(Script(self.number, command))
        return finish


class _RemoteProcess(Process):
    def __init__(self, args: list[str], pid: int) -> None:
        self.args, self.pid, self.returncode = args, pid, None

    def poll(self) -> int | None:
        return self.returncode

    def send_signal(self, sig: int) -> None:
        raise NotImplementedError("the process is on another host")


class RelayedRank(RemoteControl):
    def __init__(
        self,
        node: RelayNode,
        number: int,
        process: tuple[list[str], int],
        has_had_term: Callable[[], bool],
        on_unanswered: Callable[["RelayedRank"], None],
    ) -> None:
        """`process` is its command and its pid. `has_had_term` says whether the launcher has had a SIGTERM."""
        super().__init__(_RemoteProcess(*process))
        self.shell = self.node = node
        self.number, self.group = number, self.process.pid
        self.has_sent_all = False  # of its output
        self.is_gone = False  # its relay has found no process of it left
        self.is_lost = False  # its relay can no longer tell us anything of it
        self._was_stopped, self._has_had_term, self._on_unanswered = False, has_had_term, on_unanswered

    def poll(self) -> int | None:
        return self.process.poll()

    def send_signal(self, number: int) -> None:
        self._send("signal process", number)

    def signal_program(self, number: int) -> None:
        self._send("signal program", number)

    def signal_group(self, number: int) -> None:
        self._send("signal session", number)

    def terminate(self) -> None:
        self._was_stopped = True
        self._send("stop unless Slurm does" if self._has_had_term() else "stop", signal.SIGTERM)

    def kill(self) -> None:
        self._send("kill", 0)

    def give_up(self) -> None:
        if self.poll() is None:
            self._on_unanswered(self)

    def may_have_survivors(self) -> bool:
        return self._was_stopped and not (self.is_gone or self.is_lost or self.node.why_lost)

    def may_still_run(self) -> bool:
        return self.is_lost

    def _send(self, action: Action, number: int) -> None:
        self.node.send(Signal(action, number, [self.number]))
