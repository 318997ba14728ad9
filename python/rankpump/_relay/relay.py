"""A relay's main loop: it carries out the orders on its stdin, and reports what becomes of its ranks."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import threading

from rankpump._launch.allocation import messages
from rankpump._launch.allocation.messages import BEAT, Order, Prepare
from rankpump._launch.allocation.wire import decode_orders
from rankpump._launch.commands import StartRequest
from rankpump._model.errors import Error, OptionError, exit_status_for
from rankpump._model.evidence import REQUESTS_TO_END, Killer
from rankpump._os import cgroup, signals, threads
from rankpump._os.signal_server import serve_signals
from rankpump._pump.parts import PumpParts
from rankpump._relay import starting
from rankpump._relay.signalling import SLURMS_LAG, NodeSignalling
from rankpump._relay.uplink import Uplink, UplinkSink
from rankpump._state.rank_state import RankState
from rankpump._state.table import RankEnded, RankExited
from rankpump._util.waiting import Deadline, Steps, Until, pause

_PARTING_TIME = 2.0


def main() -> int:
    for number in signals.FORWARDED:
        signal.signal(number, lambda *_: None)  # srun's shell has them ignored, which the ranks must not inherit
    relay = Relay(int(os.environ.get("SLURM_PROCID", "0")))
    handlers = dict.fromkeys([*signals.ENDING, *signals.FORWARDED, *signals.QUIT], relay.hear)
    return serve_signals(relay.serve, handlers, even_if_ignored=signals.QUIT)


class Relay:
    def __init__(self, node: int) -> None:
        self._node, self._uplink = node, Uplink(node)
        self._sink = UplinkSink(self._uplink)
        self._parts = parts = PumpParts([self._sink], None, stage="filling")
        self._signalling = parts.loop.call(lambda: NodeSignalling(parts, self._uplink))
        self._window, self._memory_kills = 0, cgroup.count_memory_kills()
        self._may_start, self._is_ending = threading.Event(), False
        self._are_ranks_known = False  # the launcher has added our ranks, so it can take reports about them
        parts.stopper.hears_signals = True
        parts.stopper.tells_of_slow_stops = parts.closer.tells_of_losses = False  # the launcher does
        parts.loop.show_warning = lambda text: self._uplink.report(messages.Warned(text))
        parts.loop.subscribe(RankExited, lambda event: parts.loop.run_in_background(self._report_exit(event.rank)))
        parts.loop.subscribe(RankEnded, lambda event: parts.loop.run_in_background(self._report_end(event.rank)))
        parts.loop.run_in_background(self._beat())

    def hear(self, number: int) -> None:
        self._parts.loop.run_in_background(self._signalling.hear(number))

    def serve(self) -> int:
        """Serves until stdin ends. Ranks that still run then have lost their launcher, and are stopped."""
        try:
            for line in sys.stdin.buffer:
                for order in decode_orders(line) if line.endswith(b"\n") else ():
                    self._carry_out(order)
        finally:
            self._is_ending = True
            self._may_start.set()
            self._uplink.allow(math.inf)
            self._parts.starter.call(lambda: None)
            self._parts.leaver.leave(None, None)
            self._signalling.witness.close()
            self._uplink.close(_PARTING_TIME)
        return 0

    def _carry_out(self, order: Order) -> None:
        parts = self._parts
        match order:
            case messages.Greet():
                try:
                    self._uplink.report(starting.answer_greeting(order, self._node))
                except ValueError as error:
                    self._refuse(error)
            case messages.Prepare():
                self._window = order.window
                parts.starter.submit(lambda: self._start(order), parts.starter.prepare())
            case messages.Start():
                self._may_start.set()
            case messages.Credit() if (taken := order.taken.get(str(self._node))) is not None:
                self._uplink.allow(taken + self._window)
                if not self._are_ranks_known:
                    self._are_ranks_known = True
                    parts.loop.wake()
            case messages.Signal():
                parts.loop.post(lambda: self._signalling.order(order))
            case messages.Input() if rank := parts.table.attempt.ranks.get(order.rank):
                with contextlib.suppress(ValueError):  # it has closed its stdin
                    rank.handle.write(order.data.encode("latin-1")) if order.data else rank.handle.close_stdin()
            case messages.Script() if order.node == self._node:
                threads.start("script", lambda: self._run_script(order.text))

    def _start(self, job: Prepare) -> None:
        """Checks all that can be checked, waits for the order to start, and starts. It runs on the starter."""
        parts, is_prepared = self._parts, threading.Event()

        def may_start_more() -> bool:
            if not is_prepared.is_set():
                is_prepared.set()
                self._uplink.report(messages.Prepared())
            return self._may_start.wait() and not self._is_ending

        try:
            starting.await_leftovers(job, lambda: self._is_ending)
            parts.stopper.users_timeout = job.stop_timeout
            parts.stopper.grace.set_seconds(job.grace)
            launcher = starting.RelayLauncher(job, self._node)
            placements = launcher.placements(None)
            os.environ.update(job.variables)
            parts.table.attempt.planned_size = len(placements)
            parts.watchdog.begin()
            launcher.start(
                placements, StartRequest(parts, job.attempt, True, False, lambda: self._is_ending, may_start_more)
            )
        except Exception as error:
            self._refuse(error)
        if is_prepared.is_set():
            parts.loop.wait_until(lambda: not parts.intake.being_added)
            self._uplink.report(messages.Started([rank.pid or 0 for rank in parts.loop.call(parts.table.ranks)]))

    def _refuse(self, error: Exception) -> None:
        if isinstance(error, OSError):
            text = ": ".join(map(str, filter(None, [error.filename, error.strerror or error])))
        else:
            text = error.with_flags() if isinstance(error, OptionError) else str(error)
        is_expected = isinstance(error, OSError | ValueError | Error)
        self._uplink.report(messages.Refused(exit_status_for(error), text if is_expected else repr(error)))

    def _report_exit(self, rank: RankState) -> Steps[None]:
        name = signals.name_for_exit(rank.returncode)
        if name in REQUESTS_TO_END and not rank.stopped:
            yield from pause(SLURMS_LAG)  # if Slurm has sent it, the launcher must hear of that first
        has_run_out = name == "SIGKILL" and (cgroup.count_memory_kills() or 0) > (self._memory_kills or 0)
        yield Until(lambda: self._are_ranks_known)
        killer: Killer | None = "memory" if has_run_out and not rank.stopped else None
        self._uplink.report(messages.Exited(rank.number, rank.returncode or 0, killer))

    def _report_end(self, rank: RankState) -> Steps[None]:
        yield Until(lambda: self._are_ranks_known)
        yield Until(self._sink.has_sent_all_so_far())
        reasons = {name: stream.reason or "closed" for name, stream in rank.streams.items()}
        self._uplink.report(messages.Ended(rank.number, reasons))

    def _beat(self) -> Steps[None]:
        while not self._parts.loop.is_closing:
            yield Until(lambda: self._parts.loop.is_closing, Deadline(BEAT))
            self._uplink.report(messages.Beat())

    def _run_script(self, script: str) -> None:
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with contextlib.suppress(OSError), subprocess.Popen(["/bin/sh"], start_new_session=True, **streams) as shell:  # type: ignore[call-overload]
            with shell.stdin:
                shell.stdin.write(os.fsencode(f"{script}\n"))
            for line in shell.stdout:
                self._uplink.report(messages.ScriptPrinted(os.fsdecode(line)))
