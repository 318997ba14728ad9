"""A worker has no session of its own. So on Linux its descendants are noted when it is asked to end."""

import contextlib
import os
import sys

from rankpump._os import liveness

assert sys.platform == "linux"


class Descendants:
    def __init__(self, worker: int) -> None:
        """It leaves out a daemon, which has made a session of its own."""
        self._found: dict[int, str | None] = {}  # each pid's identity, which a later process with that pid would lack
        unvisited = _children_of(worker)
        while unvisited:
            with contextlib.suppress(OSError):
                if os.getsid(pid := unvisited.pop()) == os.getsid(worker):
                    self._found[pid] = liveness.identity(pid)
                    unvisited += _children_of(pid)

    def running(self) -> list[int]:
        return [pid for pid, identity in self._found.items() if liveness.is_alive(identity)]

    def send_signal(self, number: int) -> None:
        for pid in self.running():
            with contextlib.suppress(OSError):
                os.kill(pid, number)


def _children_of(pid: int) -> list[int]:
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as listed:
                children += map(int, listed.read().split())
    return children
