"""Ranks that are followed files. A thread of their own polls them, because a file system can hang."""

import functools
import threading
import time

from rankpump._engine.interface import Engine
from rankpump._os.followed_file import FollowedFile
from rankpump._pump.intake import Intake, Sources
from rankpump._pump.pump_loop import Drained, PumpLoop
from rankpump._results.names import Rank
from rankpump._util.threads import Parker

_INTERVALS = (0.05, 1.0)  # between two sweeps over all files: the shortest and the longest
_IDLE_SHARE = 1 / 40  # of a core, at most: the more files, the less often each is looked at
_FULL_SINK_CHECK = 0.01


class Follower:
    def __init__(self, engine: Engine, loop: PumpLoop, intake: Intake) -> None:
        self._engine, self._loop, self._intake = engine, loop, intake
        self._lock = threading.Lock()  # guards the three fields below, between the loop and the polling thread
        self._files: dict[int, FollowedFile] = {}  # by stream
        self._reasons: dict[int, str] = {}  # for the streams that are to end once they are read
        self._urgent: set[int] = set()  # the streams that are not to wait for the next sweep
        self._parker = Parker()
        self._has_thread = self._closed = False
        loop.subscribe(Drained, self._close)

    def follow(self, paths: dict[str, str], offset: int, number: int | None, label: str | None) -> Rank:
        """On the starter."""
        if len(set(paths.values())) < len(paths):
            raise ValueError("stdout and stderr are the same file: give it once")

        def start_polling() -> Sources:
            if not self._has_thread:
                self._loop.start_helper("follow", self._run)
                self._has_thread = True
            return dict.fromkeys(paths, (None, b""))

        rank = self._intake.reserve(number, label)
        files = {rank.stream_key(name): FollowedFile(path, offset, self._loop.warn) for name, path in paths.items()}
        rank.finish_files = functools.partial(self._finish, list(files))
        rank.absent_files = lambda: [file.path for file in files.values() if not file.has_appeared]
        self._intake.admit(rank, paths, start_polling, then=lambda: self._add(files))
        return rank.handle

    def _add(self, files: dict[int, FollowedFile]) -> None:
        with self._lock:
            self._files.update(files)
            self._urgent.update(files)
        self._parker.unpark()

    def _finish(self, keys: list[int], reason: str) -> None:
        with self._lock:
            for key in keys:
                if key in self._files:
                    self._reasons.setdefault(key, reason)
                    self._urgent.add(key)
        self._parker.unpark()

    def _close(self, event: Drained) -> None:
        self._closed = True
        self._parker.unpark()

    def _run(self) -> None:
        try:
            self._poll_until_closed()
        finally:
            for file in self._files.values():
                file.close()

    def _poll_until_closed(self) -> None:
        next_sweep, interval = 0.0, _INTERVALS[0]
        while not self._closed:
            sweeping, cpu = time.monotonic() >= next_sweep, time.thread_time()
            with self._lock:
                keys, self._urgent = list(self._files) if sweeping else sorted(self._urgent), set()
            progressed = [self._poll(key) for key in keys if key in self._files and not self._closed]
            if sweeping:
                if not any(progressed):
                    interval = min(max((time.thread_time() - cpu) / _IDLE_SHARE, _INTERVALS[0]), _INTERVALS[1])
                next_sweep = time.monotonic() + interval
            if not self._urgent:
                self._parker.park(max(0.0, next_sweep - time.monotonic()) if self._files else None)
            elif not any(progressed):
                self._parker.park(_FULL_SINK_CHECK)

    def _poll(self, key: int) -> bool:
        """Says whether it read anything."""
        engine, file, reason = self._engine, self._files[key], self._reasons.get(key)
        data = b""
        if not file.is_paused or engine.feed(key, b"", False):
            try:
                data = file.read(finishing=reason is not None)
            except OSError as error:
                self._loop.warn(f"stopped following {file.path}: {error.strerror or error}")
                self._end(key, "error")
                return False
            file.is_paused = bool(data) and not engine.feed(key, data, file.has_restarted)
            file.has_restarted &= not data
            if reason and not file.has_more:
                self._end(key, reason if file.has_appeared else "missing")
                return bool(data)
        if file.has_more or file.is_paused:
            with self._lock:
                self._urgent.add(key)
        return bool(data)

    def _end(self, key: int, reason: str) -> None:
        with self._lock:
            file = self._files.pop(key)
            self._reasons.pop(key, None)
        file.close()
        self._engine.end_streams([key], reason, 0, 0)
