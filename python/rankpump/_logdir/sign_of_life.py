"""A launcher's sign of life: a file that it keeps fresh from when it takes a place in a folder until it ends."""

import contextlib
import os
import time
from typing import BinaryIO, NamedTuple

from rankpump._logdir.format import paths
from rankpump._logdir.format.codec import TIMES
from rankpump._logdir.format.paths import SIGN_FILE
from rankpump._os import files, liveness
from rankpump._util.clock import unix_time

SIGN_OF_LIFE = 10.0
"""A launcher writes down the time this often, so that a reader on another host can tell that it still runs."""
SILENT_AFTER = 6 * SIGN_OF_LIFE
_LONGEST_SIGN = 256


class Sign(NamedTuple):
    time: float  # as the run's lines and events have it
    system_time: float = 0.0  # it is earlier if the system's clock has been set back; format 1 has none
    process: str | None = None


def read_sign(file: BinaryIO) -> Sign | None:
    words = file.read(_LONGEST_SIGN).decode(errors="replace").strip().split(" ", 2)
    with contextlib.suppress(ValueError):
        if all(map(TIMES.has, times := [float(word) for word in words[:2]])):
            return Sign(times[0], times[1] if times[1:] else 0.0, words[2] if words[2:] else None)
    return None


class SignOfLife:
    def __init__(self, root: str, run: str, node: int | None) -> None:
        self._path, self._process = paths.sign_path(root, run, node), liveness.identity()

    def make(self) -> None:
        files.write_atomically(self._path, self._text())

    def renew(self) -> None:
        """Writes the time in place. So it works on a full disk, and makes no file in a folder that is being deleted."""
        with contextlib.suppress(OSError), open(self._path, "r+b") as file:
            file.write(self._text())

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            files.remove(self._path)

    def _text(self) -> bytes:
        """Makes a sign. All have the same length, since each is written over the one before."""
        return f"{unix_time():014.3f} {time.time():014.3f} {self._process or ''}\n".encode()


def has_live_launcher(root: str, run: str) -> bool:
    """Says whether a launcher of this run is alive. One on another host is, until its sign is a minute old."""
    records, now = paths.records_path(root, run), None
    for name in filter(SIGN_FILE.fullmatch, files.names_in(records)):
        with (
            contextlib.suppress(FileNotFoundError),
            open(files.open_to_read(os.path.join(records, name)), "rb") as file,
        ):
            sign = read_sign(file)
            if not (sign and sign.system_time):  # format 1 leaves its signs behind
                continue
            if (is_alive := liveness.is_alive(sign.process)) is None:
                now = now or files.time_now_in(root)
                is_alive = now - os.fstat(file.fileno()).st_mtime < SILENT_AFTER
            if is_alive:
                return True
    return False
