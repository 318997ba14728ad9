"""Joins the records of a run's launchers into the evidence of each attempt."""

from collections import Counter

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._logdir.format import paths
from rankpump._logdir.format.events import RankFinished
from rankpump._logdir.format.ranks import Trimmed, load_rank
from rankpump._logdir.reading.log_reader import LogReader
from rankpump._logdir.reading.record import AttemptRecord, LauncherRecord
from rankpump._logdir.reading.run import StoredRun
from rankpump._logdir.reading.unrecorded import UNRECORDED
from rankpump._model.evidence import ORDER_UNKNOWN, TAIL_SIZE, Evidence
from rankpump._model.outcome import MOST_EARLIER_CAUSES, JobEvidence, LauncherFacts, Tally
from rankpump._model.sink import Sink

_ENDING_SIGNALS = {"SIGHUP": 1, "SIGINT": 2, "SIGTERM": 15, "SIGBREAK": 21}  # format 1 has only their names


class StoredSink(Sink):
    """Stands for a sink of a launcher that has gone, as a key of `Result.lost`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name


def final_evidence(run: StoredRun, with_tails: bool = False) -> JobEvidence:
    """Gives the last attempt's evidence. It shows no success unless every launcher's record is whole and ended."""
    job = evidence_of(run, run.last_attempt(), with_tails)
    if job.tally.failed or job.timed_out:
        earlier = [number for number in run.attempts() if number < run.last_attempt()][-MOST_EARLIER_CAUSES:]
        job = job._replace(earlier_causes=tuple(Diagnosis(evidence_of(run, number)).cause for number in earlier))
    if run.is_running:
        return job.while_running()
    is_whole = all(launcher.state == "ended" and not launcher.is_damaged for launcher in run.launchers)
    if is_whole and not (repeated_ranks(run) or unequal_sizes(run) or run.may_mix_tries()):
        return job
    return job._replace(complete=False, launcher=job.launcher._replace(is_unfinished=True))


def repeated_ranks(run: StoredRun) -> list[int]:
    """The numbers that several nodes have given out. Only one rank of each such number is in the result."""
    counts = Counter(number for record in run.records_of(run.last_attempt()).values() for number in record.ranks)
    return [number for number, count in counts.items() if count > 1]


def unequal_sizes(run: StoredRun) -> dict[int, list[int]]:
    """Gives the nodes by how many ranks each has started, if they differ in that."""
    nodes: dict[int, list[int]] = {}
    for launcher, record in run.records_of(run.last_attempt()).items():
        if record.start and record.start.size:
            nodes.setdefault(record.start.size, []).append(launcher.node or 0)
    return nodes if len(nodes) > 1 else {}


def forgotten_of(run: StoredRun, attempt: int) -> list[Evidence]:
    """The ranks that the launcher has dropped from its result, in the order in which it did."""
    events = (event for record in run.records_of(attempt).values() for event in record.forgotten)
    return [load_rank(event.end, event.diagnosis)._replace(exit_order=event.order) for event in events]


def evidence_of(run: StoredRun, attempt: int, with_tails: bool = False) -> JobEvidence:
    records = run.records_of(attempt)
    # Between nodes, only their clocks give the order of the exits.
    exits = sorted(_exits_of(run, attempt), key=lambda event: (exited_at(event), event.order))
    orders = {event.end.rank: order for order, event in enumerate(exits, 1)}
    if run.id == UNRECORDED and not all(event.end.exited for event in exits if event.end.returncode):
        orders = {event.end.rank: event.order or ORDER_UNKNOWN for event in exits}
    ranks = {
        number: _rank(launcher, attempt, number, with_tails)._replace(exit_order=orders.get(number, 0))
        for launcher, record in records.items()
        for number in record.ranks.keys() | record.exits.keys()
    }
    results = [record.result for record in records.values() if record.result]
    is_whole = len(results) == len(run.launchers) and not run.missing_nodes()
    is_unfinished = not is_whole or any(result.end.returncode is None for result in results)
    lost = sum((Counter(result.end.lost) for result in results), Counter[str]())
    return JobEvidence(
        ranks=dict(sorted(ranks.items())),
        tally=Tally().including(ranks.values()),
        forgotten=Tally().including(forgotten_of(run, attempt)),
        launcher=_launcher_facts(list(records.values()))._replace(is_unfinished=is_unfinished),
        complete=is_whole and all(result.end.complete for result in results),
        lost={StoredSink(name): count for name, count in lost.items()},
        timed_out=any(result.end.timed_out for result in results),
        silence=max(filter(None, (result.silence() for result in results)), key=lambda one: one.is_hang, default=None),
        has_other_nodes=bool(run.missing_nodes()),
    )


def trimmed_of(run: StoredRun, attempt: int) -> Trimmed:
    ranks = (event.end for event in _exits_of(run, attempt))
    return {(rank.rank, name): receipt.trimmed for rank in ranks for name, receipt in rank.receipts().items()}


def exited_at(event: RankFinished) -> float:
    """Gives the time of a rank's exit, or the event's own time for a rank with no process."""
    return event.end.exited or event.time


def _exits_of(run: StoredRun, attempt: int) -> list[RankFinished]:
    return [event for record in run.records_of(attempt).values() for event in record.exits.values()]


def _launcher_facts(records: list[AttemptRecord]) -> LauncherFacts:
    facts = LauncherFacts(scheduler_reason=max((record.scheduler_reason for record in records), default=""))
    if error := next((record.error for record in records if record.error), None):
        facts = facts._replace(error=error.text, error_code=error.returncode or 1)
    # When one node's ranks fail, a scheduler ends the other nodes with a signal. The failure is still the outcome.
    has_own_trouble = any(not record.signal and record.result and record.result.end.returncode for record in records)
    signalled = next((record.signal for record in records if record.signal), None)
    if signalled and not has_own_trouble:
        facts = facts._replace(signal_number=signalled.number or _ENDING_SIGNALS.get(signalled.signal))
    return facts


def _rank(launcher: LauncherRecord, attempt: int, number: int, with_tails: bool) -> Evidence:
    record, logs = launcher.attempts[attempt], launcher.logs_of(attempt, number)
    if finished := record.exits.get(number):
        rank = load_rank(finished.end, finished.diagnosis)
    else:
        started = record.ranks[number]
        rank = Evidence(number, started.label, started.host, is_running=launcher.state == "running")
    for log in logs if with_tails else ():
        if receipt := rank.receipts().get(log.name):
            tail = LogReader(launcher, log, 0).read_end(min(TAIL_SIZE, receipt.bytes_read))
            rank = rank.with_receipts({log.name: receipt._replace(tail=tail)})
    return rank._replace(logs={log.name: paths.describe_log(log.path, launcher.has_limit) for log in logs})
