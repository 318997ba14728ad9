"""Has a job's launcher start one attempt's ranks, on the pump's starter."""

import functools
from collections.abc import Callable

from rankpump._launch.local import Launcher
from rankpump._launch.request import StartRequest
from rankpump._pump.assembly import Assembly
from rankpump._pump.starter import Cpus
from rankpump._pump.state import RankState
from rankpump._util.reply import Reply
from rankpump._util.steps import Steps

_MANY_RANKS = 32


class RankStarter:
    def __init__(self, parts: Assembly, launcher: Launcher) -> None:
        self._parts, self._launcher = parts, launcher
        self._may_raise_limit = False
        self._on_start: Callable[[RankState], None] = lambda rank: None
        if launcher.is_remote:
            parts.closer.add_cleanup(launcher.end_attempt)

    def act_for_command(self, on_start: Callable[[RankState], None]) -> None:
        """The command owns its process, so it may raise the limit on open files. Its watchdog hears of each start."""
        self._may_raise_limit, self._on_start = True, on_start

    def start(self, n: int, cpus: Cpus, is_cancelled: Callable[[], bool]) -> Reply[int]:
        """The answer is the number of ranks on all hosts."""
        parts = self._parts
        request = StartRequest(
            attempt=parts.table.attempt.number,
            intake=parts.intake,
            processes=parts.processes,
            files_per_stream=parts.sinks.files_per_stream(),
            may_raise_limit=self._may_raise_limit,
            is_cancelled=is_cancelled,
            on_start=self._on_start,
            on_remote_exit=lambda rank: parts.loop.post(functools.partial(parts.exits.notice, rank.key)),
        )
        return parts.starter.submit(lambda: self._start(n, request), cpus)

    def end_attempt(self) -> Steps[None]:
        if self._launcher.is_remote:
            yield from self._parts.helpers.aside("disconnect", self._launcher.end_attempt)

    def _start(self, n: int, request: StartRequest) -> int:
        parts, seats = self._parts, self._launcher.seats(n)
        parts.sinks.before_adding()
        parts.stdin.hold_forwarding(True)  # or the first ranks would get input that the last do not
        parts.engine_events.gather(len(seats) > _MANY_RANKS)
        try:
            self._launcher.start(seats, request)
        finally:
            parts.engine_events.gather(False)
        parts.stdin.hold_forwarding(False)
        if self._launcher.plan.stdin != "none" and not parts.stdin.is_forwarding() and not request.is_cancelled():
            parts.stdin.forward(None)
        return self._launcher.world_size(seats)
