"""Starts a job's ranks on other hosts, with an ssh session each, and one more for each host to signal them through."""

import ipaddress
import itertools
import math
import os
import random
import re
import shlex
from collections.abc import Callable

from rankpump._launch import descriptors, scripts
from rankpump._launch.agent import LEASE, Agent
from rankpump._launch.commands import MASTER_PORTS, Placement, RankCommand, StartRequest, commands_for
from rankpump._launch.connection import ANSWER_TIMEOUT, Session, SessionSpec, cannot_start_on
from rankpump._launch.connector import Connector
from rankpump._launch.environment import DEFAULTS, World, own_variables, shared_variables
from rankpump._launch.hosts import Host, parse_file, parse_list, rank_counts
from rankpump._launch.local import Launcher
from rankpump._launch.lost_ranks import LostRanks
from rankpump._launch.openssh import Master
from rankpump._launch.options import JobOptions
from rankpump._launch.remote_rank import RemoteRank
from rankpump._model.errors import OptionError
from rankpump._os.files import folder_as_typed
from rankpump._os.host import name as own_host_name
from rankpump._os.watchdog_script import limit_word
from rankpump._pump.stopping import TIMEOUT_AFTER_SIGNAL
from rankpump._state.rank_state import RankState
from rankpump._util.clock import CLOCK
from rankpump._util.waiting import Deadline

_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_MOST_LOGIN_TEXTS, _MOST_LOGIN_LINES = 3, 20


