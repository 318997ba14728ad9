"""Joins the records of a run's launchers into one `Result` for each attempt, and says how the run has ended."""

from collections import Counter
from collections.abc import Sequence

from rankpump._reading.launcher import AttemptRecord, Launcher
from rankpump._reading.log_reader import LogReader
from rankpump._reading.run import Run
from rankpump._reading.unrecorded import UNRECORDED
from rankpump._results import folder_format
from rankpump._results.folder_format import Fields, StoredSink
from rankpump._results.ledger import first_failure
from rankpump._results.rank_result import ORDER_UNKNOWN, TAIL_SIZE, RankResult, Receipt
from rankpump._results.result import Result


def records_of(run: Run, attempt: int) -> list[tuple[Launcher, AttemptRecord]]:
    return [(launcher, launcher.attempts[attempt]) for launcher in run.launchers if attempt in launcher.attempts]


def last_attempt(run: Run) -> int:
    return max(run.attempts(), default=0)


def final_result(run: Run, with_tails: bool = False) -> Result:
    """It has no code 0 unless every launcher has recorded its end, in a record that is whole."""
    result = result_of(run, last_attempt(run), with_tails)
    is_known = all(launcher.state == "ended" and not launcher.is_damaged for launcher in run.launchers)
    is_known = is_known and not repeated_ranks(run)
    return result if is_known and not error_of(run, last_attempt(run)) else result._without_verdict()


def repeated_ranks(run: Run) -> list[int]:
    """The numbers that several nodes have given out. Only one rank of each such number is in the result."""
    counts = Counter(number for _, record in records_of(run, last_attempt(run)) for number in record.ranks)
    return [number for number, count in counts.items() if count > 1]


def error_of(run: Run, attempt: int) -> str | None:
    """Why the ranks did not start or get ready, or what ended the launcher."""
    return next((record.error for _, record in records_of(run, attempt) if record.error), None)


def forgotten_of(run: Run) -> list[RankResult]:
    """The ranks that the launcher has dropped from its result, in the order in which it did."""
    records = records_of(run, last_attempt(run))
    return [folder_format.rank_from(event) for _, record in records for event in record.forgotten]


def has_succeeded(result: Result, forgotten: Sequence[RankResult] = ()) -> bool:
    ranks = [*result, *forgotten]
    have_all = len(ranks) > 0 and all(rank.returncode == 0 and not rank.stopped for rank in ranks)
    return have_all and result.returncode == 0 and not result.timed_out


def result_of(run: Run, attempt: int, with_tails: bool = False) -> Result:
    records = records_of(run, attempt)
    # Between nodes, only their clocks give the order of the exits.
    exits = sorted((event for _, record in records for event in record.exits.values()), key=_when_it_exited)
    orders = {event["rank"]: order for order, event in enumerate(exits, 1)}
    if run.id == UNRECORDED:
        orders = {event["rank"]: event["order"] or ORDER_UNKNOWN for event in exits}
    ranks = {
        number: _rank(launcher, record, number, orders.get(number, 0), with_tails)
        for launcher, record in records
        for number in record.ranks.keys() | record.exits.keys()
    }
    stored = [record.result for _, record in records if record.result]
    is_whole = len(stored) == len(run.launchers) and not run.missing_nodes()
    blamed = first_failure(ranks.values())
    if is_whole and len(stored) == 1:
        returncode = stored[0]["returncode"]
    else:
        have_all = is_whole and all(result["returncode"] == 0 for result in stored)
        returncode = blamed.returncode if blamed else 0 if have_all else None
    forgotten = (event for _, record in records for event in record.forgotten)
    lost = sum((Counter(result["lost"]) for result in stored), Counter[str]())
    return Result(
        returncode=returncode,
        timed_out=any(result["timed_out"] for result in stored),
        complete=is_whole and all(result["complete"] for result in stored),
        lost={StoredSink(name): count for name, count in lost.items()},
        _ranks=dict(sorted(ranks.items())),
        _blamed=blamed,
        _hung_after=next((result["hung_after"] for result in stored if result["hung_after"]), None),
        _has_other_nodes=bool(run.missing_nodes()),
        _forgotten_failures=sum(bool(event["returncode"]) and not event["stopped"] for event in forgotten),
    )


def trimmed_of(run: Run, attempt: int) -> dict[tuple[int, str], int]:
    """By rank and stream."""
    exits = (event for _, record in records_of(run, attempt) for event in record.exits.values())
    counts = {
        (event["rank"], name): (event[name] or {}).get("trimmed") for event in exits for name in ("stdout", "stderr")
    }
    return {key: count for key, count in counts.items() if type(count) is int}


def exited_at(event: Fields) -> float:
    """Of an "exit" event. A rank with no process has no time of exit, so the event's own stands in."""
    return float(event["exited"] or event["time"])


def _when_it_exited(event: Fields) -> tuple[float, int]:
    return exited_at(event), event["order"]


def _rank(launcher: Launcher, record: AttemptRecord, number: int, order: int, with_tails: bool) -> RankResult:
    added, exited = record.ranks.get(number, {"logs": []}), record.exits.get(number)
    logs = [launcher.logs[log["number"]] for log in added["logs"]]
    private = {
        "_exit_order": order,
        "_logs": {log.name: folder_format.describe_log(log.path, launcher.has_limit) for log in logs},
    }
    if not exited:
        unknown = {"returncode": None, "stopped": False, "stdout": None, "stderr": None, "diagnosis": None}
        return folder_format.rank_from(added | unknown, **private, _running=launcher.state == "running")
    rank = folder_format.rank_from(exited, **private)
    for log in logs if with_tails else ():
        if receipt := getattr(rank, log.name):
            reader = LogReader(launcher, log, 0)
            tail = reader.read_before(reader.size(), min(TAIL_SIZE, receipt.bytes_read))
            rank = RankResult(**vars(rank) | {log.name: Receipt(**vars(receipt) | {"tail": tail})})
    return rank
