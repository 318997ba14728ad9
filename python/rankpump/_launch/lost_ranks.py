"""Ranks on hosts that we have lost. They end by themselves, and no other rank may start until that is sure."""

import contextlib
import os
import time
from collections.abc import Callable

from rankpump._launch import scripts
from rankpump._launch.connection import SessionSpec
from rankpump._launch.connector import Connector
from rankpump._launch.hosts import Host
from rankpump._util.clock import CLOCK
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import Deadline

_MARGIN = 10.0  # a host counts by `sleep 1`, which takes longer on a busy one
_BETWEEN_LOGINS = 15.0
_CANCEL_CHECK = 0.05


class LostRanks:
    def __init__(
        self, ssh: list[str], numbers: list[int], places: dict[Host, tuple[str, list[int]]], killed_at: float
    ) -> None:
        """`places` has each host's own name, and the ranks' sessions there. All are killed there by `killed_at`."""
        self._ssh, self._numbers, self._places = ssh, numbers, places
        self._sure_at = Deadline(killed_at + _MARGIN - CLOCK.now())

    def __str__(self) -> str:
        first, *others = self._places
        who = f"{name_ranks(self._numbers)} on {first.name}" + f" and {len(others)} more" * bool(others)
        seconds = max(1, self._sure_at.at - CLOCK.now())
        return f"{who} may still run; a rank that has lost its launcher ends by itself, within {seconds:.0f} s"

    def wait_until_sure(self, is_cancelled: Callable[[], bool]) -> None:
        """Waits until the ranks must have ended, or until their hosts can be reached again and confirm it."""

        def is_over() -> bool:
            return is_cancelled() or self._sure_at.has_passed()

        while not (is_over() or self._is_confirmed(is_over)):
            next_login = Deadline(_BETWEEN_LOGINS)
            while not (is_over() or next_login.has_passed()):
                time.sleep(_CANCEL_CHECK)

    def _is_confirmed(self, is_over: Callable[[], bool]) -> bool:
        token, connector = f"rankpump-{os.urandom(12).hex()}", Connector(self._ssh, is_over)
        specs = [
            SessionSpec(host, scripts.for_lost_ranks(token, ids), token) for host, (_, ids) in self._places.items()
        ]
        with contextlib.suppress(OSError):
            sessions = connector.open_all(specs)
            for ssh in [*sessions, *connector.masters] if sessions else []:
                ssh.abort()
            # One name may lead to several machines.
            return [session.answer for session in sessions] == [[name, "gone"] for name, _ in self._places.values()]
        return False
