"""The report on other launchers' logs: the usual one, and what the logs leave open."""

import heapq

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._diagnosis.quoting import cut, shortened
from rankpump._model.evidence import Evidence, describe_exit, signal_behind
from rankpump._otherlogs.evidence import EvidenceFromLogs, StrayError
from rankpump._otherlogs.reading import LastRun
from rankpump._otherlogs.summaries import Exit
from rankpump._text.plain import strip_controls_in_lines
from rankpump._util.ranges import name_ranks

_QUOTED_LINES = 5


class LogReport:
    """Reads some logs, and diagnoses their last run. It never says that a job has succeeded: no log proves that."""

    def __init__(self, paths: list[str]) -> None:
        self._run = LastRun(paths)
        self._found = found = EvidenceFromLogs(self._run)
        job = found.job
        self.diagnosis = Diagnosis(job)
        culprit = self.diagnosis.culprit
        self._other_error = "" if culprit and culprit.ending.error else self._describe_other_error()
        has_failed = found.nameless_exits or any(stray.evidence.is_presumed_failed for stray in found.strays)
        if has_failed and not job.tally.failed:
            error = strip_controls_in_lines("\n".join(filter(None, [self._other_error, *self._nameless_exit()])))
            job = job._replace(launcher=job.launcher._replace(error=error, error_code=None, signal_number=None))
            self.diagnosis = Diagnosis(job)

    def text(self) -> str:
        job = self.diagnosis.job
        lines = [reason := job.launcher.scheduler_reason]
        if job.tally.failed:
            lines += self.diagnosis.report_on_ranks(), self._other_error, self._lines_before_exit()
        elif job.launcher.error:
            lines += [job.launcher.error]
        else:
            finding = "no rank is known to have failed" if self._run.summaries.other_errors else "no failure was found"
            lines += "no rank is known to have failed before that" if reason else finding, self._other_error
        for crash in self._found.crashes_after_cancel()[:1]:
            lines.append(f"afterwards, during the stop or in a later run, {self._describe_exit(crash)}")
        for late in self._found.errors_after_cancel()[:1]:
            lines.append(_quote("this error came afterwards, during the stop or in a later run", late))
        return strip_controls_in_lines("\n".join(filter(None, [*lines, *self.notes()])))

    def notes(self) -> list[str]:
        """Says what is missing, or was left out."""
        run, job, notes = self._run, self.diagnosis.job, []
        culprit, is_certain = self.diagnosis.culprit, self.diagnosis.verdict.is_certain
        if culprit and (doubt := self._found.doubts.get(culprit.rank)):
            notes.append(f"this is not certain: {doubt}")
        if job.tally.failed and not is_certain:
            if unknown := [rank.rank for rank in job.ranks.values() if rank.returncode is None and not rank.stopped]:
                notes.append(f"the log has no exit code of {name_ranks(unknown)}")
            if not culprit and self.diagnosis.verdict.victims:
                notes.append("a rank that was killed or stuck may have printed nothing, or be in another log")
            notes += self._nameless_exit()
        if (kills := run.summaries.memory_kills) and not any(rank.killer for rank in job.ranks.values()):
            notes.append(f"Slurm's memory limit killed a process (at {run.name_place(kills[0])})")
        if not (is_certain or (culprit and culprit.ending.error)):
            other_errors = run.summaries.other_errors[-1:]
            notes += (f"the log also says (at {run.name_place(place)}): {cut(text, 2)}" for place, text in other_errors)
        if len(later := self._found.later_output) >= _QUOTED_LINES:
            where = run.name_place(later[0][0])
            notes.append(f"output went on after the last failure (at {where}), from a buffer or from a later run")
        if (made_up := run.rank_finder.labels) and job.tally.failed:
            notes.append(f"the log lacks some rank numbers, so rankpump has numbered {name_ranks(made_up)} itself")
        if run.gaps and not is_certain:
            notes.append("the log is long: before its end, only passages with a traceback or a crash were read")
        if count := run.earlier_runs:
            notes.append(f"this is the last run: {count} earlier {'one was' if count == 1 else 'ones were'} left out")
            notes += (f"  the previous run ends at {run.name_place(end)}" for end in run.earlier_ends[:1])
            if files := run.left_out:
                notes.append(f"  the files of earlier runs: {', '.join(files[-3:])}{', and more' * (len(files) > 3)}")
        return [strip_controls_in_lines(note) for note in notes]

    def _nameless_exit(self) -> list[str]:
        """Describes a failure that names no rank, a signal by preference, unless the ranks' own exits explain it."""
        has_codes = any(rank.returncode for rank in self._found.job.ranks.values())
        unexplained = [exit_ for exit_ in self._found.nameless_exits if not (has_codes and exit_.task is not None)]
        return [self._describe_exit(exit_) for exit_ in sorted(unexplained, key=lambda one: one.code > 0)[:1]]

    def _describe_exit(self, exit_: Exit) -> str:
        name = f"rank {exit_.rank}" if exit_.task is None else f"task {exit_.task}"
        who = ("a rank" if exit_.task is exit_.rank is None else name) + (f" on {exit_.host}" if exit_.host else "")
        how = "out of memory" if exit_.is_out_of_memory else describe_exit(exit_.code, signal_behind(exit_.code))
        return f"{who} failed: {how} (at {self._run.name_place(exit_.place)})"

    def _lines_before_exit(self) -> str:
        """Quotes the unclaimed lines just before the first exit, if no failed rank's own lines are known."""
        run, found = self._run, self._found
        erring = [*found.job.ranks.values(), *(stray.evidence for stray in found.strays if not stray.is_from_launcher)]
        if any(any(rank.last_output.values()) for rank in erring if rank.has_failed):
            return ""
        exit_at = min(run.summaries.failure_places(), default=0)
        launchers = {place for stray in found.strays if stray.is_from_launcher for place, _ in stray.lines}
        before = (
            line
            for lines in run.unclaimed.values()
            for line in lines
            if line[1].strip("*-= ") and line[0] not in launchers and run.follows(exit_at, line[0])
        )
        if not (last := heapq.nlargest(_QUOTED_LINES, before)):
            return ""
        heading = f"these lines came just before the first exit, from any rank (at {run.name_place(last[-1][0])}):"
        return "\n".join([heading, *(f"  {cut(text, 2)}" for _, text in reversed(last))])

    def _describe_other_error(self) -> str:
        """Shows one of the errors that belong to no failed rank. It prefers the first that is not a victim's."""
        job, strays = self._found.job, self._found.strays
        errors = [stray.evidence for stray in strays if not stray.is_from_launcher]
        advice = _advice_on_prefixes(strays)
        fatal = [error for error in errors if error.is_presumed_failed]
        if own := [error for error in fatal if not error.ending.peer_failure]:
            first = next((error for error in own if error.ending.fault in ("own", "probably own")), own[0])
            heading = "the log does not say which rank printed which error; the first that is not about a lost peer is"
            return f"{_quote(heading, first)}\n{advice}"
        if fatal and not any(rank.ending.error for rank in job.ranks.values() if rank.has_failed):
            return f"{_quote('every error says only that a peer was lost, such as', fatal[0])}\n{advice}"
        if job.tally.failed:
            return ""
        if errors:
            return _quote("this error was printed, but it may have been caught", errors[-1])
        if caught := next(
            (rank for rank in job.ranks.values() if rank.ending.error or rank.ending.fault == "own"), None
        ):
            return _quote(f"{caught.describe()} printed this error, but may have gone on after it", caught)
        own = [stray.evidence for stray in strays if "ChildFailedError" not in stray.lines[-1][1]]
        return _quote("the launcher itself ended with an error", own[0]) if own else ""


def _advice_on_prefixes(strays: list[StrayError]) -> str:
    if any(task is not None for _, task in (stray.group for stray in strays)):
        return "to tell the ranks of one task apart, run torchrun with --tee 3"
    return "to tell the ranks apart, run with srun --label, torchrun --tee 3 or mpirun --tag-output (MPICH: -l)"


def _quote(heading: str, rank: Evidence) -> str:
    last_lines = b"\n".join(rank.last_output.values()).decode(errors="replace").strip().split("\n")[-_QUOTED_LINES:]
    lines = shortened(rank.ending.error.text) if rank.ending.error else [cut(line, 2) for line in last_lines]
    return "\n".join([f"{heading}:", *(f"  {line}" for line in lines), f"  (at {rank.source})"])
