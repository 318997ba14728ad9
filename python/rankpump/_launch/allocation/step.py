"""One attempt's Slurm step: it reads what the relays send, and hands that to the pump."""

import math
import os
import selectors
import signal
import threading
import time
from collections import deque
from collections.abc import Callable

from rankpump._launch.allocation import messages, srun
from rankpump._launch.allocation.messages import BEAT, Credit, Order, Report
from rankpump._launch.allocation.orders import Orders
from rankpump._launch.allocation.relayed_rank import LOST_CODE, RelayedRank, RelayNode
from rankpump._launch.allocation.wire import Decoder, Output, channel_of
from rankpump._launch.commands import NodeSignalled
from rankpump._launch.hosts import expand
from rankpump._os import signals, threads
from rankpump._pump.parts import PumpParts
from rankpump._state.rank_state import RankState
from rankpump._text.plain import strip_controls
from rankpump._util.clock import CLOCK
from rankpump._util.waiting import Deadline

_SILENT_AFTER = 6 * BEAT
_LAST_WORDS_LAG = 0.5  # srun may tell of a relay's end before it has passed on all that the relay has sent
_IDLE_CHECK, _FULL_SINK_CHECK = 0.25, 0.01
_READ_SIZE = 1 << 20
# srun writes a line at a time. A pause after a small read lets lines gather, and is too short to fill the pipe.
_SMALL_READ, _GATHERING_TIME = 16 << 10, 0.0004
_MOST_WARNINGS = 20  # of those that srun or a node's own programs print
_PARTING_TIME = 5.0
_SAME_SIGNAL_WINDOW = 5.0  # the nodes get one signal of Slurm's within this time

# All nodes together may send so much ahead of the launcher's sinks, within these bounds for each.
_ALL_WINDOWS, _SMALLEST_WINDOW, _LARGEST_WINDOW = 64 << 20, 128 << 10, 4 << 20


