"""`LogFile`: one file for all ranks, with a prefix before each line."""

import os
import stat
from collections.abc import Callable
from typing import IO, Any

from rankpump._engine.interface import Record, Route, TextHelpers
from rankpump._engine.turns import LineGuard, turn_for
from rankpump._model.rank import Rank
from rankpump._os import files
from rankpump._sinks.appended_file import AppendedFile, FileWriter, Render
from rankpump._sinks.base import SMALLEST_LOG_LIMIT, SPILL_LIMIT, FileWork, Outlet, Overflow, QueuedSink, Said, Size
from rankpump._sinks.destination import Destination
from rankpump._sinks.queue import QueueSpec
from rankpump._sinks.rotation import RotatingWriter
from rankpump._sinks.selection import Ranks, Selection, Streams, Texts
from rankpump._sinks.template import DEFAULT_PREFIX, Prefix
from rankpump._sinks.transform import Transform
from rankpump._sinks.writer import WritingConsumer
from rankpump._state.rank_state import StreamState
from rankpump._text.format import OWN_ENDINGS, fill_times, label
from rankpump._text.kinds import END, LINES, MESSAGE, PIECE
from rankpump._util import checks

_BACKUPS = 5


class LogFile(QueuedSink):
    """Appends all ranks' lines to one file, each behind a prefix. `Sink` describes the keywords that are not listed.

    Every frame of a progress bar is kept, and so is each line's own ending: LF, CRLF or CR. A last line that has none
    gets an LF only if another line follows it. Once the sink has closed, a file that you opened stays as it is.
    If the disk is full, what it refuses counts as lost, and logging resumes when it can.

    Args:
        path: A path, or a file that is open for writing. The sink does not close such a file.
        prefix: As for a `Console`, such as "{time:%Y-%m-%d %H:%M:%S} [{rank}] ". It may be "".
        max_bytes: A size such as "500M". Before the file would pass it, it is renamed to PATH.1, and PATH.1 to PATH.2,
            as `logging`'s `RotatingFileHandler` does. That is always at a line's end, so a line of over `max_bytes`
            gets a file of its own. Only one sink may write a file that rotates.
        backups: How many of those to keep, by default 5. Older ones are deleted, and do not count as lost.
    """

    __module__ = "rankpump"

    def __init__(
        self,
        path: str | os.PathLike[str] | IO[Any],
        prefix: str | Callable[[Rank], str] = DEFAULT_PREFIX,
        *,
        max_bytes: Size | None = None,
        backups: int | None = None,
        ranks: Ranks = None,
        streams: Streams = None,
        contains: Texts = None,
        exclude: Texts = None,
        transform: Transform | None = None,
        encoding: str = "utf-8",
        overflow: Overflow = "spill",
        spill_limit: Size = SPILL_LIMIT,
    ) -> None:
        super().__init__(ranks, streams, overflow, spill_limit)
        self._selection, self._prefix = Selection(encoding, contains, exclude, transform), Prefix(prefix)
        self._target: str | Destination
        if isinstance(path, str | os.PathLike):
            self._name, self._target = os.fspath(path), files.absolute("the log file", path)
        elif hasattr(path, "write"):
            self._name, self._target = str(getattr(path, "name", type(path).__name__)), Destination("the file", path)
        else:
            raise TypeError(f"LogFile takes a path or an open file, not {path!r}")
        self._max_bytes = None if max_bytes is None else checks.size("max_bytes", max_bytes, SMALLEST_LOG_LIMIT)
        self._backups = _BACKUPS if backups is None else checks.whole_number("backups", backups, least=1)
        if backups is not None and max_bytes is None:
            raise ValueError("backups needs max_bytes, the size at which the file becomes a backup")
        if max_bytes is not None and not isinstance(self._target, str):
            raise ValueError("max_bytes needs a path: an open file cannot be renamed")

    def __repr__(self) -> str:
        return f"LogFile({self._name!r})"

    def _open(self) -> Outlet:
        selection, target = self._selection, self._target
        self._labeller = _Labeller() if selection.needs_python else None
        spec = selection.applied_to(self._spec)
        if isinstance(target, str):
            work = self._open_file(AppendedFile.at(target, self._name, "the log file"), spec)
            return self._outlet(work)
        target.flush()
        is_direct = target.descriptor is not None and target.encoding in (None, selection.encoding)
        is_regular = target.descriptor is not None and stat.S_ISREG(os.fstat(target.descriptor).st_mode)
        if is_direct and (is_regular or not self._labeller):
            resumes = is_regular and target.descriptor not in (1, 2)  # those have other writers, so no write is undone
            self._open_file(AppendedFile(self._name, target.duplicate(), None, resumes), spec)
        else:
            writer = _ObjectWriter(target, selection.encoding, self._pump.engine, self._render)
            writer.gets_labelled_lines = not self._labeller
            self._queue = self._pump.open_queue(spec._replace(consumer=writer))
        return self._outlet(None)._replace(needs_low_latency=not is_regular)

    def _outlet(self, work: FileWork | None) -> Outlet:
        self._pump.events.subscribe(Said, self._say)
        return Outlet(
            self._choice, self._route, needs_low_latency=False, files=work, routes_at_once=self._prefix.is_template
        )

    def _open_file(self, file: AppendedFile, spec: QueueSpec) -> FileWork | None:
        try:
            writer = self._writer_for(file)
        except ValueError:
            os.close(file.descriptor)
            raise
        work = file.open_queue(self._pump, spec._replace(consumer=writer))
        self._queue = file.queue
        return work

    def _writer_for(self, file: AppendedFile) -> FileWriter | None:
        """None if the engine can write the file."""
        if not self._max_bytes:
            return FileWriter(file, self._render) if self._labeller else None
        if not file.resumes_after_errors:
            raise ValueError(f"max_bytes cannot be used with {self._name!r}: it is a device, a pipe or our own output")
        writer = RotatingWriter(file, self._render, self._max_bytes, self._backups, self._pump.loop.warn)
        writer.gets_labelled_lines = not self._labeller
        return writer

    def _say(self, event: Said) -> None:
        if event.stream in self._choice.streams:
            self._queue.put(f"{event.text}\n".encode(self._selection.encoding.removesuffix("-sig"), "replace"))

    def _route(self, state: StreamState) -> Route:
        stream, encoding = state.facts, self._selection.encoding.removesuffix("-sig")
        prefix = tuple(part.encode(encoding, "replace") for part in self._prefix.fill(stream))
        route = self._selection.route(self._queue.number, stream, "lines")._replace(returns="kept")
        if self._labeller:
            self._labeller.prefixes[stream.key] = prefix
            return route
        return route._replace(tag=0, form="labelled", prefix=prefix)

    def _render(self, records: list[Record]) -> bytes:
        return self._labeller.label(records) if self._labeller else b"".join([record[3] for record in records])


