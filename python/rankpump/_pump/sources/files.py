"""Ranks that are followed files. A thread of their own polls them, because a file system can hang."""

import time
from collections.abc import Iterable, Sequence

from rankpump._engine.interface import Engine
from rankpump._model.rank import Rank
from rankpump._model.sink import Sink
from rankpump._os.followed_file import FollowedFile
from rankpump._os.threads import Parker, Reply
from rankpump._pump.flushing import Flushing
from rankpump._pump.intake import Intake, Sources
from rankpump._state.loop import Loop
from rankpump._state.pump_loop import Drained, PumpLoop
from rankpump._util.waiting import Steps, Until, pause

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.05, 1.0  # between two sweeps over all files
_IDLE_SHARE = 1 / 40  # of a core, at most: the more files, the less often each is looked at
_IDLE_FACTOR, _LONGEST_REST = 0.25, 2.0  # a file is left alone for this share of the time that it has been idle
_FULL_SINK_CHECK = 0.01


class _Flush:
    def __init__(self) -> None:
        # By stream: how much of what its file had at the flush is unread. None until the file has been looked at.
        self.owed: dict[int, int | None] = {}
        self.done: Reply[None] = Reply()

    def count_read(self, key: int, size: int, file: FollowedFile) -> None:
        if key in self.owed:
            owed = self.owed.pop(key)
            owed = (file.unread or None) if owed is None else owed - size
            if file.has_more and (owed is None or owed > 0):
                self.owed[key] = owed


class Follower:
    """Polls followed files. Its state belongs to its own loop, which the polling thread runs."""

    def __init__(self, engine: Engine, loop: PumpLoop, intake: Intake) -> None:
        self._engine, self._pump_loop, self._intake, parker = engine, loop, intake, Parker()
        self._own_loop = Loop(parker.park, parker.unpark)
        self._files: dict[int, FollowedFile] = {}  # by stream
        self._reasons: dict[int, str] = {}  # for the streams that are to end once they are read
        self._urgent: set[int] = set()  # the streams that are not to wait for the next sweep
        self._flushes: list[_Flush] = []
        self._has_thread = False
        self.longest_rest = _LONGEST_REST
        self._own_loop.run_in_background(self._sweep())
        self._own_loop.run_in_background(self._catch_up())
        loop.subscribe(Drained, lambda _: self._own_loop.end())
        loop.subscribe(Flushing, self._on_flushing)

    def follow(
        self, paths: dict[str, str], offset: int, number: int | None, label: str | None, own_sinks: Sequence[Sink]
    ) -> Rank:
        """Adds a rank of files, on the starter's thread."""
        if len(set(paths.values())) < len(paths):
            raise ValueError("stdout and stderr are the same file: give it once")

        def start_polling() -> Sources:
            if not self._has_thread:
                self._pump_loop.start_helper("follow", self._run)
                self._has_thread = True
            return dict.fromkeys(paths, (None, b""))

        rank = self._intake.reserve(number, label, own_sinks)
        files = {
            rank.stream_key(name): FollowedFile(path, offset, self._pump_loop.warn) for name, path in paths.items()
        }
        rank.finish_files = lambda reason: self._own_loop.post(lambda: self._finish(files, reason))
        rank.absent_files = lambda: [file.path for file in files.values() if not file.has_appeared]
        self._intake.admit(rank, paths, start_polling, then=lambda: self._own_loop.post(lambda: self._add(files)))
        return rank.handle

    def _run(self) -> None:
        self._own_loop.serve()
        for file in self._files.values():
            file.close()
        self._own_loop.check()

    def _add(self, files: dict[int, FollowedFile]) -> None:
        self._files.update(files)
        self._urgent.update(files)

    def _finish(self, keys: Iterable[int], reason: str) -> None:
        for key in filter(self._files.__contains__, keys):
            self._reasons.setdefault(key, reason)
            self._urgent.add(key)

    def _on_flushing(self, event: Flushing) -> None:
        """Makes a flush wait until the files are read to their present ends. It runs on the pump's loop."""

        def begin() -> None:
            flush.owed = dict.fromkeys(self._files)
            self._urgent.update(self._files)
            self._flushes.append(flush)
            self._answer_flushes()

        if self._has_thread:
            flush = _Flush()
            flush.done.on_done(self._pump_loop.wake)
            event.conditions.append(lambda: flush.done.is_done)
            self._own_loop.post(begin)

    def _answer_flushes(self) -> None:
        for flush in self._flushes:
            if self._files.keys().isdisjoint(flush.owed):
                flush.done.set(None)
        self._flushes = [flush for flush in self._flushes if not flush.done.is_done]

    def _sweep(self) -> Steps[None]:
        interval = _SHORTEST_INTERVAL
        while (yield Until(lambda: self._files)):
            yield from pause(interval)
            cpu, now = time.thread_time(), time.monotonic()
            if not self._poll_all([key for key, file in self._files.items() if now >= self._next_look(file)]):
                interval = min(max((time.thread_time() - cpu) / _IDLE_SHARE, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)

    def _catch_up(self) -> Steps[None]:
        while (yield Until(lambda: self._urgent)):
            if not self._poll_all(sorted(self._urgent)) and self._urgent:
                yield from pause(_FULL_SINK_CHECK)

    def _poll_all(self, keys: list[int]) -> bool:
        """Says whether it read anything."""
        self._urgent.difference_update(keys)
        has_read = sum(self._poll(key) for key in keys if not self._own_loop.is_ending) > 0
        self._answer_flushes()
        return has_read

    def _poll(self, key: int) -> bool:
        engine, file, reason = self._engine, self._files[key], self._reasons.get(key)
        data = b""
        if not file.is_paused or engine.feed(key, b"", False):
            try:
                data = file.read(finishing=reason is not None)
            except OSError as error:
                self._pump_loop.warn(f"stopped following {file.path}: {error.strerror or error}")
                self._end(key, "error")
                return False
            file.last_look = time.monotonic()
            file.last_news = file.last_look if data else file.last_news
            file.is_paused = bool(data) and not engine.feed(key, data, file.has_restarted)
            file.has_restarted &= not data
            for flush in self._flushes:
                flush.count_read(key, len(data), file)
            if reason and not file.has_more:
                self._end(key, "gap" if file.has_gap else reason if file.has_appeared else "missing")
                return bool(data)
        if file.has_more or file.is_paused:
            self._urgent.add(key)
        return bool(data)

    def _end(self, key: int, reason: str) -> None:
        self._files.pop(key).close()
        self._reasons.pop(key, None)
        self._engine.end_streams([key], reason, 0, 0)

    def _next_look(self, file: FollowedFile) -> float:
        """Says when to poll a file again. Idle ones rest, since each look may be a call to a file server."""
        return file.last_look + min((file.last_look - file.last_news) * _IDLE_FACTOR, self.longest_rest)
