"""The format of result.json."""

import json

from rankpump._results.rank_result import Receipt
from rankpump._results.result import Result

FORMAT = 1


def as_json(result: Result) -> str:
    lost: dict[str, int] = {}
    for sink, count in result.lost.items():
        lost[repr(sink)] = lost.get(repr(sink), 0) + count
    ranks = [{**r._public(), "stdout": _without_tail(r.stdout), "stderr": _without_tail(r.stderr)} for r in result]
    return json.dumps({"format": FORMAT, **result._public(), "lost": lost, "ranks": ranks}) + "\n"


def _without_tail(receipt: Receipt | None) -> dict[str, object] | None:
    return {name: value for name, value in receipt._public().items() if name != "tail"} if receipt else None
