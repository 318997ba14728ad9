"""What `rankpump report` says of a run: how it stands, each attempt's outcome, and the last one's report."""

from typing import NamedTuple

from rankpump._reading import outcome
from rankpump._reading.moments import clock, date_and_clock, length
from rankpump._reading.narration import command_of, describe_absences
from rankpump._reading.run import Run
from rankpump._reading.unrecorded import UNRECORDED
from rankpump._results.diagnosis.text import harmless_lines
from rankpump._results.exit_codes import describe_exit
from rankpump._results.outcome import has_failed
from rankpump._results.quoting import cut
from rankpump._results.report import name_rank
from rankpump._results.result import Result
from rankpump._util.ranges import name_ranks

_MOST_NAMED = 4


class AttemptSummary(NamedTuple):
    number: int
    result: Result
    start: float | None
    end: float | None  # None while a rank has not ended

    def headline(self) -> str:
        when = ""
        if self.start:
            when = f" ({clock(self.start)}, {length(self.end - self.start)})" if self.end else f" ({clock(self.start)})"
        return harmless_lines(f"attempt {self.number}{when}: {self._outcome()}")

    def _outcome(self) -> str:
        result = self.result
        if (why := result._launcher.error) and not result._tally.failed:
            return cut(next((line for line in reversed(why.split("\n")) if line[:1] != " "), ""), 2)
        if result.outcome == "succeeded":
            return "succeeded"
        lines = result._report_on_ranks().split("\n")
        if result._hung_after and result.culprit:
            return f"{lines[0]}; {lines[1]}"
        if result.culprit and (error := result.culprit._ending.error):
            return f"{lines[bool(result.timed_out)]}: {cut(error.summary, 2)}"
        return lines[0]


