"""Polls followed files on a thread of their own: a file system can hang, and pipes must not wait for it."""

from __future__ import annotations

import functools
import time
from typing import TYPE_CHECKING

from rankpump._os.followed_file import FollowedFile
from rankpump._util import threads
from rankpump._util.locks import Lock
from rankpump._util.parker import Parker

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._results.rank import Rank

_INTERVALS = (0.05, 1.0)
_IDLE_SHARE = 1 / 40  # of a core, at most: the more files, the less often each is looked at
_FULL_SINK_CHECK = 0.01
_STUCK_AFTER = 0.25


def follow(core: Core, paths: dict[str, str], offset: int, number: int | None, label: str | None) -> Rank:
    if len(set(paths.values())) < len(paths):
        raise ValueError("stdout and stderr are the same file: give it once")
    member = core.reserve(number, label)
    rank = core.admit(member, paths, lambda: dict.fromkeys(paths, (None, b"")))
    with core.monitor.lock:
        if not core.closing:
            follower = core.follower = core.follower or Follower(core)
            files = {}
            for name, stream in member.streams.items():
                files[stream.key] = stream.followed = FollowedFile(paths[name], offset, core.notices.warn)
            member.finish_files = functools.partial(follower.finish, list(files))
            follower.add(files)
    return rank


class Follower:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._lock = Lock()
        self._files: dict[int, FollowedFile] = {}  # by stream
        self._reasons: dict[int, str] = {}  # for those that are to end
        self._urgent: set[int] = set()  # those that are not to wait for the next sweep
        self._parker = Parker()
        self._closed = False
        self._thread = threads.start("follow", self._run)

    def add(self, files: dict[int, FollowedFile]) -> None:
        with self._lock:
            self._files.update(files)
            self._urgent.update(files)
        self._parker.unpark()

    def finish(self, keys: list[int], reason: str) -> None:
        with self._lock:
            for key in keys:
                if key in self._files:
                    self._reasons.setdefault(key, reason)
                    self._urgent.add(key)
        self._parker.unpark()

    def close(self) -> None:
        self._closed = True
        self._parker.unpark()
        self._thread.join(_STUCK_AFTER)

    def _run(self) -> None:
        try:
            self._poll_until_closed()
        except BaseException as error:
            self._core.monitor.crash = error
            self._core.monitor.notify()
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
        engine, file, reason = self._core.engine, self._files[key], self._reasons.get(key)
        data = b""
        if not file.is_paused or engine.feed(key, b"", False):
            try:
                data = file.read(finishing=reason is not None)
            except OSError as error:
                self._core.notices.warn(f"stopped following {file.path}: {error.strerror or error}")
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
        self._core.engine.end_streams([key], reason, 0, 0)
