"""Starts a job's ranks on other hosts, with an ssh session each, and one more for each host to signal them through."""

import contextlib
import ipaddress
import os
import queue
import random
import re
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Iterable, Sequence

from rankpump._launch import descriptors, scripts
from rankpump._launch.connection import SSH_FAILED, Connector, Login, Session
from rankpump._launch.hosts import parse_file, parse_list
from rankpump._launch.local import Launcher
from rankpump._launch.plan import DEFAULTS, MASTER_PORTS, Environment, Order, Plan, Seat
from rankpump._launch.request import StartRequest
from rankpump._os.files import folder_as_typed
from rankpump._os.host import name as own_host_name
from rankpump._os.process import ProcessControl
from rankpump._pump.table import RankState
from rankpump._util import threads
from rankpump._util.waiting import Deadline

# No prompt can be answered, since ssh has no terminal; and a host that has died is noticed within a minute.
_DEFAULT_SSH = ("ssh", "-T", "-o", "BatchMode=yes", "-o", "ServerAliveInterval=15")
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PARTING_TIME = 3.0
_THREAD_EXIT_TIME = 1.0
_MOST_LOGIN_TEXTS, _MOST_LOGIN_LINES = 3, 20


class Agent:
    """The session that runs `scripts.for_host`. If it ends before it is dismissed, the host kills its ranks."""

    def __init__(self, session: Session, on_exit: Callable[[RankState], None]) -> None:
        self.ranks: dict[int, tuple[RankState, RemoteRank]] = {}
        self._session, self._on_exit = session, on_exit
        # A thread sends them, so that a dead network blocks no caller.
        self._commands: queue.SimpleQueue[str | threading.Event | None] = queue.SimpleQueue()
        work = (self._send, self._listen, self._discard_stderr)
        self._threads = [threads.start("agent", part) for part in work]

    def tell(self, command: str) -> None:
        self._commands.put(command + "\n")

    def is_connected(self) -> bool:
        return self._session.process.poll() is None

    def flush(self) -> None:
        self._commands.put(sent := threading.Event())
        sent.wait(_PARTING_TIME)

    def part(self) -> None:
        """Ends the session. The host then kills what is left of the ranks that were stopped or that still run."""
        for rank, control in self.ranks.values():
            if not (control.must_not_survive or rank.is_running):
                self.tell(f"forget {control.group}")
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
        for command in iter(self._commands.get, None):
            if isinstance(command, str):
                self._session.send(command)
            else:
                command.set()
        if stdin := self._session.process.stdin:
            with contextlib.suppress(OSError):
                stdin.close()

    def _listen(self) -> None:
        with self._session.process.stdout or contextlib.nullcontext(()) as lines:
            for words in (line.split() for line in lines):
                if len(words) == 2 and words[0].isdigit() and int(words[0]) in self.ranks:
                    rank, control = self.ranks[int(words[0])]
                    control.is_gone |= words[1] == b"gone"
                    if words[1].isdigit():
                        control.reported = int(words[1])
                        self._on_exit(rank)

    def _discard_stderr(self) -> None:
        with self._session.process.stderr or contextlib.nullcontext(()) as lines:
            for _ in lines:
                pass


