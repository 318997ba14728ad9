"""The format of result.json."""

import json

from rankpump._results.rank_result import RankResult, Receipt
from rankpump._results.result import Result

FORMAT = 1


def as_json(result: Result) -> str:
    lost: dict[str, int] = {}
    for sink, count in result.lost.items():
        lost[repr(sink)] = lost.get(repr(sink), 0) + count
    ranks = [_rank_fields(rank) for rank in result]
    # Ranks that end cleanly when they are stopped give code 0, although their work is not done.
    stopped = {"stopped": True} if result.returncode == 0 and any(rank.stopped for rank in result) else {}
    return json.dumps({"format": FORMAT, **result._public(), **stopped, "lost": lost, "ranks": ranks}) + "\n"


def _rank_fields(rank: RankResult) -> dict[str, object]:
    fields = {name: value for name, value in rank._public().items() if name != "killed" or value}
    return {**fields, "stdout": _without_tail(rank.stdout), "stderr": _without_tail(rank.stderr)}


def _without_tail(receipt: Receipt | None) -> dict[str, object] | None:
    return {name: value for name, value in receipt._public().items() if name != "tail"} if receipt else None
