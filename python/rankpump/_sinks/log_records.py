"""`Logging`: a record in Python's `logging` for each line."""

import functools
import logging
from collections import defaultdict

from rankpump._engine.interface import Record, Route
from rankpump._sinks.base import SPILL_LIMIT, Outlet, Overflow, PulledSink, Size
from rankpump._sinks.callback import Calls
from rankpump._sinks.line import Line
from rankpump._sinks.selection import Ranks, RecordFilter, Selection, Streams, Texts
from rankpump._sinks.transform import Transform
from rankpump._state.rank_state import StreamState
from rankpump._text.kinds import END, LINES, MESSAGE
from rankpump._text.throttle import CURSOR_UP, Throttle


class Logging(PulledSink):
    """Logs each line of stdout at `level`, and of stderr at `stderr_level`, by default to the logger "rankpump.output".

    A record has the time at which its line was read, and the attributes `rank`, `label` and `stream`, for a format such
    as "%(label)s: %(message)s". A progress bar gives one record, with its final state. Other text that ends
    in CR gives a record of its own.
    """

    __module__ = "rankpump"

    def __init__(
        self,
        logger: logging.Logger | str | None = None,
        level: int = logging.INFO,
        stderr_level: int = logging.WARNING,
        *,
        ranks: Ranks = None,
        streams: Streams = None,
        contains: Texts = None,
        exclude: Texts = None,
        transform: Transform | None = None,
        encoding: str = "utf-8",
        overflow: Overflow = "spill",
        spill_limit: Size = SPILL_LIMIT,
    ) -> None:
        if not isinstance(logger, logging.Logger | str | None):
            raise TypeError(f"logger must be a logging.Logger or the name of one, not {logger!r}")
        for name, value in (("level", level), ("stderr_level", stderr_level)):
            if not isinstance(value, int):
                raise TypeError(f"{name} must be a number, such as logging.INFO, not {value!r}")
        # The engine filters nothing. If it dropped a bar's final state, an earlier one would be taken for the last.
        super().__init__(ranks, streams, Selection(encoding, None, None, transform), overflow, spill_limit)
        wanted = Selection(encoding, contains, exclude)
        self._filter = RecordFilter(wanted) if wanted.has_filter else None
        logger = "rankpump.output" if logger is None else logger
        self._logger = logging.getLogger(logger) if isinstance(logger, str) else logger
        self._levels = {"stdout": level, "stderr": stderr_level}
        self._bars: dict[int, Throttle] = defaultdict(functools.partial(Throttle, shows_progress=False))  # by tag
        self._last_reads: dict[int, float] = {}  # by tag

    def __repr__(self) -> str:
        return f"Logging({self._logger.name!r})"

    def _open(self) -> Outlet:
        calls = Calls(self._log, self._origins, self._pump.engine.split_lines)
        spec = self._spec._replace(consumer=calls, python_filter=self._without_redraws, describe_error=repr)
        return self._open_queue(spec)

    def _route(self, stream: StreamState) -> Route:
        # Only the next byte shows whether a line is a bar's frame, which is to be left out.
        return super()._route(stream)._replace(returns="awaited")

    def _without_redraws(self, records: list[Record]) -> list[Record]:
        kept: list[Record] = []
        for record in records:
            kind, tag, time, data = record
            if kind == END:
                time = self._last_reads.pop(tag, time)
                blocks = self._bars.pop(tag).finish() if tag in self._bars else []
            elif kind == MESSAGE:
                blocks = []
            else:
                self._last_reads[tag] = time
                text = data[:-1] if kind == LINES else data
                # The engine has joined lines, and the throttle must see those of nested bars one by one.
                parts = text.split(b"\n") if CURSOR_UP in text else [text]
                blocks = [block for part in parts for block in self._bars[tag].push(part, kind)]
            kept += ((form, tag, time, text + b"\n" * (form == LINES)) for text, form in blocks)
            kept += [record] * (kind == END)
        return self._filter(kept) if self._filter else kept

    def _log(self, line: Line) -> None:
        logger, level = self._logger, self._levels[line.stream]
        if logger.isEnabledFor(level):
            # With no arguments, `logging` does not take the text for a format.
            record = logger.makeRecord(logger.name, level, f"(rank {line.rank})", 0, line.text, (), None)
            record.relativeCreated -= (record.created - line.time) * 1000
            record.created, record.msecs = line.time, float(int(line.time % 1 * 1000))
            # Not as `extra`, which would refuse a `rank` that the user's record factory has set.
            vars(record).update(rank=line.rank, label=line.label, stream=line.stream)
            logger.handle(record)
