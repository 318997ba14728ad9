"""Joins the records of a run's launchers into one `Result` for each attempt, and says how the run has ended."""

from collections import Counter

from rankpump._reading.launcher import AttemptRecord, Launcher
from rankpump._reading.log_reader import LogReader
from rankpump._reading.run import Run
from rankpump._reading.unrecorded import UNRECORDED
from rankpump._results import folder_format
from rankpump._results.folder_format import Fields, StoredSink
from rankpump._results.outcome import LauncherFacts, Tally
from rankpump._results.rank_result import ORDER_UNKNOWN, TAIL_SIZE, RankResult, Receipt
from rankpump._results.result import Result

_ENDING_SIGNALS = {"SIGHUP": 1, "SIGINT": 2, "SIGTERM": 15, "SIGBREAK": 21}


def records_of(run: Run, attempt: int) -> list[tuple[Launcher, AttemptRecord]]:
    return [(launcher, launcher.attempts[attempt]) for launcher in run.launchers if attempt in launcher.attempts]


def last_attempt(run: Run) -> int:
    return max(run.attempts(), default=0)


def final_result(run: Run, with_tails: bool = False) -> Result:
    """It has no code 0 unless every launcher has recorded its end, in a record that is whole."""
    result = result_of(run, last_attempt(run), with_tails)
    if run.is_running:
        return result._while_running()
    is_whole = all(launcher.state == "ended" and not launcher.is_damaged for launcher in run.launchers)
    if is_whole and not (repeated_ranks(run) or run.may_mix_tries()):
        return result
    return result._with(complete=False, _launcher=result._launcher._replace(is_unfinished=True))


def repeated_ranks(run: Run) -> list[int]:
    """The numbers that several nodes have given out. Only one rank of each such number is in the result."""
    counts = Counter(number for _, record in records_of(run, last_attempt(run)) for number in record.ranks)
    return [number for number, count in counts.items() if count > 1]


def forgotten_of(run: Run) -> list[RankResult]:
    """The ranks that the launcher has dropped from its result, in the order in which it did."""
    records = records_of(run, last_attempt(run))
    return [folder_format.rank_from(event) for _, record in records for event in record.forgotten]


def result_of(run: Run, attempt: int, with_tails: bool = False) -> Result:
    records = records_of(run, attempt)
    # Between nodes, only their clocks give the order of the exits.
    exits = sorted((event for _, record in records for event in record.exits.values()), key=_when_it_exited)
    orders = {event["rank"]: order for order, event in enumerate(exits, 1)}
    if run.id == UNRECORDED and not all(event["exited"] for event in exits if event["returncode"]):
        orders = {event["rank"]: event["order"] or ORDER_UNKNOWN for event in exits}
    ranks = {
        number: _rank(launcher, record, number, orders.get(number, 0), with_tails)
        for launcher, record in records
        for number in record.ranks.keys() | record.exits.keys()
    }
    stored = [record.result for _, record in records if record.result]
    is_whole = len(stored) == len(run.launchers) and not run.missing_nodes()
    forgotten = (
        folder_format.rank_from(event, _exit_order=event["order"])
        for _, record in records
        for event in record.forgotten
    )
    lost = sum((Counter(result["lost"]) for result in stored), Counter[str]())
    is_unfinished = not is_whole or any(result["returncode"] is None for result in stored)
    return Result(
        timed_out=any(result["timed_out"] for result in stored),
        complete=is_whole and all(result["complete"] for result in stored),
        lost={StoredSink(name): count for name, count in lost.items()},
        _ranks=dict(sorted(ranks.items())),
        _tally=Tally().including(ranks.values()),
        _forgotten=Tally().including(forgotten),
        _launcher=_launcher_facts([record for _, record in records], is_unfinished),
        _hung_after=next((result["hung_after"] for result in stored if result["hung_after"]), None),
        _has_other_nodes=bool(run.missing_nodes()),
    )


def _launcher_facts(records: list[AttemptRecord], is_unfinished: bool) -> LauncherFacts:
    facts = LauncherFacts(is_unfinished=is_unfinished)
    if error := next((record.error for record in records if record.error), None):
        code = error.get("returncode")  # format 1 has none
        facts = facts._replace(error=error["text"], error_code=code if type(code) is int and code else 1)
    # When one node's ranks fail, a scheduler ends the other nodes with a signal. The failure is still the outcome.
    has_own_trouble = any(not record.signal and record.result and record.result["returncode"] for record in records)
    signalled = next((record.signal for record in records if record.signal), None)
    if signalled and not has_own_trouble:
        number = signalled.get("number")  # format 1 has only the name
        facts = facts._replace(signal=number if type(number) is int else _ENDING_SIGNALS.get(signalled["signal"]))
    return facts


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