class Summary:
    def __init__(self, run: Run) -> None:
        self.run, self.result = run, outcome.final_result(run)
        self._forgotten = outcome.forgotten_of(run)
        self.has_succeeded = self.result.outcome == "succeeded"
        self._logs = [log for launcher in run.launchers for log in launcher.logs.values()]
        is_log_lossy = any(repr(sink).startswith(("LogDir(", "JsonLog(")) for sink in self.result.lost)
        self.has_lost_logs = is_log_lossy or any(log.gaps or log.shift for log in self._logs)
        self._error = self.result._launcher.error
        self.start, self.end = run.span()
        self.attempts = [self._attempt(number) for number in run.attempts()]

    def verdict(self) -> str:
        """The outcome, in words."""
        result, restarts = self.result, outcome.last_attempt(self.run)
        has_ranks = len(result) > 0 or bool(self._forgotten)
        match result.outcome:
            case "running":
                return "the job is still running"
            case "succeeded":
                return (
                    "the job succeeded"
                    + f", in attempt {restarts}" * bool(restarts)
                    + ", with no ranks" * (not has_ranks)
                )
            case "timed out":
                return "the job hung" if result._hung_after else "the job timed out"
            case "failed" if result._tally.failed:
                return "the job failed"
            case "failed" if result._forgotten.failed:
                return "the job failed: some ranks did, and the launcher went on"
            case "failed":
                return "the job failed, with an error of its launcher"
            case "stopped":
                return "the job was stopped"
        if any(launcher.state != "ended" for launcher in self.run.launchers):
            return "the job did not finish"
        return "the job is not known to have succeeded" if has_ranks else "no rank was started"

    def facts(self) -> list[str]:
        if self.run.id == UNRECORDED:
            return ["this run has no record of events, so times are not known and reruns are not told apart"]
        starts = (record.start for _, record in outcome.records_of(self.run, outcome.last_attempt(self.run)))
        command = next((f": {command_of(start)}" for start in starts if start and start["command"]), "")
        hosts = list(dict.fromkeys(rank.host for rank in self.result if rank.host))
        hosts = hosts or [launcher.header["host"] for launcher in self.run.launchers if launcher.header]
        named = ", ".join(hosts[:_MOST_NAMED]) + f" and {len(hosts) - _MOST_NAMED} more" * (len(hosts) > _MOST_NAMED)
        count = len(self.result) + len(self._forgotten)
        size, until = f"{count} rank{'s' * (count != 1)}", date_and_clock(self.end)
        times = f"from {date_and_clock(self.start)} to {until} ({length(self.end - self.start)})"
        return [f"run {self.run.id}{command}", harmless_lines(f"{size} on {named}, {times}")]

    def remarks(self) -> list[str]:
        """What keeps the story from being whole, and what explains a job in which no rank failed."""
        run, lines = self.run, describe_absences(self.run) + self.run.neighbours()
        story = [event for launcher in run.launchers for event in launcher.story]
        got = (event for event in story if event["event"] == "signal" and event["to"] == "launcher")
        if first := min(got, key=lambda event: event["time"], default=None):
            lines.append(f"the launcher got {first['signal']} at {clock(first['time'])}")
        if repeated := outcome.repeated_ranks(run):
            lines.append(f"several nodes ran {name_ranks(repeated)}: every node must get the same -n")
        if trimmed := sum(outcome.trimmed_of(run, outcome.last_attempt(run)).values()):
            lines.append(f"{trimmed:,} bytes were trimmed from the logs, to keep them within their limit")
        return list(map(harmless_lines, lines + self._missing_output() + self._forgotten_failures()))

    def _missing_output(self) -> list[str]:
        lines = []
        if gaps := [gap for log in self._logs for gap in log.gaps]:
            size, whose = sum(gap["size"] for gap in gaps), {log.rank["rank"] for log in self._logs if log.gaps}
            first = min(gaps, key=lambda gap: gap["time"])
            when = f"first at {clock(first['time'])}: {cut(first['cause'], 1)}"
            lines.append(f"{size:,} bytes could not be written to the logs of {name_ranks(whose)}, {when}")
        if emptied := {log.rank["rank"] for log in self._logs if log.shift or log.remade_at}:
            lines.append(f"a log of {name_ranks(emptied)} was emptied, moved or deleted during the run")
        return lines

    def _forgotten_failures(self) -> list[str]:
        if not (failed := list(filter(has_failed, self._forgotten))):
            return []
        lines = [f"{len(failed):,} of the {len(self._forgotten):,} ranks that the launcher has forgotten had failed:"]
        lines += [f"  ({len(failed) - _MOST_NAMED:,} earlier ones are left out)"] * (len(failed) > _MOST_NAMED)
        for rank in failed[-_MOST_NAMED:]:
            error = f": {cut(rank._ending.error.summary, 2)}" if rank._ending.error else ""
            lines.append(f"  {name_rank(rank)}: {describe_exit(rank.returncode or 0, rank._signal_name)}{error}")
        return lines

    def why_unfinished(self) -> str:
        """For a result that has no code."""
        return "\n".join([self.verdict(), *self.remarks(), *filter(None, [self._error])])

    def report(self) -> str:
        """Empty if there is nothing to add to a success."""
        if self._error and not any(map(has_failed, self.result)):
            return harmless_lines(self._error)
        is_needless = (self.has_succeeded and self.result.complete) or not len(self.result)
        return "" if is_needless else harmless_lines(self.result._report_on_ranks())

    def text(self) -> str:
        attempts = [attempt.headline() for attempt in self.attempts] if len(self.attempts) > 1 else []
        paragraphs = [self.verdict(), *self.facts(), *self.remarks()], attempts, [self.report()]
        return "\n\n".join(filter(None, map("\n".join, paragraphs)))

    def _attempt(self, number: int) -> AttemptSummary:
        records = [record for _, record in outcome.records_of(self.run, number)]
        result = self.result if number == outcome.last_attempt(self.run) else outcome.result_of(self.run, number)
        start = min((record.start["time"] for record in records if record.start), default=None)
        have_ended = all(record.ranks.keys() <= record.exits.keys() for record in records)
        ends = (outcome.exited_at(event) for record in records for event in record.exits.values())
        return AttemptSummary(number, result, start, max(ends, default=None) if have_ended else None)