class SshLauncher(Launcher):
    """Starts ranks over ssh. No rank starts until all can."""

    is_remote = True

    def __init__(self, options: JobOptions) -> None:
        super().__init__(options)
        ssh = options.ssh
        listed = parse_list(options.hosts or []) if options.hostfile is None else parse_file(options.hostfile)
        if options.pty:
            raise OptionError(
                "`pty` cannot be used with hosts, by `hosts` or `hostfile`: "
                "a remote terminal would merge stdout and stderr"
            )
        try:
            self._ssh = list(["ssh"] if ssh is None else shlex.split(ssh) if isinstance(ssh, str) else ssh)
        except ValueError as error:
            raise ValueError(f"cannot split the ssh command {ssh!r}: {error}") from None
        if not self._ssh:
            raise ValueError("the ssh command is empty")
        self._hosts = {host.name: host for host in listed}
        self._agents: dict[str, Agent] = {}
        self._masters: list[Master] = []
        self._ranks: list[tuple[RankState, RemoteRank]] = []
        self._limit = 0.0  # from SIGTERM to SIGKILL, for ranks that have lost us

    def placements(self, n: int | None) -> list[Placement]:
        places = zip(itertools.count(), self._hosts, rank_counts(self._hosts.values(), n))
        local = [(local_rank, count, name, node) for node, name, count in places for local_rank in range(count)]
        return [Placement(rank, *place) for rank, place in enumerate(local)]

    def start(self, placements: list[Placement], request: StartRequest) -> None:
        commands = commands_for(placements, self.options, request.is_stdin_inherited)
        if bad := next((name for command in commands for name in command.env if not _SHELL_NAME.fullmatch(name)), None):
            raise ValueError(f"a remote shell cannot set a variable named {bad!r}")
        descriptors.refuse_unusable(commands, self.is_remote, request.attempt)
        self._make_room(commands, request, more=8 * len(self._hosts) + 4 * len(commands))
        tokens = {name: f"rankpump-{os.urandom(12).hex()}" for name in self._hosts}
        stop_timeout = request.parts.stopper.timeout()
        self._limit = TIMEOUT_AFTER_SIGNAL if stop_timeout == math.inf else stop_timeout
        limits = limit_word(self._limit, self._limit), math.ceil(CLOCK.real_seconds(LEASE))
        specs = [
            SessionSpec(self._hosts[name], scripts.for_host(token, *limits), token) for name, token in tokens.items()
        ]
        specs += (self._spec(command, tokens) for command in commands)
        connector = Connector(self._ssh, request.is_cancelled)
        if not (sessions := connector.open_all(specs)):
            return
        self._masters = connector.masters
        host_sessions = sessions[: len(self._hosts)]
        waiting = {
            command.placement.rank: session
            for command, session in zip(commands, sessions[len(self._hosts) :], strict=True)
        }
        try:
            for name, session in zip(self._hosts, host_sessions, strict=True):
                self._agents[name] = Agent(session)
            self._have_watched(commands, waiting, request)
            if not request.attempt:
                self._pass_on_login_texts(host_sessions, request.parts.loop.warn)
            world = World(
                len(placements),
                len(self._hosts),
                self._run_id,
                request.attempt,
                is_ours_alone=True,
                master_address=lambda: self._master_address_of(host_sessions, request),
                master_port=lambda: random.SystemRandom().choice(MASTER_PORTS),
            )
            shared = shared_variables(self.options, world, commands)
            for command in commands:
                if not request.may_start_more():
                    return
                self._let_run(command, waiting[command.placement.rank], shared, request)
                del waiting[command.placement.rank]
        finally:
            for session in waiting.values():
                session.abort()

    def flush_signals(self) -> None:
        for agent in self._agents.values():
            agent.flush()

    def end_attempt(self, warn: Callable[[str], None], is_cancelled: Callable[[], bool] | None) -> None:
        agents, ranks, self._agents, self._ranks = self._agents.values(), self._ranks, {}, []
        for _, control in ranks:
            if not control.may_still_run():
                control.agent.tell("forget", control.group)
        for agent in agents:
            agent.hang_up()
        for agent in agents:
            agent.await_hang_up()
        for _, control in ranks:
            control.session.control.kill()  # not before now: any ssh may be the master of a shared connection
            control.session.process.wait()
        for agent in agents:
            agent.close()
        while self._masters:
            self._masters.pop().abort()
        if unconfirmed := [(rank, control) for rank, control in ranks if control.may_still_run()]:
            lost = self._lost_among(unconfirmed)
            warn(f"{lost}: waiting for that" if is_cancelled else str(lost))
            if is_cancelled:
                lost.wait_until_sure(is_cancelled)

    def _lost_among(self, ranks: list[tuple[RankState, RemoteRank]]) -> LostRanks:
        places: dict[Host, tuple[str, list[int]]] = {}
        for rank, control in ranks:
            places.setdefault(self._hosts[rank.host or ""], (control.agent.machine, []))[1].append(control.group)
        last_beat = max(control.agent.lost_at or 0 for _, control in ranks)
        return LostRanks(self._ssh, [rank.number for rank, _ in ranks], places, last_beat + LEASE + self._limit)

    def _have_watched(self, commands: list[RankCommand], sessions: dict[int, Session], request: StartRequest) -> None:
        """Returns when each host has confirmed that it watches its ranks. It may have been lost since its login."""
        for command in commands:
            self._agents[command.placement.host or ""].tell("watch", int(sessions[command.placement.rank].answer[0]))
        deadline = Deadline(ANSWER_TIMEOUT)
        asked = {
            name: agent.start_script("echo | answer done", request.is_cancelled) for name, agent in self._agents.items()
        }
        for name, finish in asked.items():
            if "done" not in finish(deadline) and not request.is_cancelled():
                raise cannot_start_on(name, scripts.SSH_FAILED, "the connection was lost before the ranks could start")

    def _spec(self, command: RankCommand, tokens: dict[str, str]) -> SessionSpec:
        placement, options = command.placement, self.options
        host = self._hosts[placement.host or ""]
        # A host may know the folder by the user's name for it alone, as with an automounter, or by its real path.
        folders = [os.path.join(base, options.cwd or "") for base in (folder_as_typed(None), os.getcwd())]
        if ".." in (options.cwd or "").split(os.sep):
            folders[0] = folder_as_typed(options.cwd)  # a shell's `cd ..` does not follow links back as the system does
        script = scripts.for_rank(tokens[host.name], folders, command, options.merge_stderr)
        return SessionSpec(host, script, tokens[host.name])

    def _let_run(self, command: RankCommand, session: Session, shared: dict[str, str], request: StartRequest) -> None:
        """Adds the rank. The first line of its stdin makes the waiting script become it."""
        agent, rank = self._agents[command.placement.host or ""], request.reserve(command)
        rank.control = control = RemoteRank(session, agent, command.args, lambda: request.note_remote_exit(rank))
        rank.cleanups.append(control.release)
        agent.on_exit[rank.number] = control.report_exit
        agent.on_loss.append(control.give_up)
        self._ranks.append((rank, control))
        line = scripts.environment_line(DEFAULTS, shared | own_variables(command), command.placement.local_size)
        request.parts.processes.admit(rank, session.process, first_input=line.encode(errors="surrogateescape"))
        if command.stdin != "pipe":
            rank.handle.close_stdin()
        if not agent.is_connected():
            control.give_up()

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
        """Reads the first host's address from SSH_CONNECTION, since its name may be an alias of our own ssh."""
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
            request.parts.loop.warn(
                f"{name} was reached on loopback, as through a tunnel, so MASTER_ADDR={address} may not lead there "
                f"from the other hosts: set MASTER_ADDR to the address at which they reach {name}"
            )
        return address


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
