"""Warns of ranks that have gone silent while others print: the usual sign of a stuck collective."""

from collections import defaultdict
from collections.abc import Callable

from rankpump._pump.table import Attempt, RankState
from rankpump._results.report import last_line
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import Steps, pause

_MOST_QUOTED = 4
_SHORTEST_CHECK = 0.05


def watch_for_silence(attempt: Attempt, limit: float, warn: Callable[[str], None]) -> Steps[None]:
    warned_at: dict[RankState, int] = {}  # the bytes read at each warning, so that one silence gets one warning
    while True:
        yield from pause(max(limit / 4, _SHORTEST_CHECK))
        activity = {rank: _activity(rank) for rank in attempt.ranks.values() if rank.is_running and not rank.stopped}
        if not activity:
            return
        # Somebody must have printed within half the limit. Otherwise ranks that pause together would be told apart
        # by which of them crosses the limit first.
        if any(count and idle < limit / 2 for count, idle in activity.values()):
            unwarned = {rank: idle for rank, (count, idle) in activity.items() if warned_at.get(rank) != count}
            if silent := _due_for_warning(unwarned, limit):
                warned_at.update((rank, activity[rank][0]) for rank in silent)
                warn(_warning(silent, limit))


def _activity(rank: RankState) -> tuple[int, float]:
    """The bytes read from it, and the seconds since the last."""
    receipts = [stream.inspect(0) for stream in rank.streams.values()]
    return sum(receipt[0] for receipt in receipts), min(receipt[1] for receipt in receipts)


def _due_for_warning(idle_times: dict[RankState, float], limit: float) -> list[RankState]:
    """If others will be silent by the next check, it waits for that one check, to name them all in one warning."""
    others_are_close = any(limit * 0.75 <= idle < limit for idle in idle_times.values())
    if others_are_close and max(idle_times.values()) < limit * 1.25:
        return []
    return [rank for rank, idle in idle_times.items() if idle >= limit]


def _warning(silent: list[RankState], limit: float) -> str:
    by_line: dict[str | None, list[int]] = defaultdict(list)
    for rank in silent:
        by_line[last_line(rank.result())].append(rank.number)
    lines = [f"{name_ranks(rank.number for rank in silent)}: silent for {limit:g} s while others print"]
    kinds = sorted(by_line.items(), key=lambda kind: len(kind[1]))  # the odd one out is the one to look at
    for line, numbers in kinds[:_MOST_QUOTED]:
        quote = "nothing printed yet" if line is None else f"last line: {line}"
        lines.append(f"  {name_ranks(numbers)}: {quote}")
    if others := [number for _, numbers in kinds[_MOST_QUOTED:] for number in numbers]:
        lines.append(f"  {name_ranks(others)}: other last lines")
    return "\n".join(lines)
