"""Keeps a sink's log files at their paths: one that is deleted or renamed is made again, and a loss is counted."""

import contextlib
import os
import stat
import threading
from collections.abc import Callable

from rankpump._os import files
from rankpump._os.descriptors import is_deleted
from rankpump._sinks.queue import SinkQueue


class Log:
    def __init__(
        self,
        path: str,
        descriptor: int,
        is_open: Callable[[], bool],
        redirect: Callable[[int], None],
        bytes_given: Callable[[], int],
    ) -> None:
        """`redirect` gives its writer a new descriptor. `bytes_given` is the total for all files it has had."""
        self.path, self.is_open, self.redirect, self.bytes_given = path, is_open, redirect, bytes_given
        self.bytes_before = 0  # those that went into its earlier files
        self.use(descriptor)

    def use(self, descriptor: int) -> None:
        self.descriptor, self.opened = descriptor, os.fstat(descriptor)

    def is_at(self, path: str) -> bool:
        try:
            return os.path.samestat(os.stat(path), self.opened)
        except (FileNotFoundError, NotADirectoryError):
            return False

    def copy_descriptor(self) -> int | None:
        """Copies the descriptor. None if the writer has closed it: its number may then be another file's."""
        with contextlib.suppress(OSError):
            if self.is_open() and os.path.samestat(os.fstat(self.descriptor), self.opened):
                copy = os.dup(self.descriptor)
                if os.path.samestat(os.fstat(copy), self.opened):
                    return copy
                os.close(copy)
        return None


class LogFiles:
    """Checks a sink's logs. `add` may come from the starter; the rest block, and come from one helper at a time."""

    def __init__(self, queue: SinkQueue, warn: Callable[[str], None]) -> None:
        self.lost = 0
        self._queue, self._warn = queue, warn
        self._first_refusal = threading.Lock()  # the caller that takes it gives the warning; nobody releases it
        self._logs: dict[str, dict[str, Log]] = {}  # by folder and path
        self._stamps: dict[str, list[object]] = {}  # each folder's last two
        # The writer may still be writing one batch to a file that has been replaced. So for each of those: its log,
        # a descriptor, the queue's position at which that batch is done, and the size that is counted already.
        self._replaced: list[tuple[Log, int, int, int]] = []

    def add(self, log: Log) -> None:
        if stat.S_ISREG(log.opened.st_mode):
            self._logs.setdefault(os.path.dirname(log.path), {})[log.path] = log

    def discard(self, path: str) -> None:
        self._logs.get(os.path.dirname(path), {}).pop(path, None)

    def warn_of_refusal(self, path: str, error: OSError) -> None:
        """Warns of the first write that is refused, and of no later one. Any thread may call it."""
        if self._first_refusal.acquire(blocking=False):
            cause = error.strerror or error
            self._warn(f"cannot write {path} ({cause}): the job goes on, and logging resumes as soon as it can")

    def check(self, is_final: bool) -> bool:
        """Says whether any had gone. Between results it looks only into the folders that have changed.

        A finished log is checked for one result. After that, its user may do with it as they like.
        """
        gone: list[Log] = []
        for folder, logs in list(self._logs.items()):
            if logs and (self._has_changed(folder) or is_final) and not self._queue.has_dropped_all:
                for log in list(logs.values()):
                    is_open = log.is_open()
                    with contextlib.suppress(OSError):  # a file system that cannot answer says nothing of the log
                        if (is_open or is_final) and not log.is_at(log.path):
                            gone.append(log)
                    if is_final and not is_open and logs.get(log.path) is log:  # a new rank may have its path by now
                        logs.pop(log.path, None)
        lost_before = self.lost
        gone = [log for log in gone if self._make_again(log)]
        self._count_replaced()
        if gone:
            subject = f"{gone[0].path} and {len(gone) - 1} more logs have" if gone[1:] else f"{gone[0].path} has"
            loss = f", so {self.lost - lost_before:,} bytes count as lost" if self.lost > lost_before else ""
            sequel = "; output goes on in a new file there" if any(log.is_open() for log in gone) else ""
            self._warn(f"{subject} been deleted or moved{loss}{sequel}")
        return bool(gone)

    def close(self) -> None:
        self._logs.clear()
        while self._replaced:
            os.close(self._replaced.pop()[1])

    def _has_changed(self, folder: str) -> bool:
        """Says whether a folder changed in the last two checks. Two changes in one clock tick have the same time."""
        stamp = None
        with contextlib.suppress(OSError):
            stamp = (status := os.stat(folder)).st_ino, status.st_mtime_ns, status.st_ctime_ns
        earlier = self._stamps.get(folder, [0, 0])
        self._stamps[folder] = [earlier[1], stamp]
        return earlier != [stamp, stamp]

    def _make_again(self, log: Log) -> bool:
        """Counts a log's loss, and reopens its path. False if that has to wait for a later check."""
        try:
            descriptor = files.open_to_append(log.path) if log.is_open() else None
        except OSError as error:
            self._stamps.pop(os.path.dirname(log.path), None)
            self._queue.error = self._queue.error or OSError(error.errno, error.strerror, log.path)
            self.warn_of_refusal(log.path, error)
            return False
        old, start = log.copy_descriptor(), log.opened.st_size
        if old is None:
            size = log.bytes_given() - log.bytes_before
            log.bytes_before += size
            self.lost += 0 if _is_renamed_nearby(log, start + size) else size
        if descriptor is not None:
            log.use(descriptor)
            log.redirect(descriptor)
        if old is not None:
            self._replaced.append((log, old, self._queue.mark(), start))
        return True

    def _count_replaced(self) -> None:
        replaced, self._replaced = self._replaced, []
        for log, descriptor, position, counted in replaced:
            is_done_with = self._queue.has_reached(position)
            size = max(counted, os.fstat(descriptor).st_size)
            log.bytes_before += size - counted
            self.lost += size - counted if is_deleted(descriptor) else 0
            if is_done_with:
                os.close(descriptor)
            else:
                self._replaced.append((log, descriptor, position, size))


def _is_renamed_nearby(log: Log, size: int) -> bool:
    """Says whether a closed log, or one of the two folders above it, has another name in the same place."""
    head = log.path
    rest: list[str] = []
    for _ in range(3):
        head, name = os.path.split(head)
        with contextlib.suppress(OSError):
            for other in os.listdir(head):
                with contextlib.suppress(OSError):
                    # The size too, because a new file often gets a deleted one's number.
                    if log.is_at(path := os.path.join(head, other, *rest)) and os.path.getsize(path) == size:
                        return True
        rest.insert(0, name)
    return False
