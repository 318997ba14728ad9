"""A rank on another host, as the pump polls and signals it."""

from collections.abc import Callable

from rankpump._launch.agent import LEASE, Agent
from rankpump._launch.connection import Session
from rankpump._launch.scripts import SSH_FAILED
from rankpump._launch.shell import RemoteControl
from rankpump._os.signals import short_name


class RemoteRank(RemoteControl):
    """A rank whose process here is its ssh. `session.answer` has the id of its remote session, and its pid."""

    late_output = (3.0, 4 << 20)  # more than ssh's window

    def __init__(self, session: Session, agent: Agent, args: list[str], on_exit: Callable[[], None]) -> None:
        super().__init__(session.process)
        self.args, self.session = args, session
        self.shell = self.agent = agent
        self.group, self._pid = map(int, session.answer)
        self.was_stopped = self._was_killed = self._was_given_up = False
        self._reported: int | None = None  # the exit code, as the agent has heard it on the rank's host
        self._on_exit = on_exit

    def report_exit(self, code: int) -> None:
        self._reported = code
        self._on_exit()

    def poll(self) -> int | None:
        code = self.process.poll()
        if self._reported is not None:
            return self._reported
        if code is not None and self._was_killed and not self._was_given_up:
            return -9
        code = SSH_FAILED if self._was_given_up and code == -9 else code
        if code == SSH_FAILED and not self.remark:
            why = f"no answer for {LEASE:g} s" if self.agent.is_silent else self.session.why_lost()
            self.remark = f" (from ssh, so the connection may have been lost{': ' * bool(why)}{why})"
        return code

    def send_signal(self, number: int) -> None:
        self.agent.tell(f"process-{short_name(number)}", self._pid)

    def signal_program(self, number: int) -> None:
        self.agent.tell(f"program-{short_name(number)}", self._pid)

    def signal_group(self, number: int) -> None:
        self.agent.tell(f"session-{short_name(number)}", self.group)

    def terminate(self) -> None:
        self.was_stopped = True
        self.agent.tell("stop", self.group)

    def kill(self) -> None:
        self._was_killed |= self.process.returncode is None
        self.agent.tell("session-KILL", self.group)

    def give_up(self) -> None:
        if self._reported is None and self.process.returncode is None:
            self._was_given_up = True
            self.session.control.kill()

    def may_have_survivors(self) -> bool:
        return self.may_still_run() and self.agent.is_connected()

    def may_still_run(self) -> bool:
        return self.group not in self.agent.gone and (self.was_stopped or self._is_exit_unknown())

    def release(self) -> None:
        """Tells the host that the rank has ended here. If its connection was lost, the host ends it there."""
        if self._is_exit_unknown():
            self.agent.tell("abandon", self.group)
        else:
            self.agent.say("sweep")

    def _is_exit_unknown(self) -> bool:
        return self._reported is None and self.process.returncode not in range(SSH_FAILED)
