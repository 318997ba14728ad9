"""`Diagnosis`: everything that follows from a job's evidence. Each part is worked out once, when it is asked for.

The modules that read errors are imported only then, since a healthy job needs none of their many patterns.
"""

from rankpump._model.evidence import REQUESTS_TO_END, Evidence
from rankpump._model.outcome import Cause, JobEvidence, Outcome, Verdict, decide
from rankpump._os import signals
from rankpump._util.cached import cached_property

_HOW_TO_GIVE_A_CODE = (
    "the outcome is unknown, since an exit code is missing: give that of a rank from add_pipes() or follow() by "
    "rank.finish(code). That of a process is lost if the launcher ignores SIGCHLD, or reaps it by os.wait()"
)


def examine(rank: Evidence) -> Evidence:
    """Reads a rank's outputs, and gives its evidence with the `ending` that they show."""
    if not rank.outputs:
        return rank
    from rankpump._diagnosis.ending import read_ending

    last_output = {name: rank.tail_before_stop(name) for name in rank.outputs}
    return rank._replace(ending=read_ending(rank), last_output=last_output, outputs={})


class Diagnosis:
    def __init__(self, job: JobEvidence) -> None:
        self.job = job

    @cached_property
    def ranks(self) -> dict[int, Evidence]:
        """The ranks by number, examined."""
        return {number: examine(rank) for number, rank in self.job.ranks.items()}

    @cached_property
    def verdict(self) -> Verdict:
        from rankpump._diagnosis.verdict import judge

        has_hung = self.job.timed_out and self.job.silence is not None
        return judge(list(self.ranks.values()), has_hung, self.job.has_other_nodes)

    @property
    def culprit(self) -> Evidence | None:
        return self.verdict.culprit if self.job.tally.failed or self.job.timed_out else None

    @property
    def blamed(self) -> Evidence | None:
        """The rank whose failure gives the job its code."""
        if (culprit := self.culprit) and culprit.has_failed:
            return culprit
        return self.job.tally.first_failure or self.job.forgotten.first_failure

    @property
    def cause(self) -> Cause:
        from rankpump._diagnosis.code_or_host import cause_of

        return cause_of(self.culprit)

    @property
    def has_trouble_to_report(self) -> bool:
        """Says whether the report tells of trouble, and not only of a success or a stop that went well."""
        job = self.job
        if job.tally.failed or job.timed_out or job.silence or job.launcher.scheduler_reason:
            return True
        odd_ends = (rank for rank in job.ranks.values() if rank.stopped and rank.signal not in REQUESTS_TO_END)
        return any(rank.returncode and examine(rank).ending.crash_in_stop for rank in odd_ends)

    @property
    def outcome(self) -> Outcome:
        return decide(self.job, lambda: self.culprit)[0]

    @property
    def returncode(self) -> int | None:
        return decide(self.job, lambda: self.culprit)[1]

    def report(self) -> str:
        return "\n".join(filter(None, [self._cause_outside_the_ranks(), self.report_on_ranks()]))

    def report_on_ranks(self) -> str:
        from rankpump._diagnosis.report import report

        return report(list(self.ranks.values()), self.verdict, self.job)

    def _cause_outside_the_ranks(self) -> str:
        """Says what has decided the outcome, if the report on the ranks does not show that."""
        job, launcher = self.job, self.job.launcher
        if job.why_unfinished:
            return job.why_unfinished
        if launcher.signal_number:
            reason = f": {launcher.scheduler_reason}" if launcher.scheduler_reason else ""
            return f"the job was stopped by {signals.name(launcher.signal_number)}{reason}"
        if launcher.scheduler_reason:
            return launcher.scheduler_reason
        if job.tally.failed:
            return ""
        if rank := job.forgotten.first_failure:
            return f"rank {rank.rank} failed, and was then forgotten: {rank.describe_exit()}"
        if launcher.error:
            return launcher.error
        return _HOW_TO_GIVE_A_CODE if self.outcome == "unknown" and not launcher.is_unfinished else ""
