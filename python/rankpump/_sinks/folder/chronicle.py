"""Turns what a log folder hears from its pump into the events of its record."""

import functools
import os
from collections.abc import Mapping

from rankpump._os import host, liveness
from rankpump._results import folder_format
from rankpump._results.folder_format import Fields
from rankpump._results.rank_result import RankResult
from rankpump._results.result import Result
from rankpump._sinks.folder.excerpts import Excerpts
from rankpump._sinks.folder.record import EventWriter
from rankpump._sinks.host import RankFacts
from rankpump._util.clock import unix_time
from rankpump._version import VERSION

Trimmed = Mapping[tuple[int, str], int]
"""For one attempt, the bytes that were trimmed, by rank and stream."""


class _Gap:
    """It grows for as long as its log refuses writes. One event at a time waits for it, and has its latest size."""

    def __init__(self, log: int, offset: int, cause: str) -> None:
        self.offset, self.size, self.has_event = offset, 0, False
        self._log, self._cause = log, cause

    def fields(self) -> Fields:
        self.has_event = False  # first, so that growth after the next line gets another event
        return {"number": self._log, "offset": self.offset, "size": self.size, "cause": self._cause}


class Chronicle:
    """Apart from `stream_opening`, only the pump's loop calls it. So the record has the order of the pump's table."""

    def __init__(
        self, events: EventWriter, excerpts: Excerpts, run: str, nodes: int, start: int, limit: int | None
    ) -> None:
        self._events, self._excerpts = events, excerpts
        self._long_errors: dict[int, int] = {}  # for `Excerpts.diagnosis`; only the record's writer looks into it
        self._attempt, self._command = -1, object()  # those of the last "attempt" event
        # When the latest attempt's first stream was opened. The thread that starts ranks replaces it whole.
        self._began: dict[int, float] = {}
        # For each "exit" event, the facts whose change calls for another.
        self._exits: dict[tuple[int, int], object] = {}
        self._gaps: dict[int, _Gap] = {}  # each log's last
        self._outcome: Fields = {}  # of the last "result" event
        launcher = {"version": VERSION, "host": host.name(), "pid": os.getpid(), "process": liveness.identity()}
        run_fields = {"format": folder_format.FORMAT, "run": run, "nodes": nodes, "start": start, "limit": limit}
        events.add("run", run_fields | launcher)

    def stream_opening(self, attempt: int) -> None:
        """An attempt is timed from here, since a rank's output can be read before the rank is added."""
        if attempt not in self._began:
            self._began = {attempt: unix_time()}

    def rank_added(self, rank: RankFacts, logs: list[Fields]) -> None:
        self._excerpts.note_variables(rank.variables)
        if rank.attempt != self._attempt:
            self._attempt, self._command, self._exits = rank.attempt, rank.command, {}
            self._long_errors = {}
            began = self._began.get(rank.attempt)
            self._events.add(
                "attempt", {"attempt": rank.attempt, "command": self._excerpts.command(rank.command)}, began
            )
        fields = {"attempt": rank.attempt, "rank": rank.number, "local_rank": rank.local_rank, "label": rank.label}
        fields |= {"host": rank.host, "pid": rank.pid, "logs": logs}
        self._events.add(
            "rank",
            fields if rank.command == self._command else fields | {"command": self._excerpts.command(rank.command)},
        )

    def rank_ended(self, attempt: int, rank: RankResult, trimmed: Trimmed) -> None:
        """A rank's stack, or the kill of its descendants, may come after its end. It then gets a second event."""
        counts = [trimmed.get((rank.rank, name)) for name in ("stdout", "stderr")] if trimmed else []
        facts = rank.returncode, rank.killed, rank._stack_fields, *filter(None, counts)
        if self._exits.get((attempt, rank.rank)) != facts:
            self._exits[attempt, rank.rank] = facts
            diagnose = functools.partial(self._excerpts.diagnosis, rank, self._long_errors)
            self._events.add("exit", lambda: folder_format.exit_fields(attempt, rank, trimmed, diagnose()))

    def rank_forgotten(self, attempt: int, rank: RankResult, trimmed: Trimmed) -> None:
        self.rank_ended(attempt, rank, trimmed)
        del self._exits[attempt, rank.rank]
        self._events.add("forget", functools.partial(_forget_fields, attempt, rank.rank, self._long_errors))

    def noted(self, name: str, fields: Fields) -> None:
        if "text" in fields:
            quote = self._excerpts.launchers_error if name == "error" else self._excerpts.text
            fields = fields | {"text": quote(fields["text"])}
        self._events.add(name, fields)

    def write_refused(self, log: int, offset: int, size: int, cause: str) -> None:
        if (gap := self._gaps.get(log)) is None or gap.offset != offset:
            gap = self._gaps[log] = _Gap(log, offset, cause)
        gap.size += size
        if not gap.has_event:
            gap.has_event = True
            self._events.add("gap", gap.fields)

    def result_known(self, attempt: int, result: Result, trimmed: Trimmed) -> None:
        for rank in result:
            if not rank._running:
                self.rank_ended(attempt, rank, trimmed)
        self._events.add("result", lambda: self._changed_outcome(attempt, result))

    def _changed_outcome(self, attempt: int, result: Result) -> Fields | None:
        """On the thread that writes the record, since it reads the ranks' errors."""
        is_well = result.outcome == "succeeded" and result.complete
        outcome = {"attempt": attempt, **folder_format.outcome_fields(result), "hung_after": result._hung_after}
        outcome["report"] = None if is_well else self._excerpts.text(result._report_on_ranks())
        earlier, self._outcome = self._outcome, outcome
        return None if outcome == earlier else outcome


def _forget_fields(attempt: int, rank: int, long_errors: dict[int, int]) -> Fields:
    """A service's one attempt never ends, so a rank that is forgotten gives its room back."""
    long_errors.pop(rank, None)
    return {"attempt": attempt, "rank": rank}