class RemoteRank(ProcessControl):
    """Its process is the local ssh. `session.answer` has the remote group and pid."""

    is_ours = True
    late_output = (3.0, 4 << 20)  # more than ssh's window

    def __init__(self, session: Session, agent: Agent, order: Order) -> None:
        super().__init__(session.process)
        self.args, self.session, self._number = order.args, session, order.seat.rank
        self.is_gone = False  # after a request to end, its host has found no process of it left
        self.reported: int | None = None  # the exit code, as the agent has heard it on the rank's host
        self._ssh, self._agent = session.control, agent
        self.group, self._pid = map(int, session.answer)
        self.must_not_survive = self._was_killed = False
        agent.tell(f"watch {self.group}")

    def poll(self) -> int | None:
        code = self.process.poll()
        if self.reported is not None:
            return self.reported
        if code == SSH_FAILED and not self._was_killed:
            self.remark = " (from ssh, so the connection may have been lost)"
        return -9 if code is not None and self._was_killed else code

    def send_signal(self, number: int) -> None:
        self._agent.tell(f"process {self._pid} {_name(number)}")

    def signal_group(self, number: int) -> None:
        self._agent.tell(f"session {self.group} {_name(number)}")

    def terminate(self) -> None:
        self.must_not_survive = True
        self._agent.tell(f"session {self.group} TERM CONT")
        self._agent.tell(f"await {self.group} {self._number}")

    def kill(self) -> None:
        self._agent.tell(f"session {self.group} KILL")
        if self.process.returncode is None:
            self._was_killed = True
            self._ssh.kill()

    def may_have_survivors(self) -> bool:
        return not self.is_gone and self._agent.is_connected()

    def release(self) -> None:
        """The rank has ended here. If its connection was lost, it may still run there, so it is killed."""
        is_in_doubt = self.reported is None and (self.process.returncode or 0) not in range(SSH_FAILED)
        if is_in_doubt:
            self._agent.tell(f"session {self.group} KILL")
        self._agent.tell(f"left {self.group}")


def _name(number: int) -> str:
    return next((known.name.removeprefix("SIG") for known in signal.Signals if known == number), str(number))


