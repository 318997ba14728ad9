"""What a launcher gets back: `Result`, as a read-only view of the evidence, and the exceptions that carry one."""

import subprocess
from collections.abc import Collection, Iterator, Mapping
from typing import Any, cast

from rankpump._diagnosis.diagnosis import Diagnosis, examine
from rankpump._model.errors import Error
from rankpump._model.evidence import EndOfReading, Evidence, ReceiptData
from rankpump._model.outcome import JobEvidence, Outcome
from rankpump._model.rank import Rank, key_of
from rankpump._model.sink import Sink
from rankpump._util.cached import cached_property
from rankpump._util.ranges import name_ranks


class _View:
    """Shows some data to users, read-only. `_shown` names the attributes for `==` and `repr`."""

    _shown: tuple[str, ...]

    def _copy_fields(self, data: object) -> None:
        vars(self).update((name, getattr(data, name)) for name in self._shown)

    def _values(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self._shown}

    def __setattr__(self, name: str, value: object = None) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._values() == other._values()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._values().items())})"


class Receipt(_View):
    """What was read from one stream."""

    __module__ = "rankpump"
    _shown = ReceiptData._fields
    bytes_read: int
    """How many bytes were read in all."""
    tail: bytes
    """The last 4 KiB."""
    idle: float
    """Seconds since the last byte, or since the rank was added."""
    reason: EndOfReading | None
    """Why reading ended, or None while it goes on.

    - "eof": every writer closed the pipe, or a followed file was finished.
    - "grace": a descendant still held the pipe open when the grace ran out.
    - "closed": the pump was closed.
    - "missing": a followed file never appeared.
    - "gap": a followed file was finished, but had been truncated or replaced before all of it was known to be read.
    - "error": a read failed, and a warning says why.
    """

    def __init__(self, data: ReceiptData) -> None:
        self._copy_fields(data)


class RankResult(_View):
    """One rank's part of a `Result`."""

    __module__ = "rankpump"
    _shown = ("rank", "label", "host", "returncode", "stopped", "killed", "stdout", "stderr")
    rank: int
    """Its number."""
    label: str
    """The label that it was given, else its number."""
    host: str | None
    """Where it ran. None if the job has only this machine."""
    returncode: int | None
    """Its exit code, or -N if signal N killed it. None if that is not known."""
    stopped: bool
    """It was still running when its launcher told it to end. So code 0 does not say that its work is done."""
    killed: bool
    """It, or a descendant of it, had not ended when the stop's time ran out, and so got SIGKILL."""
    stdout: Receipt | None
    """What was read from its stdout. None if the pump did not get that stream."""
    stderr: Receipt | None
    """What was read from its stderr. None if the pump did not get that stream, or it was merged into stdout."""
    _evidence: Evidence

    def __init__(self, evidence: Evidence) -> None:
        self._copy_fields(evidence)
        vars(self).update({name: Receipt(data) for name, data in evidence.receipts().items()}, _evidence=evidence)

    @cached_property
    def error(self) -> str | None:
        """The error that it ended with, whole: a traceback, a fatal signal's dump, a C++ `terminate`, a Rust panic or a
        Julia error. None if it printed none, succeeded or still runs. For a stopped rank, only an error that it printed
        before the stop counts.
        """
        return error.text if (error := examine(self._evidence).ending.error) else None

    @property
    def stack(self) -> str | None:
        """Where it was when a hang or a timeout stopped it, with ">" at the innermost frame of your own code."""
        from rankpump._diagnosis import stacks  # deferred, like the rest of the diagnosis

        return stacks.show(stack) if (stack := self._evidence.stack).frames else None


def only_number(asked: object, numbers: Collection[int]) -> int:
    """`numbers` are those of the ranks that match what was `asked` for."""
    if len(numbers) > 1:
        raise KeyError(f"{name_ranks(numbers)} have the label {asked!r}: give a number or a Rank")
    if not numbers:
        raise KeyError(f"no rank has the label {asked!r}" if isinstance(asked, str) else asked)
    return next(iter(numbers))


