"""What `rankpump report` says of a run: how it stands, each attempt's outcome, and the last one's report."""

from collections.abc import Sequence
from typing import NamedTuple

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._diagnosis.quoting import cut
from rankpump._logdir.reading.job_evidence import (
    evidence_of,
    exited_at,
    final_evidence,
    forgotten_of,
    repeated_ranks,
    trimmed_of,
    unequal_sizes,
)
from rankpump._logdir.reading.moments import clock, date_and_clock, length
from rankpump._logdir.reading.narration import command_of, describe_absences
from rankpump._logdir.reading.run import StoredRun
from rankpump._logdir.reading.silences import describe_silences
from rankpump._logdir.reading.unrecorded import UNRECORDED
from rankpump._text.plain import strip_controls_in_lines
from rankpump._util import ranges
from rankpump._util.ranges import name_ranks

_MOST_NAMED = 4


class AttemptSummary(NamedTuple):
    number: int
    diagnosis: Diagnosis
    start: float | None
    end: float | None  # None while a rank has not ended

    def headline(self) -> str:
        when = ""
        if self.start:
            when = f" ({clock(self.start)}, {length(self.end - self.start)})" if self.end else f" ({clock(self.start)})"
        return strip_controls_in_lines(f"attempt {self.number}{when}: {self._outcome()}")

    def _outcome(self) -> str:
        diagnosis, job = self.diagnosis, self.diagnosis.job
        if (why := job.launcher.error) and not job.tally.failed:
            return cut(next((line for line in reversed(why.split("\n")) if line[:1] != " "), ""), 2)
        if diagnosis.outcome == "succeeded":
            return "succeeded"
        lines = diagnosis.report_on_ranks().split("\n")
        if job.has_hung and diagnosis.culprit:
            return f"{lines[0]}; {lines[1]}"
        if diagnosis.culprit and (error := diagnosis.culprit.ending.error):
            return f"{lines[job.timed_out]}: {cut(error.summary, 2)}"
        return lines[0]