class SshLauncher(Launcher):
    """No rank starts until all can."""

    is_remote = True

    def __init__(
        self,
        plan: Plan,
        hosts: str | Iterable[str] | None,
        hostfile: str | os.PathLike[str] | None,
        ssh: str | Sequence[str] | None,
    ) -> None:
        super().__init__(plan)
        listed = parse_list(hosts or []) if hostfile is None else parse_file(hostfile)
        if plan.pty:
            raise ValueError("pty cannot be used with hosts: a remote terminal would merge stdout and stderr")
        try:
            self._ssh = list(_DEFAULT_SSH if ssh is None else shlex.split(ssh) if isinstance(ssh, str) else ssh)
        except ValueError as error:
            raise ValueError(f"cannot split the ssh command {ssh!r}: {error}") from None
        if not self._ssh:
            raise ValueError("the ssh command is empty")
        self._hosts = {host.name: host for host in listed}
        self._agents: dict[str, Agent] = {}

    def seats(self, n: int) -> list[Seat]:
        places = [(host, host.slots or n) for host in self._hosts.values()]
        local = [(local_rank, count, host.name) for host, count in places for local_rank in range(count)]
        return [Seat(rank, *place) for rank, place in enumerate(local)]

    def start(self, seats: list[Seat], request: StartRequest) -> None:
        orders = self.plan.orders(seats)
        if bad := next((name for order in orders for name in order.env if not _SHELL_NAME.fullmatch(name)), None):
            raise ValueError(f"a remote shell cannot set a variable named {bad!r}")
        descriptors.check(orders, self.is_remote, request.attempt)
        self._make_room(orders, request, more=3 * len(self._hosts) + 2 * len(orders))
        tokens = {name: f"rankpump-{os.urandom(12).hex()}" for name in self._hosts}
        # Spread over the hosts, so that the pace of one does not hold up the others.
        orders_by_turn = sorted(orders, key=lambda order: order.seat.local_rank)
        logins = [Login(host, scripts.for_host(tokens[name]), tokens[name]) for name, host in self._hosts.items()]
        logins += (self._login(order, tokens) for order in orders_by_turn)
        if not (sessions := Connector(self._ssh, request.is_cancelled).open_all(logins)):
            return
        host_sessions = sessions[: len(self._hosts)]
        waiting = {
            order.seat.rank: session
            for order, session in zip(orders_by_turn, sessions[len(self._hosts) :], strict=True)
        }
        try:
            self._agents = {
                name: Agent(session, request.on_remote_exit)
                for name, session in zip(self._hosts, host_sessions, strict=True)
            }
            if not request.attempt:
                self._pass_on_login_texts(host_sessions, request.warn)
            environment = Environment(
                orders,
                len(seats),
                lambda: self._master_address_of(host_sessions, request),
                lambda: random.SystemRandom().choice(MASTER_PORTS),
                None,
            )
            for order in orders:
                if request.is_cancelled():
                    return
                rank = self._let_run(order, waiting[order.seat.rank], environment, request)
                del waiting[order.seat.rank]
                request.on_start(rank)
        finally:
            for session in waiting.values():
                session.abort()

    def flush_signals(self) -> None:
        for agent in self._agents.values():
            agent.flush()

    def end_attempt(self) -> None:
        agents, self._agents = self._agents.values(), {}
        for agent in agents:
            agent.part()
        for agent in agents:
            agent.close()

    def _login(self, order: Order, tokens: dict[str, str]) -> Login:
        seat, plan = order.seat, self.plan
        host = self._hosts[seat.host or ""]
        # A host may know the folder by the user's name for it alone, as with an automounter, or by its real path.
        folders = [os.path.join(base, plan.cwd or "") for base in (folder_as_typed(None), os.getcwd())]
        if ".." in (plan.cwd or "").split(os.sep):
            folders[0] = folder_as_typed(plan.cwd)  # a shell's `cd ..` does not follow links back as the system does
        script = scripts.for_rank(tokens[host.name], seat.rank, folders, order.args, plan.merge_stderr)
        return Login(host, script, tokens[host.name])

    def _let_run(self, order: Order, session: Session, environment: Environment, request: StartRequest) -> RankState:
        """Adds the rank. The first line of its stdin makes the waiting script become it."""
        agent, rank = self._agents[order.seat.host or ""], request.reserve(order)
        rank.control = control = RemoteRank(session, agent, order)
        rank.cleanups.append(control.release)
        agent.ranks[rank.number] = rank, control
        first_line = scripts.environment_line(DEFAULTS, environment.additions(order)).encode(errors="surrogateescape")
        request.processes().admit(rank, session.process, first_input=first_line)
        if not order.has_stdin:
            rank.handle.close_stdin()
        return rank

    def _pass_on_login_texts(self, sessions: list[Session], warn: Callable[[str], None]) -> None:
        """A banner, or an error of a login script. Each text is shown once, however many hosts have it."""
        hosts_by_text: dict[str, list[str]] = {}
        for name, session in zip(self._hosts, sessions, strict=True):
            if text := session.login_text(_MOST_LOGIN_LINES):
                hosts_by_text.setdefault(text, []).append(name)
        for text, names in list(hosts_by_text.items())[:_MOST_LOGIN_TEXTS]:
            others = f" and {len(names) - 1} more" if names[1:] else ""
            warn(f"the login to {names[0]}{others} said:\n  " + text.replace("\n", "\n  "))

    def _master_address_of(self, sessions: list[Session], request: StartRequest) -> str:
        """From SSH_CONNECTION, since a host's name may be an alias that only our own ssh knows."""
        ends = [(session.answer[1], session.answer[3]) for session in sessions if len(session.answer) == 5]
        if len(ends) < len(sessions) or ends[0][1] == "UNKNOWN":  # what sshd says when it runs on a pipe
            return next(iter(self._hosts))
        if not _is_loopback(first := ends[0][1]):
            return first
        # If the first host is this one, the others must use the address at which they see us.
        address = next((ours for ours, _ in ends if not _is_loopback(ours)), first)
        is_in_doubt = _is_loopback(address) or sessions[0].answer[0] != own_host_name()
        if is_in_doubt and len(sessions) > 1 and not request.attempt:
            name = next(iter(self._hosts))
            request.warn(
                f"{name} was reached on loopback, as through a tunnel, so MASTER_ADDR={address} may not lead there "
                f"from the other hosts: set MASTER_ADDR to the address at which they reach {name}"
            )
        return address


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
