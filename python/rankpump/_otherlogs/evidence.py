"""Makes `Evidence` of what some logs say. What they do not say stays unknown."""

import itertools
import re
from collections import defaultdict
from typing import NamedTuple

from rankpump._diagnosis.diagnosis import examine
from rankpump._diagnosis.errors import errors_in
from rankpump._model.evidence import ORDER_UNKNOWN, Evidence, ReceiptData, StreamTail, signal_behind
from rankpump._model.outcome import JobEvidence, LauncherFacts, Tally
from rankpump._otherlogs.reading import LastRun, PlacedLine
from rankpump._otherlogs.summaries import Exit, Group

_SIGTERM = 15
_MOST_KEPT = 256 << 10  # of a stream, as for a live rank
_FEW_LINES = 30  # after more, a rank whose exit is not known may have outlived its error
_MOST_STRAY_ERRORS = 100
_LAUNCHERS_OWN = re.compile(
    r"torch.distributed.(?:run|launch|launcher.api)\.py|accelerate.commands.launch\.py|\.ChildFailedError"
)


class StrayError(NamedTuple):
    """An error whose lines do not say which rank has printed them."""

    group: Group
    lines: list[PlacedLine]
    as_rank: Evidence  # examined as if it were all of a rank's output
    is_launchers: bool


class Findings(NamedTuple):
    job: JobEvidence
    strays: list[StrayError]  # in the order of the log
    unplaced: list[Exit]  # failures of a whole node, or of a rank that the launcher does not name


def gather(run: LastRun) -> Findings:
    exits, unplaced = _exits_by_rank(run)
    reason, cancelled_at = _scheduler_reason(run)
    strays = sorted(
        (error for group, lines in run.of_nobody.items() for error in _errors_in(run, group, lines, cancelled_at)),
        key=lambda error: error.lines[0][0],
    )
    numbers = {*run.of_ranks, *exits}
    true_numbers = numbers - run.numbering.labels.keys()
    # A rank that has printed nothing is still there if a higher one is. If most are missing, they are in other logs.
    missing = max(true_numbers, default=-1) + 1 - len(true_numbers)
    is_partial = missing > len(true_numbers) + 1 or (bool(missing) and bool(run.numbering.labels))
    numbers |= set() if is_partial else set(range(len(true_numbers) + missing))

    def rank_of(number: int, more: list[PlacedLine]) -> tuple[int, Evidence]:
        streams = dict(run.of_ranks.get(number, {}))
        streams["stderr"] = streams.get("stderr", []) + more
        return _rank(run, number, streams, exits.get(number), cancelled_at)

    ranks = {number: rank_of(number, []) for number in sorted(numbers)}
    for number, stray in _owners_of(strays, exits, {number: rank for number, (_, rank) in ranks.items()}):
        ranks[number] = rank_of(number, stray.lines)
        strays.remove(stray)
    failed = sorted((place, number) for number, (place, rank) in ranks.items() if rank.has_failed)
    is_order_known = run.are_in_one_file([place for place, _ in failed])
    orders = {number: order if is_order_known else ORDER_UNKNOWN for order, (_, number) in enumerate(failed, 1)}
    job = {number: rank._replace(exit_order=orders.get(number, 0)) for number, (_, rank) in ranks.items()}
    signal = _SIGTERM if reason and not failed else None
    launcher = LauncherFacts(signal, reason, is_unfinished=True)
    return Findings(
        JobEvidence(job, Tally().including(job.values()), launcher=launcher, has_other_nodes=is_partial),
        strays,
        unplaced,
    )


def _exits_by_rank(run: LastRun) -> tuple[dict[int, Exit], list[Exit]]:
    exits: dict[int, Exit] = {}
    unplaced, signalled = [], {(group, pid) for _, group, pid in run.said.signalled}
    summed_up = {(told.group, told.pid) for told in run.said.exits if told.rank is not None}
    first_told: dict[tuple[Group, int | None], int] = {}
    for told in sorted(run.said.exits, key=lambda told: told.place):
        key = told.group, told.pid
        place = first_told.setdefault(key, told.place) if told.pid else told.place
        if told.rank is None and key in summed_up:
            continue  # the summary says the same, with the global rank
        if (number := run.numbering.of_exit(told)) is None:
            unplaced += [] if told.is_stop else [told]
        else:
            exits.setdefault(number, told._replace(place=place, is_stop=told.is_stop or key in signalled))
    return exits, unplaced


def _scheduler_reason(run: LastRun) -> tuple[str, int | None]:
    """Gives the words and the place, if Slurm has ended the job. It also cancels a step in which a task has failed."""
    first_exit = min((told.place for told in run.said.exits if not told.is_stop), default=None)
    for place, reason in sorted(run.said.cancels):
        if reason or first_exit is None or place < first_exit:
            why = f"Slurm ended the job: {reason.lower()}" if reason else "the job was cancelled in Slurm"
            return f"{why} (at {run.name_place(place)})", place
    return "", None