class Summary:
    def __init__(self, run: StoredRun) -> None:
        self.run, self.job = run, final_evidence(run)
        self.diagnosis = Diagnosis(self.job)
        if (culprit := self.diagnosis.culprit) and not culprit.last_output:  # it exited with 0, so none was recorded
            self.diagnosis = Diagnosis(final_evidence(run, with_tails=True))
        self._forgotten = forgotten_of(run, run.last_attempt())
        self.has_succeeded = self.diagnosis.outcome == "succeeded"
        self._logs = [log for launcher in run.launchers for log in launcher.logs.values()]
        is_log_lossy = any(repr(sink).startswith(("LogDir(", "JsonLog(")) for sink in self.job.lost)
        self.has_lost_logs = is_log_lossy or any(log.gaps or log.shift for log in self._logs)
        self._error = self.job.launcher.error
        self.start, self.end = run.span()
        self.attempts = [self._attempt(number) for number in run.attempts()]

    def verdict(self) -> str:
        """The outcome, in words."""
        job, restarts = self.job, self.run.last_attempt()
        has_ranks = bool(job.ranks or self._forgotten)
        match self.diagnosis.outcome:
            case "running":
                return "the job is still running"
            case "succeeded":
                when = f", in attempt {restarts}" if restarts else ""
                return f"the job succeeded{when}{'' if has_ranks else ', with no ranks'}"
            case "timed out":
                return "the job hung" if job.has_hung else "the job timed out"
            case "failed" if job.tally.failed:
                return "the job failed"
            case "failed" if job.forgotten.failed:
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
        starts = (record.start for record in self.run.records_of(self.run.last_attempt()).values())
        command = next((f": {command_of(start)}" for start in starts if start and start.command), "")
        hosts = list(dict.fromkeys(rank.host for rank in self.job.ranks.values() if rank.host))
        hosts = hosts or [launcher.header.host for launcher in self.run.launchers if launcher.header]
        named = ", ".join(hosts[:_MOST_NAMED]) + f" and {len(hosts) - _MOST_NAMED} more" * (len(hosts) > _MOST_NAMED)
        count = len(self.job.ranks) + len(self._forgotten)
        size, until = f"{count} rank{'s' * (count != 1)}", date_and_clock(self.end)
        times = f"from {date_and_clock(self.start)} to {until} ({length(self.end - self.start)})"
        job = next((launcher.header.slurm_job for launcher in self.run.launchers if launcher.header), None)
        size = f"Slurm job {job}: {size}" if job else size
        return [f"run {self.run.id}{command}", strip_controls_in_lines(f"{size} on {named}, {times}")]

    def remarks(self) -> list[str]:
        """What keeps the story from being whole, and what explains a job in which no rank failed."""
        run, lines = self.run, describe_absences(self.run) + self.run.notes_on_other_runs()
        records = (record for launcher in run.launchers for record in launcher.attempts.values())
        if first := min(filter(None, (record.signal for record in records)), key=lambda e: e.time, default=None):
            lines.append(f"the launcher got {first.signal} at {clock(first.time)}")
        lines += filter(None, [self.job.launcher.scheduler_reason])
        if sizes := list(unequal_sizes(run).items())[:_MOST_NAMED]:
            each = (f"{size} on node{'s' * bool(nodes[1:])} {ranges.show(nodes, 5)}" for size, nodes in sizes)
            lines.append(f"the nodes disagree on -n, which must be the same on all: it is {', and '.join(each)}")
        elif repeated := repeated_ranks(run):
            lines.append(f"several nodes ran {name_ranks(repeated)}: every node must get the same -n")
        if trimmed := sum(trimmed_of(run, run.last_attempt()).values()):
            lines.append(f"{trimmed:,} bytes were trimmed from the logs, to keep them within their limit")
        return list(map(strip_controls_in_lines, lines + self._missing_output() + self._forgotten_failures()))

    def _missing_output(self) -> list[str]:
        lines = []
        if gaps := [gap for log in self._logs for gap in log.gaps]:
            size, whose = sum(gap.size for gap in gaps), {log.rank.rank for log in self._logs if log.gaps}
            first = min(gaps, key=lambda gap: gap.time)
            when = f"first at {clock(first.time)}: {cut(first.cause, 1)}"
            lines.append(f"{size:,} bytes could not be written to the logs of {name_ranks(whose)}, {when}")
        if emptied := {log.rank.rank for log in self._logs if log.shift or log.remade_at}:
            lines.append(f"a log of {name_ranks(emptied)} was emptied, moved or deleted during the run")
        return lines

    def _forgotten_failures(self) -> list[str]:
        if not (failed := [rank for rank in self._forgotten if rank.has_failed]):
            return []
        lines = [f"{len(failed):,} of the {len(self._forgotten):,} ranks that the launcher has forgotten had failed:"]
        lines += [f"  ({len(failed) - _MOST_NAMED:,} earlier ones are left out)"] * (len(failed) > _MOST_NAMED)
        for rank in failed[-_MOST_NAMED:]:
            error = f": {cut(rank.ending.error.summary, 2)}" if rank.ending.error else ""
            lines.append(f"  {rank.describe()}: {rank.describe_exit()}{error}")
        return lines

    def why_unfinished(self) -> str:
        """Explains a result that has no code."""
        return "\n".join([self.verdict(), *self.remarks(), *filter(None, [self._error])])

    def report(self) -> str:
        """Gives the last attempt's report. It is empty if there is nothing to add to a success."""
        if self._error and not self.job.tally.failed:
            return strip_controls_in_lines(self._error)
        is_needless = (self.has_succeeded and self.job.complete) or not self.job.ranks
        return "" if is_needless else strip_controls_in_lines(self.diagnosis.report_on_ranks())

    def text(self, earlier_runs: Sequence[str] = ()) -> str:
        attempts = [attempt.headline() for attempt in self.attempts] if len(self.attempts) > 1 else []
        silences = describe_silences(self.run)
        paragraphs = [self.verdict(), *self.facts(), *self.remarks()], attempts, [self.report()], silences, earlier_runs
        return "\n\n".join(filter(None, map("\n".join, paragraphs)))

    def _attempt(self, number: int) -> AttemptSummary:
        records, start = self.run.records_of(number).values(), min(self.run.starts_of(number), default=None)
        diagnosis = self.diagnosis if number == self.run.last_attempt() else Diagnosis(evidence_of(self.run, number))
        have_ended = all(record.ranks.keys() <= record.exits.keys() for record in records)
        ends = (exited_at(event) for record in records for event in record.exits.values())
        return AttemptSummary(number, diagnosis, start, max(ends, default=None) if have_ended else None)
