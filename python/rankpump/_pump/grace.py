"""The grace: how long a rank's pipes are read after its exit, if another process holds them open."""

import functools

from rankpump._engine.interface import Engine
from rankpump._os import pipe_holders
from rankpump._os.descriptors import pipe_inode
from rankpump._os.process import ProcessControl
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import RankState
from rankpump._state.table import RankEvent
from rankpump._util.clock import CLOCK
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import Deadline, Steps, Until, pause

GRACE = 10.0

_NOTICE_AFTER = 2.0
_NOTICE_GATHERING = 0.5  # ranks that exit within this time share a message
_MOST_NAMED = 3
_ALLOWANCE = 1 << 20  # the grace's timer stops while a slow sink pauses the stream, for this many bytes


class GraceBegan(RankEvent):
    """An event: a rank has exited, no stop waits for its descendants, and one of its streams is still open."""


class Grace:
    def __init__(self, engine: Engine, loop: PumpLoop, seconds: float | None) -> None:
        self.set_seconds(seconds)
        self._engine, self._loop = engine, loop
        self._unannounced: dict[RankState, tuple[float, Deadline]] = {}  # when its grace began, and when it ends
        loop.run_in_background(self._announce())

    def set_seconds(self, seconds: float | None) -> None:
        self.seconds = seconds  # None waits for EOF
        self.after_stop = GRACE if seconds is None else seconds  # a stop must end, whoever holds the pipe

    def begin(self, rank: RankState, seconds: float | None) -> None:
        """Begins the grace, or moves its end earlier. A stream that we feed, such as a file, needs none."""
        keys = [one.facts.key for one in rank.streams.values() if not (one.reason or one.descriptor is None)]
        if rank.control and rank.control.may_still_run():
            seconds = 0  # its connection is lost, and only our own ssh holds the pipes
        if keys and not self._loop.is_closing:
            self._loop.publish(GraceBegan(rank))
            if rank not in self._unannounced:
                self._unannounced[rank] = CLOCK.now(), Deadline(seconds)
                rank.cleanups.append(lambda: self._unannounced.pop(rank, None))
            if seconds is not None:
                delay, size = (rank.control or ProcessControl).late_output
                self._engine.end_streams(keys, "grace", CLOCK.real_seconds(seconds + delay), _ALLOWANCE + size)

    def _announce(self) -> Steps[None]:
        """Says what the wait is for."""
        while (yield Until(lambda: self._unannounced)):
            first_began = next(iter(self._unannounced.values()))[0]
            yield from pause(first_began + _NOTICE_AFTER - CLOCK.now())
            latest = first_began + _NOTICE_GATHERING
            ends = {rank: end for rank, (began, end) in self._unannounced.items() if began <= latest}
            for rank in ends:
                del self._unannounced[rank]
            if ranks := [rank for rank, end in ends.items() if end.at > CLOCK.now() + _NOTICE_GATHERING]:
                holders = yield from self._loop.on_helper("scan", functools.partial(_find_holders, ranks))
                if held := [rank for rank in holders if rank.open_stream_keys()]:
                    names = list(dict.fromkeys(name for rank in held for name in holders[rank]))
                    more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
                    self._loop.warn(
                        f"waiting{ends[held[0]].describe_left()} for the output of "
                        f"{name_ranks(rank.number for rank in held)} to end: "
                        f"it is held open by {', '.join(names[:_MOST_NAMED])}{more}"
                    )


def _find_holders(ranks: list[RankState]) -> dict[RankState, list[str]]:
    """Names the writers of each rank's open pipes. It leaves out a rank that only a slow sink keeps open."""
    pipes = {rank: [pipe_inode(one.descriptor) for one in rank.streams.values() if not one.reason] for rank in ranks}
    writers = pipe_holders.find({pipe for own in pipes.values() for pipe in own if pipe})
    found = {
        rank: ["a process on its host"]
        if rank.control and rank.control.is_remote
        else [name for pipe in own for name in writers.get(pipe, ["another process"])]
        for rank, own in pipes.items()
    }
    return {rank: names for rank, names in found.items() if names}