def _rank(
    run: LastRun, number: int, streams: dict[str, list[PlacedLine]], told: Exit | None, cancelled_at: int | None
) -> tuple[int, Evidence]:
    """Gives a rank's examined evidence, and the place that tells most of its end."""
    is_cancelled = cancelled_at is not None and not (told and told.place < cancelled_at)
    code, host = (told.code, told.host) if told else (None, None)
    rank = Evidence(number, run.numbering.labels.get(number, str(number)), host, code, source="")
    is_memory_kill = told and (told.is_out_of_memory or run.said.memory_kills) and code in (-9, 137)
    rank = rank._replace(signal=signal_behind(code), killer="scheduler" if is_memory_kill else None)
    examined = _examined(run, rank._replace(stopped=bool(told and told.is_stop)), streams, None)
    if told and told.traceback and not examined.ending.error:
        streams = {**streams, "stderr": [*streams["stderr"], *((told.place, text) for text in told.traceback)]}
        examined = _examined(run, rank._replace(stopped=told.is_stop), streams, None)
    place = _telling_place(examined, streams) or (told.place if told else 0)
    if cancelled_at and is_cancelled and not (examined.has_failed and examined.ending.error and place < cancelled_at):
        examined = _examined(run, rank._replace(stopped=True), streams, cancelled_at)
        place = _telling_place(examined, streams) or place
    last_line = max((lines[-1][0] for lines in streams.values() if lines), default=0)
    quoted = _telling_place(examined, streams) or last_line or place
    return place or last_line, examined._replace(source=run.name_place(quoted) if quoted else "")


def _examined(run: LastRun, rank: Evidence, streams: dict[str, list[PlacedLine]], stopped_at: int | None) -> Evidence:
    outputs = {name: _tail(run, lines, stopped_at) for name, lines in streams.items()}
    receipts = {name: ReceiptData(len(tail.data), tail.data, 0.0, "eof") for name, tail in outputs.items()}
    rank = examine(rank.with_receipts(receipts)._replace(outputs=outputs))
    error = rank.ending.error
    is_fatal = error and (error.fatal == "surely" or (error.looks_fatal and rank.ending.lines_after <= _FEW_LINES))
    has_ended_badly = is_fatal or (rank.ending.peer_failure or rank.ending.fault == "own" if not error else False)
    is_victim = bool(error and rank.ending.peer_failure and rank.ending.lines_after <= _FEW_LINES)
    return rank._replace(is_presumed_failed=rank.has_unknown_exit and bool(has_ended_badly or is_victim))


def _tail(run: LastRun, lines: list[PlacedLine], stopped_at: int | None) -> StreamTail:
    def joined(part: list[PlacedLine]) -> bytes:
        return "".join(f"{text}\n" for _, text in part).encode(errors="replace")[-_MOST_KEPT:]

    is_after_stop = [bool(stopped_at) and run.follows(place, stopped_at or 0) for place, _ in lines]
    before = [line for line, is_after in zip(lines, is_after_stop, strict=True) if not is_after]
    # What came before a skipped passage is old, if the rank has printed again since.
    gap = max((gap for gap in run.gaps if before and gap <= before[-1][0]), default=0)
    data, recent = joined(before), joined([line for line in before if line[0] >= gap])
    return StreamTail(data, len(data) - len(recent), after_stop=joined(list(itertools.compress(lines, is_after_stop))))


def _telling_place(rank: Evidence, streams: dict[str, list[PlacedLine]]) -> int | None:
    ending = rank.ending
    words = (ending.peer_words or (ending.error.summary if ending.error else ending.clue)).partition("\n")[0][:80]
    lines = itertools.chain(reversed(streams.get("stderr", [])), reversed(streams.get("stdout", [])))
    return next((place for place, text in lines if words in text), None) if words else None


def _errors_in(run: LastRun, group: Group, lines: list[PlacedLine], cancelled_at: int | None) -> list[StrayError]:
    # A progress bar's frames are lines of their own for the diagnosis.
    lines = [(place, frame) for place, text in lines for frame in text.split("\r")[-2:]]
    lines = [line for line in lines if not (cancelled_at and run.follows(line[0], cancelled_at))]
    texts, strays = [text for _, text in lines], []
    for error in itertools.islice(errors_in("\n".join(texts), texts), _MOST_STRAY_ERRORS):
        own = lines[error.start : error.end]
        # An error's message can have several lines, but what follows news of an exit is another rank's.
        told_at = next((place for place, text in reversed(own) if error.summary.startswith(text or "\n")), own[-1][0])
        exit_at = min((told.place for told in run.said.exits if told.place > told_at), default=own[-1][0])
        own = [line for line in own if line[0] <= exit_at]
        as_rank = _examined(run, Evidence(0, "0"), {"stderr": own}, None)
        if as_rank.ending.error:
            is_launchers = any(_LAUNCHERS_OWN.search(line) for line in error.lines)
            place = _telling_place(as_rank, {"stderr": own}) or own[0][0]
            strays.append(StrayError(group, own, as_rank._replace(source=run.name_place(place)), is_launchers))
    return strays


def _owners_of(
    strays: list[StrayError], exits: dict[int, Exit], ranks: dict[int, Evidence]
) -> list[tuple[int, StrayError]]:
    """Pairs a rank with a stray error if nothing else explains its exit, and no other rank can have printed that."""
    by_kind: dict[tuple[Group, bool], list[StrayError]] = defaultdict(list)
    for stray in strays:
        if not stray.is_launchers and (error := stray.as_rank.ending.error) and error.looks_fatal:
            by_kind[stray.group, error.kind in ("dump", "terminate")].append(stray)
    pairs = []
    for (group, is_crash), errors in by_kind.items():
        fitting = [
            number
            for number, told in exits.items()
            if told.group in (group, ("", None)) and not (told.is_stop or ranks[number].ending.error)
            if ranks[number].signal != "SIGKILL" and bool(ranks[number].signal) == is_crash
        ]
        if len(fitting) == len(errors) == 1:
            pairs.append((fitting[0], errors[0]))
    return pairs