class Step:
    def __init__(self, parts: PumpParts, command: list[str], hosts: list[str], job: str) -> None:
        """`hosts` has the nodes' names in the allocation's order. Each relay later gives its real one."""
        self._parts, self._job, self._srun = parts, job, srun.Srun(command, len(hosts))
        self.orders = Orders(self._srun.stdin, len(hosts))
        self.nodes = [RelayNode(number, host, self.orders.send) for number, host in enumerate(hosts)]
        self.window = min(max(_ALL_WINDOWS // len(hosts), _SMALLEST_WINDOW), _LARGEST_WINDOW)
        self.complaints: deque[str] = deque(maxlen=3)  # why relays could not start, as their shells have said
        self.changed = threading.Event()  # some node has answered, or is lost
        self._ranks: dict[int, tuple[RankState, RelayedRank]] = {}
        self._keys: dict[int, int] = {}  # the engine's key of each channel
        self._paused: dict[RelayNode, set[int]] = {}  # the keys of its streams whose sinks are full
        self._being_lost: dict[RelayNode, tuple[Deadline, str]] = {}
        self._unanswered: deque[RelayedRank] = deque()
        self._signals_heard: dict[int, float] = {}
        self._decoder, self._unended_error, self._warnings = Decoder(), b"", 0
        self._reason, self._next_state_check = "", Deadline(0)
        self._adding = threading.Lock()  # a rank is added either before its node is lost, or as lost
        self._reader = threads.start("srun", self._read)

    def ask(self, order: Order) -> None:
        """Begins a round of the start."""
        for node in self.nodes:
            node.answer = None
        self.orders.send(order)

    def new_control(self, node: RelayNode, number: int, args: list[str], pid: int) -> RelayedRank:
        attempt = self._parts.table.attempt
        has_had_term: Callable[[], bool] = lambda: attempt.launcher.signal_number == signal.SIGTERM  # noqa: E731
        return RelayedRank(node, number, (args, pid), has_had_term, self._unanswered.append)

    def add(self, rank: RankState, control: RelayedRank) -> None:
        """Begins to pass a rank's output and exit on. The pump must have admitted it."""
        with self._adding:
            self._ranks[rank.number] = rank, control
            self._keys.update((channel_of(rank.number, name), rank.stream_key(name)) for name in rank.streams)
            control.node.ranks.append(control)
            if control.node.why_lost:
                self._lose_rank(control, control.node.why_lost)

    def let_output_flow(self) -> None:
        self.orders.send(Credit({str(node.number): 0 for node in self.nodes}))

    def end(self) -> None:
        """Lets the relays exit, and waits for srun. If that takes long, what is left of the step is killed."""
        self.orders.end()
        self._reader.join(CLOCK.real_seconds(_PARTING_TIME) if all(node.hello for node in self.nodes) else 0)
        for is_stuck in (False, True):
            if self._reader.is_alive():
                self._srun.kill_step(is_stuck)
                self._reader.join(_PARTING_TIME)

    def leave_to_parent(self) -> None:
        """Closes a forked child's copy of srun's stdin, which would hide the launcher's death from the relays."""
        self._srun.stdin.close()

    # The reader's thread:

    def _read(self) -> None:
        why = "srun has ended"
        try:
            with selectors.DefaultSelector() as selector, self._srun.stdout as stdout, self._srun.stderr as stderr:
                selector.register(stdout, selectors.EVENT_READ, self._take_output)
                selector.register(stderr, selectors.EVENT_READ, self._take_errors)
                self._read_until_eof(selector)
        except (ValueError, LookupError) as error:
            why = f"srun has garbled what a node sent ({error})"
            self._srun.kill_step()
        except BaseException as error:
            self._parts.loop.report_bug(error)
        for node in self.nodes:
            self._lose(node, self._being_lost[node][1] if node in self._being_lost else why)

    def _read_until_eof(self, selector: selectors.BaseSelector) -> None:
        checked_at = time.monotonic()
        while selector.get_map():
            for key, _ in selector.select(_FULL_SINK_CHECK if self._paused else _IDLE_CHECK):
                if data := os.read(key.fd, _READ_SIZE):
                    key.data(data)
                    if len(data) < _SMALL_READ:
                        time.sleep(_GATHERING_TIME)
                else:
                    selector.unregister(key.fd)
            self._resume_paused()
            if (waited := time.monotonic() - checked_at) >= _IDLE_CHECK:
                checked_at += waited
                self._look_for_losses(min(waited, 2 * _IDLE_CHECK))  # any longer, and we were suspended

    def _take_output(self, data: bytes) -> None:
        feed, heard = self._parts.engine.feed, set()
        for number, frame in self._decoder.push(data):
            heard.add(node := self.nodes[number])
            if not isinstance(frame, Output):
                self._take_report(node, frame)
                continue
            node.taken += len(frame.data)
            if not feed(key := self._keys[frame.channel], frame.data, False):
                self._paused.setdefault(node, set()).add(key)
        for node in heard:
            node.silent_for = 0.0
            self._give_credit(node)
        while self._decoder.other_lines:
            self._warn(self._decoder.other_lines.pop(0).decode(errors="replace"))

    def _resume_paused(self) -> None:
        for node, keys in list(self._paused.items()):
            if all(self._parts.engine.feed(key, b"", False) for key in keys):
                del self._paused[node]
                self._give_credit(node)

    def _give_credit(self, node: RelayNode) -> None:
        """Lets a node send more, unless a sink is full. Its reports never wait, so a stuck sink hides no exit."""
        if node not in self._paused and node.taken - node.credited >= self.window // 4:
            node.credited = node.taken
            self.orders.send(Credit({str(node.number): node.taken}))

    def _take_report(self, node: RelayNode, report: Report) -> None:
        match report:
            case messages.Hello() | messages.Prepared() | messages.Started():
                if isinstance(report, messages.Hello):
                    node.hello, node.host = report, report.host
                node.answer = report
                self.changed.set()
            case messages.Refused():
                node.refusal = report
                self.changed.set()
            case messages.Exited():
                self._ranks[report.rank][0].killer = self._ranks[report.rank][0].killer or report.killer
                self._note_exit(self._ranks[report.rank][1], report.code)
            case messages.Gone():
                self._ranks[report.rank][1].is_gone = True
            case messages.Ended():
                self._ranks[report.rank][1].has_sent_all = True
                for name, reason in report.reasons.items():
                    self._parts.engine.end_streams([self._keys[channel_of(report.rank, name)]], reason, 0, 0)
            case messages.GotSignal():
                self._on_signal(node, report.number)
            case messages.Warned():
                self._warn(f"{node.host}: {report.text}")
            case messages.ScriptPrinted():
                node.scripts.take(os.fsencode(report.line))

    def _on_signal(self, node: RelayNode, number: int) -> None:
        """Passes a signal on to the job, once for all the nodes that Slurm sends it to."""
        loop, now = self._parts.loop, time.monotonic()
        if now > self._signals_heard.get(number, -math.inf) + _SAME_SIGNAL_WINDOW:
            self._signals_heard[number] = now
            loop.warn(f"the rankpump on {node.host} got {signals.name(number)}")
            loop.post(lambda: loop.publish(NodeSignalled(number)))
            self._record_reason()

    def _take_errors(self, data: bytes) -> None:
        *lines, self._unended_error = (self._unended_error + data)[-_READ_SIZE:].split(b"\n")
        for line in (strip_controls(line.decode(errors="replace")) for line in lines):
            tasks, how = srun.ended_tasks(line)
            failed = expand(srun.failed_nodes(line))
            losses = {self.nodes[task]: f"the rankpump on {self.nodes[task].host} has ended ({how})" for task in tasks}
            losses |= {node: f"Slurm says that {node.host} has failed" for node in self.nodes if node.host in failed}
            for node, why in losses.items():
                self._being_lost.setdefault(node, (Deadline(_LAST_WORDS_LAG), why))
            if reason := srun.why_step_ended(line):
                self._reason = reason
                self._record_reason()
            elif line.startswith(srun.OWN_MESSAGE):
                self.complaints.append(line.removeprefix(srun.OWN_MESSAGE))
            elif line and not (losses or srun.is_noise(line)):
                self._warn(line)

    def _record_reason(self) -> None:
        """Slurm also calls a step cancelled that srun has given up. With a cause or a SIGTERM, the whole job is."""
        if self._reason and (" due to " in self._reason or signal.SIGTERM in self._signals_heard):
            text = f"Slurm job {self._job} was {self._reason}"
            self._parts.loop.post(lambda: self._parts.table.record_scheduler_reason(text))

    def _warn(self, text: str) -> None:
        self._warnings += 1
        if self._warnings <= _MOST_WARNINGS:
            more = " (further messages of srun and the nodes are left out)" * (self._warnings == _MOST_WARNINGS)
            self._parts.loop.warn(strip_controls(text) + more)

    def _look_for_suspension(self) -> None:
        """Asks Slurm why all nodes are silent. Under salloc, it suspends them and not us."""
        attempt, are_all_silent = self._parts.table.attempt, all(node.silent_for > 1.5 * BEAT for node in self.nodes)
        if not are_all_silent:
            attempt.is_suspended = False
        elif self._next_state_check.has_passed():
            attempt.is_suspended = (srun.state_of(self._job) or ("", 0))[0] == "SUSPENDED"
            self._next_state_check = Deadline(BEAT)

    def _look_for_losses(self, seconds: float) -> None:
        self._look_for_suspension()
        for node in self.nodes:
            node.silent_for += 0 if self._parts.table.attempt.is_suspended else seconds
            if node.hello and node.silent_for > CLOCK.real_seconds(_SILENT_AFTER):
                self._lose(node, f"the rankpump on {node.host} has not answered for {_SILENT_AFTER:g} s")
        for node, (deadline, why) in self._being_lost.items():
            if deadline.has_passed():
                self._lose(node, why)
        while self._unanswered:
            control = self._unanswered.popleft()
            self._lose_rank(control, f"{control.node.host} has not confirmed that it was killed")

    def _lose(self, node: RelayNode, why: str) -> None:
        with self._adding:
            if not node.why_lost:
                node.why_lost = why
                if not all(control.has_sent_all for control in node.ranks):
                    self._warn(f"lost {node.host}, with any output that was on its way: {why}")
                for control in node.ranks:
                    self._lose_rank(control, why)
        self.changed.set()

    def _lose_rank(self, control: RelayedRank, why: str) -> None:
        rank = self._ranks[control.number][0]
        self._parts.engine.end_streams([rank.stream_key(name) for name in rank.streams], "error", 0, 0)
        if control.poll() is None:
            control.is_lost, control.remark = True, f" (a stand-in for the real one, since {why})"
            self._note_exit(control, LOST_CODE)

    def _note_exit(self, control: RelayedRank, code: int) -> None:
        if control.poll() is None:
            control.process.returncode, key = code, self._ranks[control.number][0].key
            self._parts.loop.post(lambda: self._parts.exits.notice(key))