class _Labeller:
    """Labels lines as the engine does, after Python has chosen or changed them."""

    def __init__(self) -> None:
        self.prefixes: dict[int, tuple[bytes, ...]] = {}  # by tag
        self._open_line: tuple[int, int] | None = None  # the tag and kind of the last line, if that has no ending

    def label(self, records: list[Record]) -> bytes:
        output: list[bytes] = []
        for kind, tag, time, data in records:
            if kind == END:
                del self.prefixes[tag]
            elif kind == MESSAGE and data:
                output += self._end_open_line(), data
            elif kind != MESSAGE:
                is_continued, ending = self._open_line == (tag, PIECE), OWN_ENDINGS[kind]
                output.append(b"" if is_continued else self._end_open_line())
                block, prefix = data[:-1] if kind == LINES else data, fill_times(self.prefixes[tag], time)
                output.append(label(block, prefix, b"\n", ending, is_continued))
                self._open_line = None if ending else (tag, kind)
        return b"".join(output)

    def _end_open_line(self) -> bytes:
        was_open, self._open_line = self._open_line, None
        return b"\n" if was_open else b""


class _ObjectWriter(WritingConsumer):
    """Writes to an object that is no plain file, such as a `StringIO` or a `GzipFile`."""

    def __init__(self, destination: Destination, encoding: str, engine: TextHelpers, render: Render) -> None:
        super().__init__(destination, encoding, engine)
        self._render, self._guard = render, LineGuard(turn_for(f"{destination.identity}:lines"))

    def deliver(self, records: list[Record]) -> None:
        if lines := self._render(records):
            with self._guard.turn:
                data = self._guard.take_over(lines)
                if self._destination.is_text:
                    self._writer.write(data.decode(self._encoding, "replace"), as_is=True)
                else:
                    self._writer.write_bytes(data)
                self._guard.note_written(lines)
