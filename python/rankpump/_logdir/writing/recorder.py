"""Turns what a log folder hears from its pump into the events of its record."""

import functools
import os

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._logdir.format import codec
from rankpump._logdir.format.events import (
    AttemptBegan,
    AttemptEnded,
    LogEntry,
    RankDropped,
    RankFinished,
    RankStarted,
    RunBegan,
    WriteRefused,
)
from rankpump._logdir.format.ranks import Trimmed, store_rank
from rankpump._logdir.format.result_file import FORMAT, store_outcome
from rankpump._logdir.writing.event_writer import EventWriter
from rankpump._logdir.writing.excerpts import Excerpts
from rankpump._model.events import LauncherFailed, PumpEvent
from rankpump._model.evidence import Evidence
from rankpump._os import host, liveness
from rankpump._state.rank_state import RankFacts
from rankpump._util.clock import unix_time
from rankpump._version import VERSION


class _Gap:
    """The bytes that a log has refused in a row. One event at a time waits for it, and gets its latest size."""

    def __init__(self, log: int, offset: int, cause: str) -> None:
        self.offset, self.size, self.has_event = offset, 0, False
        self._log, self._cause = log, cause

    def event(self) -> WriteRefused:
        self.has_event = False  # first, so that growth after the next line gets another event
        return WriteRefused(self._log, self.offset, self.size, self._cause)


class EventRecorder:
    """Makes the record's events. Only the loop calls it, apart from `stream_opening`, so they are in order."""

    def __init__(
        self, events: EventWriter, excerpts: Excerpts, run: str, nodes: int, start: int, limit: int | None
    ) -> None:
        self._events, self._excerpts = events, excerpts
        self._long_errors: dict[int, int] = {}  # for `Excerpts.diagnosis`; only the record's writer looks into it
        self._attempt, self._command = -1, object()  # those of the last `AttemptBegan`
        # When the latest attempt's first stream was opened. The thread that starts ranks replaces it whole.
        self._began: dict[int, float] = {}
        self._exits: dict[tuple[int, int], object] = {}  # by attempt and rank: the facts last recorded
        self._gaps: dict[int, _Gap] = {}  # each log's last
        self._last_result: AttemptEnded | None = None
        header = RunBegan(FORMAT, run, VERSION, host.name(), os.getpid(), liveness.identity(), nodes, start, limit)
        events.add(header._replace(slurm_job=os.environ.get("SLURM_JOB_ID")))

    def stream_opening(self, attempt: int) -> None:
        """Notes an attempt's start. It is timed from here, since output can be read before its rank is added."""
        if attempt not in self._began:
            self._began = {attempt: unix_time()}

    def rank_added(self, rank: RankFacts, logs: list[LogEntry], planned_size: int | None) -> None:
        if rank.attempt != self._attempt:
            self._attempt, self._command, self._exits, self._long_errors = rank.attempt, rank.command, {}, {}
            command = self._excerpts.command(rank.command)
            self._events.add(AttemptBegan(rank.attempt, command, planned_size, time=self._began.get(rank.attempt, 0)))
        own = ... if rank.command == self._command else self._excerpts.command(rank.command)
        event = RankStarted(rank.attempt, rank.number, rank.local_rank, rank.label, rank.host, rank.pid, logs, own)
        self._events.add(event, is_urgent=True)

    def rank_ended(self, attempt: int, rank: Evidence, trimmed: Trimmed) -> None:
        """Records a rank's end, and again if its stack or the kill of its descendants has come since."""
        stored, long_errors = store_rank(rank, trimmed), self._long_errors
        facts = rank.returncode, rank.killed, rank.stack, [receipt.trimmed for receipt in stored.receipts().values()]
        if self._exits.get((attempt, rank.rank)) != facts:
            self._exits[attempt, rank.rank] = facts
            diagnose = functools.partial(self._excerpts.diagnosis, rank, long_errors)
            self._events.add(lambda: RankFinished(attempt, stored, rank.exit_order, diagnose()))

    def rank_forgotten(self, attempt: int, rank: Evidence, trimmed: Trimmed) -> None:
        self.rank_ended(attempt, rank, trimmed)
        del self._exits[attempt, rank.rank]
        self._events.add(functools.partial(_drop_rank, attempt, rank.rank, self._long_errors))

    def add(self, event: PumpEvent) -> None:
        mask = self._excerpts.launchers_error if isinstance(event, LauncherFailed) else self._excerpts.text
        self._events.add(codec.map_texts(mask, event))

    def write_refused(self, log: int, offset: int, size: int, cause: str) -> None:
        if (gap := self._gaps.get(log)) is None or gap.offset != offset:
            gap = self._gaps[log] = _Gap(log, offset, cause)
        gap.size += size
        if not gap.has_event:
            gap.has_event = True
            self._events.add(gap.event, is_urgent=True)

    def result_known(self, attempt: int, diagnosis: Diagnosis, trimmed: Trimmed) -> None:
        for rank in diagnosis.job.ranks.values():
            if not rank.is_running:
                self.rank_ended(attempt, rank, trimmed)
        self._events.add(lambda: self._result_if_changed(attempt, diagnosis))

    def _result_if_changed(self, attempt: int, diagnosis: Diagnosis) -> AttemptEnded | None:
        """Makes the result's event, if it is new. It reads errors, so it runs on the record's own thread."""
        is_well = diagnosis.outcome == "succeeded" and diagnosis.job.complete
        report = None if is_well else self._excerpts.text(diagnosis.report_on_ranks())
        event = AttemptEnded(attempt, store_outcome(diagnosis), None, report)
        if silence := diagnosis.job.silence:
            event = event._replace(progress=self._excerpts.text(silence.progress))
            event = (
                event._replace(hung_after=silence.seconds)
                if silence.is_hang
                else event._replace(silent_for=silence.seconds)
            )
        earlier, self._last_result = self._last_result, event
        return None if event == earlier else event


def _drop_rank(attempt: int, rank: int, long_errors: dict[int, int]) -> RankDropped:
    """Makes the event for a forgotten rank, and gives its room for errors back: a service's attempt never ends."""
    long_errors.pop(rank, None)
    return RankDropped(attempt, rank)
