"""result.json."""

import json
import re
from collections import Counter
from typing import BinaryIO, NamedTuple

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._logdir.format import codec
from rankpump._logdir.format.codec import Count, IfSet, Inline
from rankpump._logdir.format.ranks import StoredRank, Trimmed, store_rank

FORMAT = 2
_LONGEST_HEAD = 1 << 16


class StoredOutcome(NamedTuple):
    returncode: int | None
    timed_out: bool
    complete: bool
    lost: dict[str, Count]  # by each sink's `repr`
    outcome: str = ""  # format 1 has none


class RankInResult(NamedTuple):
    end: Inline[StoredRank]
    error: str | None = None


class ResultFile(NamedTuple):
    format: int
    end: Inline[StoredOutcome]
    ranks: list[RankInResult]
    run: str | None = None  # version 0.1.0 has none
    attempt: Count | None = None  # format 1 has none
    culprit: int | None = None
    error: IfSet[str | None] = None
    stopped: IfSet[bool] = False
    forgotten_failures: IfSet[Count] = 0


def store_outcome(diagnosis: Diagnosis) -> StoredOutcome:
    job, lost = diagnosis.job, Counter[str]()
    for sink, count in job.lost.items():
        lost[repr(sink)] += count
    return StoredOutcome(diagnosis.returncode, job.timed_out, job.complete, dict(lost), diagnosis.outcome)


def store_result(diagnosis: Diagnosis, run: str | None, attempt: int, trimmed: Trimmed) -> ResultFile:
    ranks = [
        RankInResult(store_rank(rank, trimmed), rank.ending.error.text if rank.ending.error else None)
        for rank in diagnosis.ranks.values()
    ]
    return ResultFile(
        format=FORMAT,
        end=store_outcome(diagnosis),
        ranks=ranks,
        run=run,
        attempt=attempt,
        culprit=diagnosis.culprit.rank if diagnosis.culprit else None,
        error=diagnosis.job.launcher.error,
        stopped=diagnosis.returncode == 0 and diagnosis.outcome == "stopped",
        forgotten_failures=diagnosis.job.forgotten.failed,
    )


def encode_result(result: ResultFile) -> str:
    fields = dict.fromkeys(("format", "run", "attempt", "outcome")) | codec.to_json(result)  # these come first
    fields["ranks"] = fields.pop("ranks")  # last, so that `run_named_in` need not read them
    return json.dumps(fields) + "\n"


def decode_result(text: bytes) -> ResultFile:
    return codec.from_json(ResultFile, codec.parse(text))


def run_named_in(result: BinaryIO) -> str | None:
    found = re.search(rb'"run": "([-0-9]+)"', result.read(_LONGEST_HEAD))
    return found[1].decode() if found else None


def newer_format(text: bytes) -> str | None:
    """Gives a message if a result, or a run's first event, is of a later format. The rest may then have any shape."""
    found = re.search(rb'"format": *([0-9]{1,9})', text[:200])
    if found and int(found[1]) > FORMAT:
        return f"it is of format {int(found[1])}, and this rankpump knows none above {FORMAT}: upgrade it to read all"
    return None
