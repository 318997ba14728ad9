"""Starts a job's ranks on other hosts, with an ssh session each. No rank starts until all can."""

from __future__ import annotations

import ipaddress
import os
import random
import re
import shlex
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rankpump._launch import scripts
from rankpump._launch.connection import Connector, Request, Session
from rankpump._launch.local import Launcher, OnStart
from rankpump._launch.plan import MASTER_PORTS, Order, Plan, Seat
from rankpump._launch.remote import Agent, RemoteRank
from rankpump._pump import intake

if TYPE_CHECKING:
    from rankpump._launch.hosts import Host
    from rankpump._pump.table import RankState

# No prompt can be answered, since ssh has no terminal; and a host that has died is noticed within a minute.
_DEFAULT_SSH = ("ssh", "-T", "-o", "BatchMode=yes", "-o", "ServerAliveInterval=15")
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class SshLauncher(Launcher):
    def __init__(self, plan: Plan, hosts: list[Host], ssh: str | Sequence[str] | None) -> None:
        super().__init__(plan)
        if plan.pty:
            raise ValueError("pty cannot be used with hosts: a remote terminal would merge stdout and stderr")
        try:
            self._ssh = list(_DEFAULT_SSH if ssh is None else shlex.split(ssh) if isinstance(ssh, str) else ssh)
        except ValueError as error:
            raise ValueError(f"cannot split the ssh command {ssh!r}: {error}") from None
        if not self._ssh:
            raise ValueError("the ssh command is empty")
        self._hosts = {host.name: host for host in hosts}
        self._agents: dict[str, Agent] = {}

    def seats(self, n: int) -> list[Seat]:
        places = [(host, host.slots or n) for host in self._hosts.values()]
        local = [(local_rank, count, host.name) for host, count in places for local_rank in range(count)]
        return [Seat(rank, *place) for rank, place in enumerate(local)]

    def start(self, seats: list[Seat], is_cancelled: Callable[[], bool], on_start: OnStart) -> None:
        orders = self.plan.orders(seats)
        if bad := next((name for order in orders for name in order.env if not _SHELL_NAME.fullmatch(name)), None):
            raise ValueError(f"a remote shell cannot set a variable named {bad!r}")
        self._make_room(orders, more=3 * len(self._hosts) + 2 * len(orders))
        tokens = {name: f"rankpump-{os.urandom(12).hex()}" for name in self._hosts}
        # Spread over the hosts, so that the pace of one does not hold up the others.
        orders_by_turn = sorted(orders, key=lambda order: order.seat.local_rank)
        requests = [Request(host, scripts.for_host(tokens[name]), tokens[name]) for name, host in self._hosts.items()]
        requests += (self._request(order, tokens) for order in orders_by_turn)
        if not (sessions := Connector(self._ssh, is_cancelled).open_all(requests)):
            return
        host_sessions = sessions[: len(self._hosts)]
        waiting = {
            order.seat.rank: session
            for order, session in zip(orders_by_turn, sessions[len(self._hosts) :], strict=True)
        }
        try:
            self._agents = {
                name: Agent(self._core, session) for name, session in zip(self._hosts, host_sessions, strict=True)
            }
            shared = {
                "WORLD_SIZE": str(len(seats)),
                "MASTER_ADDR": os.environ.get("MASTER_ADDR") or self._address_of_first(host_sessions),
                "MASTER_PORT": os.environ.get("MASTER_PORT") or str(random.SystemRandom().choice(MASTER_PORTS)),
            }
            for order in orders:
                if is_cancelled():
                    return
                member = self._release(order, waiting[order.seat.rank], shared)
                del waiting[order.seat.rank]
                on_start(member)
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

    def _request(self, order: Order, tokens: dict[str, str]) -> Request:
        seat, plan = order.seat, self.plan
        host = self._hosts[seat.host or ""]
        cwd = os.path.join(os.getcwd(), plan.cwd or "")
        script = scripts.for_rank(tokens[host.name], seat.rank, cwd, order.args, plan.merge_stderr)
        return Request(host, script, tokens[host.name])

    def _release(self, order: Order, session: Session, shared: dict[str, str]) -> RankState:
        agent, member = self._agents[order.seat.host or ""], order.reserve(self._core)
        member.control = control = RemoteRank(session, agent, order.args)
        agent.ranks[member.number] = member, control
        member.cleanups.append(control.release)
        go = scripts.environment_line({**shared, **order.seat.variables(), **order.env})
        intake.admit_process(self._core, member, session.process, {}, go.encode(errors="surrogateescape"))
        if not order.has_stdin:
            member.rank.close_stdin()
        return member

    def _address_of_first(self, sessions: list[Session]) -> str:
        """From SSH_CONNECTION, since a host's name may be an alias that only our own ssh knows."""
        ends = [(session.answer[0], session.answer[2]) for session in sessions if len(session.answer) == 4]
        if len(ends) < len(sessions):
            return next(iter(self._hosts))
        first = ends[0][1]
        if not _is_loopback(first):
            return first
        # The first host is this one, so the others must use the address at which they see us.
        return next((ours for ours, _ in ends if not _is_loopback(ours)), first)


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
