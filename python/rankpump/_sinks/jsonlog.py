"""`JsonLog`: one file with a JSON object for each line."""

import json
import os

from rankpump._engine.interface import Record, Route
from rankpump._os import files
from rankpump._sinks.appended_file import AppendedFile, FileWriter
from rankpump._sinks.base import SPILL_LIMIT, Outlet, Overflow, QueuedSink, Size
from rankpump._sinks.selection import Ranks, Selection, Streams, Texts
from rankpump._sinks.transform import Transform
from rankpump._state.rank_state import StreamFacts
from rankpump._text.format import json_lines
from rankpump._text.kinds import END, LINES, MESSAGE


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
        transform: Transform | None = None,
        encoding: str = "utf-8",
        overflow: Overflow = "spill",
        spill_limit: Size = SPILL_LIMIT,
    ) -> None:
        super().__init__(ranks, streams, overflow, spill_limit)
        self._selection = Selection(encoding, contains, exclude, transform)
        self._given = os.fspath(path)
        self._path = files.absolute("the JSON log", path)
        self._needs_python = self._selection.needs_python or self._selection.encoding != "utf-8"
        self._fields: dict[int, bytes] = {}  # by tag, if Python writes: the JSON between the time and the text

    def __repr__(self) -> str:
        return f"JsonLog({self._given!r})"

    def _open(self) -> Outlet:
        file = AppendedFile.at(self._path, self._given, "the JSON log")
        spec = self._selection.applied_to(self._spec)
        writer = FileWriter(file, self._render) if self._needs_python else None
        work = file.open_queue(self._pump, spec._replace(consumer=writer))
        self._queue = file.queue
        return Outlet(self._choice, lambda stream: self._route(stream.facts), needs_low_latency=False, files=work)

    def _route(self, stream: StreamFacts) -> Route:
        rank = stream.rank
        host = f', "host": {json.dumps(rank.host)}' if rank.host else ""
        label = f', "label": {json.dumps(rank.label)}' if rank.label != str(rank.number) else ""
        fields = f', "attempt": {rank.attempt}, "rank": {rank.number}{label}{host}, "stream": "{stream.name}", "text": '
        route = self._selection.route(self._queue.number, stream, "lines")
        if not self._needs_python:
            return route._replace(tag=0, form="json", prefix=(fields.encode(),))
        self._fields[stream.key] = fields.encode()
        return route

    def _render(self, records: list[Record]) -> bytes:
        objects = []
        for kind, tag, time, data in records:
            if kind == END:
                del self._fields[tag]
            elif kind == MESSAGE:
                objects.append(data)
            else:
                text = (data[:-1] if kind == LINES else data).decode(self._selection.encoding, "replace")
                objects.append(json_lines(self._fields[tag], text, kind, time))
        return b"".join(objects)
