"""`JsonLog`: one file with a JSON object for each line."""

import json
import os
import stat

from rankpump._engine.interface import Mishap, Record, Route
from rankpump._engine.turns import turn_for
from rankpump._os import files
from rankpump._os.files import identify
from rankpump._sinks.base import SPILL_LIMIT, FileWork, Outlet, Overflow, QueuedSink
from rankpump._sinks.log_files import Log, LogFiles
from rankpump._sinks.queue import Consumer, SinkQueue
from rankpump._sinks.selection import Ranks, Selection, Streams, Texts
from rankpump._state.pump_loop import Drained
from rankpump._state.rank_state import StreamFacts
from rankpump._text.format import json_lines
from rankpump._text.kinds import END, LINES, MESSAGE, REDRAW


class JsonLog(QueuedSink):
    """Appends an object for each line, with its time, attempt, rank, stream, text and end."""

    __module__ = "rankpump"

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        ranks: Ranks = None,
        streams: Streams = None,
        contains: Texts = None,
        exclude: Texts = None,
        encoding: str = "utf-8",
        overflow: Overflow = "spill",
        spill_limit: int = SPILL_LIMIT,
    ) -> None:
        super().__init__(ranks, streams, overflow, spill_limit)
        self._selection = Selection(encoding, contains, exclude)
        self._given = os.fspath(path)
        self._path = files.absolute("the JSON log", path)
        self._transcoder: _Transcoder | None = None

    def __repr__(self) -> str:
        return f"JsonLog({self._given!r})"

    def _open(self) -> Outlet:
        try:
            shared = files.copy_of_our_output(self._path)
            descriptor = shared or files.open_to_append(self._path)
        except OSError as error:
            raise files.explain(error, "the JSON log", self._given) from None
        log = Log(self._path, descriptor, lambda: True, self._redirect, lambda: self._queue.position_done())
        if self._selection.encoding == "utf-8" and not self._selection.python_filter:
            spec = self._spec._replace(destination=identify(descriptor), descriptor=descriptor)
        else:
            self._transcoder = _Transcoder(descriptor, self._selection.encoding)
            spec = self._spec._replace(consumer=self._transcoder, python_filter=self._selection.python_filter)
        # A pipe that has failed will not recover, and in our own output we must take nothing back.
        is_own_file = not shared and files.descriptor_named(self._path) is None and stat.S_ISREG(log.opened.st_mode)
        self._queue = self._pump.open_queue(spec._replace(on_mishap=self._on_mishap) if is_own_file else spec)
        self._files = LogFiles(self._queue, self._pump.loop.warn)
        if is_own_file:
            self._files.add(log)
            if self._transcoder:
                self._transcoder.queue = self._queue
        if self._was_cut_short():
            self._queue.put(b"\n")
        self._pump.loop.subscribe(Drained, lambda _: self._files.close())
        work = FileWork(self._files.check, lambda: self._files.lost)
        return Outlet(self._choice, lambda stream: self._route(stream.facts), needs_low_latency=False, files=work)

    def _on_mishap(self, mishap: Mishap) -> None:
        if error := mishap[-1]:
            self._files.warn_of_refusal(self._given, error)

    def _redirect(self, descriptor: int) -> None:
        if self._transcoder:
            self._transcoder.redirect(descriptor)
        else:
            self._queue.replace_file(0, descriptor)

    def _was_cut_short(self) -> bool:
        """An earlier run that met a full disk may have left half an object, which must not swallow our first."""
        try:
            status = os.stat(self._path)
            if not stat.S_ISREG(status.st_mode) or not status.st_size:
                return False
            with open(self._path, "rb") as file:
                file.seek(-1, os.SEEK_END)
                # If it has grown, another node is in the middle of a write.
                return file.read(1) != b"\n" and os.fstat(file.fileno()).st_size == status.st_size
        except OSError:
            return False

    def _route(self, stream: StreamFacts) -> Route:
        rank = stream.rank
        host = f', "host": {json.dumps(rank.host)}' if rank.host else ""
        label = f', "label": {json.dumps(rank.label)}' if rank.label != str(rank.number) else ""
        fields = f', "attempt": {rank.attempt}, "rank": {rank.number}{label}{host}, "stream": "{stream.name}", "text": '
        if not self._transcoder:
            return self._selection.route(self._queue.number, 0, "json")._replace(prefix=(fields.encode(),))
        self._transcoder.fields[stream.key] = fields.encode()
        return self._selection.route(self._queue.number, stream.key, "lines")


class _Transcoder(Consumer):
    """Writes the log where the engines cannot: they know no encoding but UTF-8, and no patterns."""

    queue: SinkQueue | None = None
    """If it is set, a write that fails is counted there, and the next is tried."""

    def __init__(self, descriptor: int, encoding: str) -> None:
        self.fields: dict[int, bytes] = {}  # by tag
        self._descriptor, self._encoding, self._destination = descriptor, encoding, identify(descriptor)

    def deliver(self, records: list[Record]) -> None:
        unwritten = bytearray()
        for kind, tag, time, data in records:
            if kind == END:
                del self.fields[tag]
            elif kind == MESSAGE:
                unwritten += data
            else:
                text = (data[:-1] if kind == LINES else data).decode(self._encoding, "replace")
                unwritten += json_lines(self.fields[tag], text, kind, time)
        size = len(unwritten)
        with turn_for(self._destination):
            try:
                files.write_from(self._descriptor, unwritten)
            except OSError as error:
                if not self.queue:
                    raise
                files.take_back(self._descriptor, size - len(unwritten))  # half of an object would spoil the next
                lost = sum(len(data) + (kind == REDRAW) for kind, _, _, data in records if kind != MESSAGE)
                self.queue.skip(0, 0, lost, error.with_traceback(None))

    def redirect(self, descriptor: int) -> None:
        with turn_for(self._destination):
            old, self._descriptor = self._descriptor, descriptor
            os.close(old)

    def close(self) -> None:
        os.close(self._descriptor)