class Result(_View):
    """What has become of a pump's ranks, at one moment. It is read-only.

    `result[rank]` is a `RankResult`, where `rank` is a number, a label or a `Rank`. Iterating gives them all in order.
    Several ranks may have the same label, but asking by that label is then a `KeyError`.
    """

    __module__ = "rankpump"
    _shown = ("outcome", "returncode", "timed_out", "complete", "lost")
    _diagnosis: Diagnosis
    _job: JobEvidence
    _ranks: dict[int, RankResult]  # those that have been asked for

    def __init__(self, diagnosis: Diagnosis) -> None:
        vars(self).update(_diagnosis=diagnosis, _job=diagnosis.job, _ranks={})

    @property
    def outcome(self) -> Outcome:
        """How it has turned out. The first of these that fits applies, and forgotten ranks count too.

        | `outcome` | When | `returncode` |
        |---|---|---|
        | "stopped" | Signal N made the launcher stop the job. | 128 + N |
        | "timed out" | See `timed_out`. | 124 |
        | "failed" | A rank failed by itself. | The culprit's code if it failed with one, else the first failure's |
        | "failed" | The ranks did not start or get ready, or an exception ended the launcher. | 1, 2, 126 or 127 |
        | "running" | A rank still runs. In a log folder: its launcher does, whatever else fits. | None |
        | "unknown" | A rank has ended, and its exit code is not known. Or the launcher has died. | None |
        | "stopped" | The program itself stopped a rank. | 0 |
        | "succeeded" | Every rank is known to have exited with 0. | 0 |
        """
        return self._diagnosis.outcome

    @property
    def returncode(self) -> int | None:
        """The code that goes with `outcome`. As for a rank, -N means that signal N killed it."""
        return self._diagnosis.returncode

    @property
    def timed_out(self) -> bool:
        """A job's `timeout`, `hang_timeout` or `ready_timeout` stopped the ranks."""
        return self._job.timed_out

    @property
    def complete(self) -> bool:
        """Nothing was lost, and every stream reached EOF."""
        return self._job.complete

    @property
    def lost(self) -> Mapping[Sink, int]:
        """For each sink that lost bytes, how many."""
        return self._job.lost

    @property
    def culprit(self) -> RankResult | None:
        """The rank whose own fault ended the job. None if there is none, or if the evidence does not decide.

        It need not be the first to fail: ranks that lose a peer often exit before that peer does.
        """
        return self[culprit.rank] if (culprit := self._diagnosis.culprit) else None

    def check(self, complete: bool = False) -> None:
        """Raises `RankError` unless `returncode` is 0; with `complete`, also if output is missing."""
        if self.returncode != 0 or (complete and not self.complete):
            raise RankError(self)

    def report(self) -> str:
        """Which rank caused a failure and why, what became of the others, and what output is missing."""
        return self._diagnosis.report()

    def __getitem__(self, rank: int | str | Rank) -> RankResult:
        """Raises `KeyError` if there is no such rank, or if several have the label."""
        number = only_number(rank, self._numbers_of(rank))
        return self._ranks.setdefault(number, RankResult(self._job.ranks[number]))

    def __contains__(self, rank: object) -> bool:
        return bool(self._numbers_of(rank))

    def __iter__(self) -> Iterator[RankResult]:
        return map(self.__getitem__, self._job.ranks)

    def __len__(self) -> int:
        return len(self._job.ranks)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Result) and super().__eq__(other) and list(self) == list(other)

    def _numbers_of(self, rank: Any) -> list[int]:
        if isinstance(rank, str):
            return self._by_label.get(rank, [])
        if isinstance(rank, Rank):
            found = self._job.ranks.get(rank.number)
            return [rank.number] if found and found.key in (0, key_of(rank)) else []
        return [rank] if rank in self._job.ranks else []

    @cached_property
    def _by_label(self) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for rank in self._job.ranks.values():
            numbers.setdefault(rank.label, []).append(rank.rank)
        return numbers


class RankError(Error, subprocess.CalledProcessError):
    """The job did not succeed, and the message is the report. It is also a `subprocess.CalledProcessError`.

    Its `returncode` is the result's, or 1 if that has none. `cmd` is that of the rank that failed, `output` and
    `stderr` are the last 4 KiB of that rank's streams, and `result` is the whole `Result`.
    """

    __module__ = "rankpump"

    def __init__(self, result: Result) -> None:
        blamed = result._diagnosis.blamed  # noqa: SLF001
        tails = [receipt.tail if receipt else None for receipt in (blamed.stdout, blamed.stderr)] if blamed else []
        code = 1 if result.returncode is None else result.returncode
        subprocess.CalledProcessError.__init__(self, code, cast(Any, blamed.command if blamed else ""), *tails)
        self.result = result

    def __str__(self) -> str:
        return self.result.report()


class SinkError(Error):
    """A sink failed, for good or for a while. The ranks and the other sinks went on; `__cause__` says why."""

    __module__ = "rankpump"
    sink: Sink
    """The one that failed."""
    result: Result
    """What `wait` would have returned."""
