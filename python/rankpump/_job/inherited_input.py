"""The command's stdin, if that is a pipe or a file and `--stdin` is not given. A local rank 0 inherits it.

Under `--slurm` it is forwarded to rank 0, as srun would do.
"""

import os
import stat
from collections.abc import Callable

from rankpump._os.descriptors import ReadWatch, unread_bytes


class InheritedInput:
    """Keeps track of that input. It reads none itself, so a shell's `while read` loop around the command works."""

    def __init__(self, warn: Callable[[str], None], may_restart: bool, is_forwarded: bool) -> None:
        self._warn, self._is_forwarded = warn, is_forwarded
        self._start = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(os.fstat(0).st_mode) else None
        self._reads = ReadWatch(0) if may_restart and self._start is None else None
        self._is_for_other_host = False

    @staticmethod
    def is_there() -> bool:
        mode = os.fstat(0).st_mode
        return stat.S_ISREG(mode) or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)

    def prepare(self, attempt: int, is_rank_0_elsewhere: bool) -> bool:
        """Makes the input ready for an attempt, and says whether rank 0 inherits it."""
        if self._is_forwarded:
            return False
        if is_rank_0_elsewhere:
            self._is_for_other_host |= not attempt
            self.tell_if_undelivered()
        elif attempt and self._start is not None:
            os.lseek(0, self._start, os.SEEK_SET)
        return not is_rank_0_elsewhere

    def why_no_restart(self) -> str | None:
        """Gives a reason if rank 0 has used up input, since a restart could succeed without doing the job."""
        if self._reads and self._reads.has_been_read():
            return "rank 0 has read from stdin, and a pipe cannot be read again: give a file, or --stdin none"
        return None

    def tell_if_undelivered(self) -> None:
        """Warns if there is input that no rank will get. Call it at the end too, since a pipe's writer may be slow."""
        if self._is_for_other_host and unread_bytes(0):
            self._is_for_other_host = False
            self._warn("stdin has input, but rank 0 is on another host: forward the input by --stdin")
