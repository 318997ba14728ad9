"""`Callback`: calls a function for each line, on a Python thread."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any, Literal, overload

from rankpump._engine.interface import Record
from rankpump._sinks.base import SPILL_LIMIT, Outlet, Overflow, PulledSink, Size
from rankpump._sinks.line import Block, Chunk, Line, Origin, Split
from rankpump._sinks.queue import Consumer
from rankpump._sinks.selection import Ranks, Selection, Streams, Texts
from rankpump._sinks.transform import Transform
from rankpump._text.kinds import BYTES, END, LINES, MESSAGE
from rankpump._util import checks

_ADVICE = "use `async for` or `for` over Lines()"


class Callback(PulledSink):
    """Calls `function` with each `Line`, or if `raw` is true with each `Chunk`, on one thread of its own.

    If the function raises, it is not called again, and `wait()` raises `SinkError`. An async function or a generator
    function is a `TypeError`, since calling it would not run it.
    """

    __module__ = "rankpump"

    @overload
    def __init__(
        self,
        function: Callable[[Line], object],
        raw: Literal[False] = False,
        *,
        ranks: Ranks = None,
        streams: Streams = None,
        contains: Texts = None,
        exclude: Texts = None,
        transform: Transform | None = None,
        encoding: str = "utf-8",
        overflow: Overflow = "spill",
        spill_limit: Size = SPILL_LIMIT,
    ) -> None: ...

    @overload
    def __init__(
        self,
        function: Callable[[Chunk], object],
        raw: Literal[True],
        *,
        ranks: Ranks = None,
        streams: Streams = None,
        overflow: Overflow = "spill",
        spill_limit: Size = SPILL_LIMIT,
    ) -> None: ...

    def __init__(
        self,
        function: Callable[[Any], object],
        raw: bool = False,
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
        if not callable(function):
            raise TypeError(f"Callback takes a function, not {function!r}")
        checks.runs_when_called("Callback", function, _ADVICE)
        if raw and encoding != "utf-8":
            raise ValueError("encoding cannot be used with raw=True, since a Chunk has only bytes")
        super().__init__(ranks, streams, Selection(encoding, contains, exclude, transform, raw), overflow, spill_limit)
        self._function = function
        self._form = "exact" if raw else "lines"

    def __repr__(self) -> str:
        return f"Callback({getattr(self._function, '__qualname__', None) or repr(self._function)})"

    def _open(self) -> Outlet:
        calls = Calls(self._function, self._origins, self._pump.engine.split_lines)
        return self._open_queue(self._spec._replace(consumer=calls, describe_error=repr))


class Calls(Consumer):
    """Calls a function for each line. It counts by blocks: those that it has not begun, and the rest of `_lines`."""

    def __init__(self, function: Callable[[Any], object], origins: dict[int, Origin], split: Split) -> None:
        self._function, self._origins, self._split = function, origins, split
        self._counting = threading.Lock()  # held while bytes move from `undelivered_bytes` to `_lines`
        self._given_up = False
        self._lines: list[bytes] = []
        self._ending_size = 0

    def deliver(self, records: list[Record]) -> None:
        for kind, tag, time, data in records:
            if kind == END:
                del self._origins[tag]
            elif kind != MESSAGE:
                block = Block(self._origins[tag], kind, time, data, self._split)
                with self._counting:
                    if self._given_up:
                        return
                    self.undelivered_bytes -= len(data)
                    self._lines, self._ending_size = block.lines, kind == LINES
                self._call_for_each(block, Chunk if kind == BYTES else Line)

    def progress(self) -> object:
        return self.undelivered_bytes, len(self._lines)

    def give_up(self) -> int:
        with self._counting:
            self._given_up, lost = True, self.undelivered_bytes
        with contextlib.suppress(IndexError):
            while True:
                lost += len(self._lines.pop()) + self._ending_size
        return lost

    def _call_for_each(self, block: Block, make: type[Chunk | Line]) -> None:
        function, origin, rank, pop = self._function, block.origin, block.origin.rank, block.lines.pop
        while True:
            output = make()
            try:
                output.data, output.rank, output._origin = pop(), rank, origin  # noqa: SLF001
            except IndexError:
                return
            try:
                if (returned := function(output)) is not None:
                    checks.has_run("Callback", returned, _ADVICE)
            except BaseException:
                self.undelivered_bytes += len(output.data) + self._ending_size
                raise
