"""Signals a node's ranks for the launcher and for Slurm, so that each rank gets each signal once."""

import math
import signal
import time
from collections import deque

from rankpump._launch.allocation.messages import Gone, GotSignal, Signal
from rankpump._os import descendants, signals
from rankpump._pump.parts import PumpParts
from rankpump._pump.signalling import scan_sessions
from rankpump._relay.uplink import Uplink
from rankpump._relay.witness import SAME_SIGNAL_WINDOW, Witness
from rankpump._state.rank_state import RankState
from rankpump._util.waiting import Deadline, Steps, Until, pause

SLURMS_LAG = 0.3
"""How far apart one signal of Slurm's may reach the launcher, a relay and its ranks."""
_WITNESS_LAG = 0.1


class NodeSignalling:
    """All its calls run on the pump's loop."""

    def __init__(self, parts: PumpParts, uplink: Uplink) -> None:
        self._parts, self._loop, self._uplink = parts, parts.loop, uplink
        self.witness = Witness()
        self._orders: deque[tuple[Signal, Deadline]] = deque()  # each with how long to wait for Slurm's own signal
        self._heard_at: dict[int, float] = {}  # when each signal last came to the relay itself
        self._ordered_at: dict[int, float] = {}  # and when it was last sent on the launcher's order
        self._loop.run_in_background(self._carry_out_orders())

    def order(self, order: Signal) -> None:
        self._orders.append((order, Deadline(SLURMS_LAG)))

    def hear(self, number: int) -> Steps[None]:
        """Takes a signal that has come to the relay itself."""
        self._heard_at[number] = time.monotonic()
        if number not in signals.FORWARDED:
            self._uplink.report(GotSignal(number))
        yield from pause(_WITNESS_LAG)
        have_all_had_it = self.witness.has_just_had(number)
        if number in signals.FORWARDED and not (have_all_had_it or _is_recent(self._ordered_at, number)):
            yield from self._parts.signaller.send_signal(number)

    def _carry_out_orders(self) -> Steps[None]:
        while (yield Until(lambda: self._orders)):
            (action, number, numbers), wait_for_slurm = self._orders.popleft()
            ranks = list(filter(None, map(self._parts.table.attempt.ranks.get, numbers)))
            if not ranks:
                continue
            if action == "stop unless Slurm does" or (action == "signal program" and number in signals.FORWARDED):
                yield Until(lambda: _is_recent(self._heard_at, number), wait_for_slurm)  # noqa: B023
            if action in ("stop", "stop unless Slurm does"):
                yield from self._stop(ranks)
            elif action == "kill":
                self._parts.stopper.begin(ranks, 0)
            elif action == "signal session":
                yield from scan_sessions(self._loop, controls := [rank.control for rank in ranks if rank.control])
                for control in controls:
                    control.signal_group(number)
            elif not (number in signals.FORWARDED and _is_recent(self._heard_at, number)):  # else `hear` sends it
                self._ordered_at[number] = time.monotonic()
                yield from self._parts.signaller.send_signal_to(ranks, number)

    def _stop(self, ranks: list[RankState]) -> Steps[None]:
        """Asks ranks to end, unless Slurm has. The launcher says when their time is over."""
        if _is_recent(self._heard_at, signal.SIGTERM):
            yield from pause(self._heard_at[signal.SIGTERM] + _WITNESS_LAG - time.monotonic())
            if self.witness.has_just_had(signal.SIGTERM):
                descendants.count_as_asked([rank.control for rank in ranks if rank.control])
        self._parts.stopper.begin(ranks, None)
        self._loop.run_in_background(self._report_when_gone(ranks))

    def _report_when_gone(self, ranks: list[RankState]) -> Steps[None]:
        is_stopping = self._parts.stopper.is_stopping
        while ranks and (yield Until(lambda: not all(map(is_stopping, ranks)))):  # noqa: B023
            for rank in ranks:
                if not is_stopping(rank):
                    self._uplink.report(Gone(rank.number))
            ranks = list(filter(is_stopping, ranks))


def _is_recent(times: dict[int, float], number: int) -> bool:
    return time.monotonic() < times.get(number, -math.inf) + SAME_SIGNAL_WINDOW
