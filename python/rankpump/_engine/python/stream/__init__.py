"""One output stream of one rank: counts its bytes, keeps the last, and hands them to its routes."""

import time

from rankpump._engine import interface
from rankpump._engine.python.queue import Queue
from rankpump._engine.python.stream.route import Route
from rankpump._text.framer import Framer
from rankpump._text.kinds import REDRAW
from rankpump._text.marker_filter import MarkerFilter
from rankpump._util.clock import unix_time


class Stream:
    def __init__(
        self, specs: list[interface.Route], keep: int, max_line: int, queues: dict[int, Queue], is_fed: bool
    ) -> None:
        self.bytes_read = 0
        self.last_read = time.monotonic()
        self.kept = bytearray()  # the stream's last bytes, at most `keep` of them
        self.ended = False
        self.is_fed = is_fed
        self.time_given: float | None = None  # when the bytes last fed had been read, if they come from a log
        self._keep = keep
        self._framers: dict[bool, tuple[Framer, list[Route]]] = {}  # by whether it keeps CRs, each with its routes
        self.routes = [Route(spec, queues[spec.queue]) for spec in specs]
        for route in self.routes:
            if route.takes_lines:
                keeps = route.returns == "kept"
                self._framers.setdefault(keeps, (Framer(max_line, keeps), []))[1].append(route)
        hiding = [(spec, route) for spec, route in zip(specs, self.routes, strict=True) if spec.form == "hidden"]
        self._filters = {MarkerFilter(spec.contains[0], max_line): route for spec, route in hiding}

    def is_paused(self) -> bool:
        return True in [route.queue.pauses_streams for route in self.routes]

    def unroute(self, queue: Queue) -> None:
        self.routes = [route for route in self.routes if route.queue is not queue]
        self._framers = {
            keeps: (framer, left)
            for keeps, (framer, routes) in self._framers.items()
            if (left := [route for route in routes if route.queue is not queue])
        }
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

    def holds_cr_line(self) -> bool:
        """Says whether it has a line that ends in CR. One that is played back from a log can wait for its next byte."""
        return not self.time_given and any(framer.cr_line() is not None for framer, _ in self._framers.values())

    def deliver_cr_line(self) -> None:
        """Gives the routes that line, without waiting for the next byte."""
        for keeps_returns, (framer, routes) in self._framers.items():
            if (text := framer.cr_line()) is not None:
                for route in routes:
                    if route.returns != "awaited":
                        (route.push_block if keeps_returns else route.push_early)(bytes(text), REDRAW, unix_time())
                if keeps_returns:
                    framer.finish()

    def finish(self) -> None:
        self.break_line()
        for route in self.routes:
            route.finish(self.time_given or unix_time())
        self.routes, self._framers, self._filters, self.ended = [], {}, {}, True

    def _deliver(self, data: bytes, last: bool) -> None:
        now = self.time_given or unix_time()
        shown = self._hide(data, last, now) if self._filters else data
        for route in self.routes:
            if route.form in ("exact", "shown"):
                route.push_bytes(data if route.form == "exact" else shown, now)
        for framer, routes in self._framers.values():
            blocks = framer.push(shown)
            for text, kind in blocks + framer.finish() if last else blocks:
                for route in routes:
                    route.push_block(text, kind, now)

    def _hide(self, data: bytes, last: bool, now: float) -> bytes:
        for marker, route in list(self._filters.items()):
            marker.done = route not in self.routes or route.tag in route.queue.latched
            data = marker.push(data, last)
            if marker.found:
                route.queue.latched.add(route.tag ^ 1)
                route.push_block(*marker.found, now)
            if marker.done:
                del self._filters[marker]
        return data
