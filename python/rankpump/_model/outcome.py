"""The one place that decides how a job has turned out. Every code, check, exit status and report follows from it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from rankpump._model.evidence import Evidence
from rankpump._model.sink import Sink

Outcome = Literal["succeeded", "failed", "timed out", "stopped", "running", "unknown"]

TIMED_OUT_CODE = 124
MOST_EARLIER_CAUSES = 20


def first_to_fail(ranks: Iterable[Evidence]) -> Evidence | None:
    return min((rank for rank in ranks if rank.has_failed), key=lambda rank: rank.exit_order, default=None)


class Tally(NamedTuple):
    """Counts the ranks of a set that have not succeeded, by what became of them."""

    first_failure: Evidence | None = None
    failed: int = 0
    running: int = 0
    unknown: int = 0
    stopped: int = 0

    def including(self, ranks: Iterable[Evidence]) -> "Tally":
        added = list(ranks)
        return Tally(
            first_to_fail(filter(None, [self.first_failure, *added])),
            self.failed + sum(rank.has_failed for rank in added),
            self.running + sum(rank.is_running for rank in added),
            self.unknown + sum(rank.has_unknown_exit for rank in added),
            self.stopped + sum(rank.stopped for rank in added),
        )


class LauncherFacts(NamedTuple):
    """What the ranks' own exits do not tell."""

    signal_number: int | None = None  # one from outside, that made the launcher stop the job
    scheduler_reason: str = ""  # why Slurm has ended the job, if it has said so
    error: str | None = None  # why the ranks did not start or get ready, or which exception ended the launcher
    error_code: int | None = 1
    is_running: bool = False  # it may yet start or restart ranks, so that no exit is final
    is_unfinished: bool = False  # the job is not known to have run to its end, as when its launcher has died


class Silence(NamedTuple):
    """How long no rank had shown a sign of life when the stop began."""

    seconds: float
    is_hang: bool  # it is why the job was stopped
    progress: str = ""  # the pattern that a sign of life had to match, if any


class Cause(NamedTuple):
    """What ended one attempt, in a form that can be compared with another attempt's."""

    error: str = ""  # the culprit's, without its numbers
    host: str | None = None  # the culprit's


class JobEvidence(NamedTuple):
    """All that is known of one attempt's ranks at one moment. `Result` documents the fields that it shows."""

    ranks: Mapping[int, Evidence] = {}
    tally: Tally = Tally()  # counts `ranks`
    forgotten: Tally = Tally()  # counts the forgotten ranks, which are not in `ranks`
    launcher: LauncherFacts = LauncherFacts()
    complete: bool = False
    lost: Mapping[Sink, int] = {}
    timed_out: bool = False
    silence: Silence | None = None
    has_other_nodes: bool = False  # other launchers have the rest of the job's ranks
    why_unfinished: str = ""  # if it comes from a log folder: what is missing from the record
    earlier_causes: tuple[Cause, ...] = ()  # of the last attempts before this one, the oldest first

    @property
    def has_hung(self) -> bool:
        return bool(self.silence and self.silence.is_hang)

    def while_running(self) -> "JobEvidence":
        """The same, from a launcher that will start more ranks."""
        return self._replace(complete=False, launcher=self.launcher._replace(is_running=True))


Basis = Literal["failed", "printed its error", "is behind", "is named", "never failed", "went on", "waited elsewhere"]
"""What singles a culprit out."""


class Verdict(NamedTuple):
    victims: list[Evidence]
    culprit: Evidence | None = None
    basis: Basis | None = None
    is_certain: bool = False  # otherwise the culprit is only likely
    also_suspect: Sequence[Evidence] = ()  # the same basis fits these
    sides: Sequence[Sequence[Evidence]] = ()  # if ranks disagree on a collective: those that agree with each other
    ended_from_outside: Sequence[Evidence] = ()


def decide(job: JobEvidence, culprit: Callable[[], Evidence | None]) -> tuple[Outcome, int | None]:
    """Gives the outcome and the code. The first rule that fits applies.

    `culprit` is asked only if several ranks have failed, since it has to read their errors.
    """
    launcher, ranks, forgotten = job.launcher, job.tally, job.forgotten
    if launcher.is_running:
        return "running", None
    if launcher.signal_number:  # before any failure, since the same signal often reaches the ranks first
        return "stopped", 128 + launcher.signal_number
    if job.timed_out:
        return "timed out", TIMED_OUT_CODE
    if first := ranks.first_failure or forgotten.first_failure:
        at_fault = culprit() if ranks.failed > 1 else None
        return "failed", (at_fault if at_fault and at_fault.has_failed else first).failure_code
    if launcher.error:
        return "failed", launcher.error_code
    if launcher.is_unfinished:
        return "unknown", None
    if ranks.running:
        return "running", None
    if ranks.unknown or forgotten.unknown:
        return "unknown", None
    # The program has asked for this stop itself, so it is no failure.
    return "stopped" if ranks.stopped or forgotten.stopped else "succeeded", 0
