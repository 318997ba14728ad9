"""One output stream of one rank: counts its bytes, keeps the last, and hands them to its routes."""

import time

from rankpump._engine import interface
from rankpump._engine.python.queue import Queue
from rankpump._engine.python.stream.route import Route
from rankpump._text.framer import Framer
from rankpump._text.marker_filter import MarkerFilter
from rankpump._util.clock import unix_time


class Stream:
    def __init__(
        self, specs: list[interface.Route], keep: int, max_line: int, queues: list[Queue], is_fed: bool
    ) -> None:
        self.bytes_read = 0
        self.last_read = time.monotonic()
        self.kept = bytearray()  # the stream's last bytes, at most `keep` of them
        self.ended = False
        self.is_fed = is_fed
        self.time_given: float | None = None  # when the bytes last fed had been read, if they come from a log
        self._keep = keep
        self._framer = Framer(max_line)
        self._routes = [Route(spec, queues[spec.queue]) for spec in specs]
        self._line_routes = [route for route in self._routes if route.takes_lines]
        hiding = [(spec, route) for spec, route in zip(specs, self._routes, strict=True) if spec.form == "hidden"]
        self._filters = {MarkerFilter(spec.contains[0], max_line): route for spec, route in hiding}

    def is_paused(self) -> bool:
        return True in [route.queue.pauses_streams for route in self._routes]

    def unroute(self, queue: Queue) -> None:
        self._routes = [route for route in self._routes if route.queue is not queue]
        self._line_routes = [route for route in self._routes if route.takes_lines]
        self._deliver(b"", last=False)

    def push(self, data: bytes) -> None:
        if not data or self.ended:
            return
        self.bytes_read += len(data)
        self.last_read = time.monotonic()
        self.kept += data[-self._keep :]
        del self.kept[: -self._keep]
        self._deliver(data, last=False)

    def break_line(self) -> None:
        """Gives the routes the unfinished line."""
        self._deliver(b"", last=True)

    def finish(self) -> None:
        self.break_line()
        for route in self._routes:
            route.finish(self.time_given or unix_time())
        self._routes, self._line_routes, self.ended = [], [], True

    def _deliver(self, data: bytes, last: bool) -> None:
        now = self.time_given or unix_time()
        shown = self._hide(data, last, now) if self._filters else data
        for route in self._routes:
            if route.form in ("exact", "shown"):
                route.push_bytes(data if route.form == "exact" else shown, now)
        if self._line_routes:
            blocks = self._framer.push(shown)
            for text, kind in blocks + self._framer.finish() if last else blocks:
                for route in self._line_routes:
                    route.push_block(text, kind, now)

    def _hide(self, data: bytes, last: bool, now: float) -> bytes:
        for marker, route in list(self._filters.items()):
            marker.done = route not in self._routes or route.tag in route.queue.latched
            data = marker.push(data, last)
            if marker.found:
                route.queue.latched.add(route.tag ^ 1)
                route.push_block(*marker.found, now)
            if marker.done:
                del self._filters[marker]
        return data
