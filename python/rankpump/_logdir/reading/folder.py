"""The folder that is being read. It opens only what lies inside, and collects what is wrong with it."""

import errno
import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable
from typing import BinaryIO

from rankpump._logdir.format.paths import PART
from rankpump._os.files import names_in, open_to_read
from rankpump._text.plain import strip_controls_in_lines

_MOST_PROBLEMS = 10
_LISTING_LIFE = 0.2  # in seconds


class Folder:
    def __init__(self, path: str, tell: Callable[[str], None]) -> None:
        """`tell` gets each problem once."""
        self.path, self.tell = path, tell
        self.problems: set[str] = set()
        self._real = os.path.join(os.path.realpath(path), "")
        self._is_inside: dict[str, bool] = {}  # by subfolder
        self._listings: dict[str, tuple[float, dict[tuple[str, str], list[int]]]] = {}  # by subfolder, with its time

    def complain(self, path: str, cause: str) -> None:
        text = strip_controls_in_lines(f"{path}: {cause}")
        if text not in self.problems and len(self.problems) <= _MOST_PROBLEMS:
            self.problems.add(text)
            self.tell(text if len(self.problems) <= _MOST_PROBLEMS else "there are more problems than these")

    def open(self, path: str) -> BinaryIO:
        """Opens a file inside the folder. Before any `OSError` but a missing file's, it complains."""
        try:
            self.check(path)
            return open(open_to_read(path), "rb", buffering=0)
        except OSError as error:
            if not isinstance(error, FileNotFoundError):
                self.complain(path, error.strerror or str(error))
            raise

    def check(self, path: str) -> None:
        """Refuses a path that leads outside the folder, or to anything but a regular file: a FIFO would block."""
        try:
            is_inside = self._has_inside(os.path.dirname(path))
            if is_inside and stat.S_ISLNK(mode := os.lstat(path).st_mode):
                is_inside, mode = os.path.realpath(path).startswith(self._real), os.stat(path).st_mode
        except ValueError:
            raise OSError(errno.EINVAL, "no file can have that name") from None
        if not is_inside:
            raise OSError(errno.EACCES, "it leads outside the folder, so it is not read")
        if not stat.S_ISREG(mode):
            raise OSError(errno.EINVAL, "it is no regular file")

    def parts_of(self, log: str, run: str, is_growing: bool) -> list[int]:
        """The offsets of the parts of a log with a limit, in order. The caller may add one that it finds.

        One listing serves all the logs of a subfolder.
        """
        parent, name = os.path.split(log)
        listed_at, parts = self._listings.get(parent, (None, {}))
        if listed_at is None or (is_growing and time.monotonic() > listed_at + _LISTING_LIFE):
            parts = defaultdict(list)
            names = names_in(parent) if self._has_inside(parent) else []
            for found in filter(None, map(PART.fullmatch, sorted(names))):
                parts[found[1], found[2]].append(int(found[3]))
            self._listings[parent] = time.monotonic(), parts
        return parts[name, run]

    def forget_listings(self) -> None:
        self._listings.clear()

    def _has_inside(self, subfolder: str) -> bool:
        if subfolder not in self._is_inside:
            real = "" if "\0" in subfolder else os.path.realpath(subfolder)
            self._is_inside[subfolder] = os.path.join(real, "").startswith(self._real)
        return self._is_inside[subfolder]
