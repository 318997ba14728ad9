"""Tells whether a signal from Slurm has reached every process of the step, or only the relay.

That depends on how the cluster tracks processes. The witness is a process like a rank, which dies of the signal.
"""

import subprocess
import time

SAME_SIGNAL_WINDOW = 2.0
"""Signals of one kind from Slurm and from the launcher count as one, if they come within so many seconds."""


class Witness:
    def __init__(self) -> None:
        self._died_at: dict[int, float] = {}  # by signal
        self._process = self._start()

    def has_just_had(self, number: int) -> bool:
        if (code := self._process.poll()) is not None:
            self._died_at[-code] = time.monotonic()
            self.close()
            self._process = self._start()
        return number in self._died_at and time.monotonic() < self._died_at[number] + SAME_SIGNAL_WINDOW

    def close(self) -> None:
        self._process.communicate()

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(["/bin/sh", "-c", "ulimit -c 0; read _"], stdin=subprocess.PIPE, start_new_session=True)
