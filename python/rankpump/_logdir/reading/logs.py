"""`open_logs` and `Logs`: a log folder, as the library reads it."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._logdir.reading.job_evidence import final_evidence
from rankpump._logdir.reading.moments import Moment
from rankpump._logdir.reading.record import LogInfo
from rankpump._logdir.reading.replay import DATA, IDLE, POLL, Choice, Replay
from rankpump._logdir.reading.run import StoredRun, open_run
from rankpump._logdir.reading.summary import Summary
from rankpump._results import Result
from rankpump._sinks.line import Block, Line, Origin
from rankpump._sinks.selection import Ranks, Selection, Streams, Texts, choose_streams
from rankpump._text.filter import LineFilter
from rankpump._text.framer import Framer
from rankpump._text.kinds import MAX_LINE
from rankpump._util import deferred


class Logs:
    """One run of a log folder. `open_logs` makes it. It holds no file open, and each call reads what is there now."""

    __module__ = "rankpump"

    def __init__(self, run: StoredRun) -> None:
        self._run = run

    def __repr__(self) -> str:
        return f"Logs({self._run.folder.path!r}, run={self._run.id!r})"

    def result(self) -> Result:
        """The result of the last attempt, with the ranks of all nodes.

        Its outcome is "running" as long as a launcher runs, since that may yet restart the ranks.
        """
        self._run.refresh()
        job = final_evidence(self._run, with_tails=True)
        if Diagnosis(job).returncode is None:
            job = job._replace(why_unfinished=Summary(self._run).why_unfinished())
        return Result(Diagnosis(job))

    def lines(
        self,
        *,
        ranks: Ranks = None,
        streams: Streams = None,
        contains: Texts = None,
        exclude: Texts = None,
        since: Moment = None,
        until: Moment = None,
        tail: int | None = None,
        attempt: int | None = None,
        follow: bool = False,
        encoding: str = "utf-8",
    ) -> Iterator[Line]:
        """Gives the lines of all ranks and attempts, in the order in which the launcher read them.

        `ranks`, `streams`, `contains`, `exclude` and `encoding` mean what they do for a sink.

        Args:
            since: The first time to give: a datetime, Unix seconds, or text such as "03:14". "10m" is 10 minutes before
                the run's end.
            until: The last time to give, in the same forms.
            tail: Gives only the last so many of the lines that the other arguments choose.
            attempt: Gives only this attempt's lines. Attempts count from 0.
            follow: Also gives new lines, until the job ends.
        """
        self._run.refresh()
        selection = Selection(encoding, contains, exclude)
        choice = Choice(choose_streams(ranks, streams), selection, since, until, tail, attempt, follow)
        return _lines(Replay(self._run, choice), selection)


def open_logs(path: str | os.PathLike[str], run: str | None = None) -> Logs:
    """Opens the last run in a folder that a `LogDir` has written, or the run whose id is `run`. It never writes there.

    It raises `OSError` or `ValueError` if there is no such folder or run. Damage inside the folder is logged as
    warnings, and whatever can still be read is given.
    """
    return Logs(open_run(path, run, lambda text: deferred.logging.getLogger("rankpump").warning("%s", text)))


def _lines(replay: Replay, selection: Selection) -> Iterator[Line]:
    framers: dict[LogInfo, Framer] = defaultdict(lambda: Framer(MAX_LINE))
    filters: dict[LogInfo, LineFilter] = defaultdict(selection.new_filter)
    for kind, log, when, data in replay:
        if kind == IDLE:
            time.sleep(POLL)
        elif log:
            rank = log.rank
            origin = Origin(rank.rank, log.name, rank.attempt, selection.encoding, label=rank.label)
            # A gap ends an unfinished line, as the log's end does.
            for text, end in framers[log].push(data) if kind == DATA else framers[log].finish():
                if (chosen := filters[log].push(text, end) if selection.has_filter else text) is not None:
                    yield from Block(origin, end, when, chosen, _split)


def _split(text: bytes) -> list[bytes]:
    return text.split(b"\n")[::-1]
