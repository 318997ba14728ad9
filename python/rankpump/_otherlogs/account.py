"""The report on other launchers' logs: the usual one, and what the logs leave open."""

import heapq

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._diagnosis.quoting import cut, shortened
from rankpump._model.evidence import Evidence, describe_exit, signal_behind
from rankpump._otherlogs.evidence import Findings, gather
from rankpump._otherlogs.reading import LastRun
from rankpump._text.plain import strip_controls_in_lines
from rankpump._util.ranges import name_ranks

_LINES_BEFORE_EXIT = 5
_PREFIX_ADVICE = "to tell the ranks apart, run with srun --label, torchrun --tee 3 or mpirun --tag-output"


class Account:
    """It never says that a job has succeeded, since no log proves that."""

    def __init__(self, paths: list[str]) -> None:
        self._run = run = LastRun(paths)
        self._findings = findings = gather(run)
        job, self._error = findings.job, ""
        if not (Diagnosis(job).verdict.is_certain and job.tally.failed):
            self._error = self._describe_stray_error(findings)
        has_failed = findings.unplaced or any(stray.as_rank.is_presumed_failed for stray in findings.strays)
        if has_failed and not job.tally.failed:
            error = strip_controls_in_lines("\n".join(filter(None, [self._error, *self._unplaced_exits()])))
            job = job._replace(launcher=job.launcher._replace(error=error, error_code=None, signal_number=None))
        self.diagnosis = Diagnosis(job)

    def text(self) -> str:
        job, diagnosis = self.diagnosis.job, self.diagnosis
        lines = [job.launcher.scheduler_reason]
        if job.tally.failed:
            lines = [diagnosis.report_on_ranks(), self._error or self._lines_before_exit(), *lines]
        elif job.launcher.error:
            lines += [job.launcher.error]
        else:
            lines += [
                "no rank is known to have failed before that" if lines[0] else "no failure was found",
                self._error,
            ]
        return strip_controls_in_lines("\n".join(filter(None, [*lines, *self.notes()])))

    def notes(self) -> list[str]:
        """Says what is missing, or was left out."""
        run, job, notes = self._run, self.diagnosis.job, []
        is_certain = self.diagnosis.verdict.is_certain
        if job.tally.failed and not is_certain:
            if unknown := [rank.rank for rank in job.ranks.values() if rank.returncode is None and not rank.stopped]:
                notes.append(f"the log has no exit code of {name_ranks(unknown)}")
            if not self.diagnosis.culprit and self.diagnosis.verdict.victims:
                notes.append(
                    "a rank that was killed or stuck may have printed nothing, or its lines are in another log"
                )
            notes += self._unplaced_exits()
        if run.said.memory_kills and not any(rank.killer for rank in job.ranks.values()):
            notes.append(f"Slurm's memory limit killed a process (at {run.name_place(run.said.memory_kills[0])})")
        if run.numbering.labels and job.tally.failed:
            notes.append("the log gives no number for the ranks with a name in brackets, so theirs are made up")
        if run.gaps and not is_certain:
            notes.append("the log is long: before its end, only passages with a traceback or a crash were read")
        if count := run.earlier_runs:
            notes.append(f"this is the last run: {count} earlier {'one was' if count == 1 else 'ones were'} left out")
        return [strip_controls_in_lines(note) for note in notes]

    def _unplaced_exits(self) -> list[str]:
        """Tells of the first failure that names no rank, unless the ranks' own exits explain it."""
        if not (unplaced := self._findings.unplaced) or any(
            rank.returncode for rank in self._findings.job.ranks.values()
        ):
            return []
        told = unplaced[0]
        who = "a rank" if told.task is None else f"task {told.task} on {told.host}"
        how = "out of memory" if told.is_out_of_memory else describe_exit(told.code, signal_behind(told.code))
        return [f"{who} failed: {how} (at {self._run.name_place(told.place)})"]

    def _lines_before_exit(self) -> str:
        """Quotes what came just before the first exit, if no failed rank has left an error."""
        run, ranks = self._run, self.diagnosis.job.ranks.values()
        exit_at = min((told.place for told in run.said.exits if not told.is_stop), default=0)
        if any(rank.ending.error or rank.ending.clue for rank in ranks if rank.has_failed):
            return ""
        nobodys = (line for lines in run.of_nobody.values() for line in lines if line[1])
        if not (
            last := heapq.nlargest(_LINES_BEFORE_EXIT, (line for line in nobodys if run.follows(exit_at, line[0])))
        ):
            return ""
        heading = f"these lines came just before the first exit, from any rank (at {run.name_place(last[-1][0])}):"
        return "\n".join([heading, *(f"  {cut(text, 2)}" for _, text in reversed(last))])

    def _describe_stray_error(self, findings: Findings) -> str:
        """Shows the first error that is no victim's, among those that belong to no failed rank."""
        of_ranks = [stray.as_rank for stray in findings.strays if not stray.is_launchers]
        of_ranks.sort(key=lambda rank: (not rank.is_presumed_failed, bool(rank.ending.peer_failure), _is_unclear(rank)))
        has_failed = findings.job.tally.failed
        if of_ranks and not (has_failed and (of_ranks[0].ending.peer_failure or not of_ranks[0].is_presumed_failed)):
            first = of_ranks[0]
            if not first.is_presumed_failed:
                return _quote("this error was printed, but it may have been caught", first)
            what = (
                "every error says only that a peer was lost, such as"
                if first.ending.peer_failure
                else "the first real one is"
            )
            return f"{_quote(f'the log does not say which rank printed which error; {what}', first)}\n{_PREFIX_ADVICE}"
        if has_failed:
            return ""
        if caught := next((rank for rank in findings.job.ranks.values() if rank.ending.error), None):
            return _quote(f"{caught.describe()} printed this error, but may have gone on after it", caught)
        own = (stray.as_rank for stray in findings.strays if "ChildFailedError" not in stray.lines[-1][1])
        return next((_quote("the launcher itself ended with an error", rank) for rank in own), "")


def _is_unclear(rank: Evidence) -> bool:
    return rank.ending.fault not in ("own", "probably own")


def _quote(heading: str, rank: Evidence) -> str:
    lines = shortened(rank.ending.error.text) if rank.ending.error else []
    return "\n".join([f"{heading}:", *(f"  {line}" for line in lines), f"  (at {rank.source})"])
