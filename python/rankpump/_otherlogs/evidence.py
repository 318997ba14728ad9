"""Makes `Evidence` of what some logs say. What they do not say stays unknown."""

import bisect
import itertools
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from rankpump._diagnosis.diagnosis import examine
from rankpump._diagnosis.errors import errors_in
from rankpump._diagnosis.verdict import was_uncaught
from rankpump._model.evidence import ORDER_UNKNOWN, REQUESTS_TO_END, Evidence, ReceiptData, StreamTail, signal_behind
from rankpump._model.outcome import JobEvidence, LauncherFacts, Tally
from rankpump._otherlogs.mixed_runs import doubt_about_the_files, doubt_about_the_run, output_after_failure
from rankpump._otherlogs.reading import LastRun, PlacedLine, file_of
from rankpump._otherlogs.runs import is_ordinary
from rankpump._otherlogs.summaries import Cancel, Exit, Group

_Streams = dict[str, list[PlacedLine]]

_MOST_KEPT = 256 << 10  # of a stream, as for a live rank
# A rank whose exit is not known may have outlived its error, if more lines followed that.
_MOST_AFTER_ERROR, _MOST_AFTER_ERROR_IF_NO_EXIT = 30, 2
_MOST_STRAY_ERRORS = 100
_EXCEPTIONS_LINE = re.compile(r"^(?: {1,40}\| )?(?!Traceback \()\w", re.MULTILINE)
_LAUNCHERS_OWN = re.compile(
    r"torch.distributed.(?:run|launch|launcher.api)\.py|accelerate.commands.launch\.py|\.ChildFailedError"
)


class StrayError(NamedTuple):
    """An error whose lines do not say which rank has printed them."""

    group: Group
    lines: list[PlacedLine]
    evidence: Evidence  # as if these lines were all of one rank's output
    is_from_launcher: bool


class EvidenceFromLogs:
    def __init__(self, run: LastRun) -> None:
        self._run, self._exits = run, dict[int, Exit]()
        self.nameless_exits: list[Exit] = []  # failures of a whole node, or of a rank that the launcher does not name
        self.doubts: dict[int, str] = {}  # by rank, why a verdict against it would not be certain
        self._read_exits()
        self._cancels: dict[int, int] = {}  # by file, the place at which Slurm has ended the job
        cancel = self._read_cancels()
        self._exit_places = sorted(exit_.place for exit_ in run.summaries.exits)
        strays = (stray for group, lines in run.unclaimed.items() for stray in self._strays_in(group, lines))
        self.strays = sorted(strays, key=lambda stray: stray.lines[0][0])

        numbers, is_partial = self._rank_numbers()
        self._places: dict[int, int] = {}  # of each rank's error, or else its exit
        ranks = {number: self._rank(number, []) for number in sorted(numbers)}
        for number, stray in self._owners_of_strays(ranks):
            ranks[number] = self._rank(number, stray.lines)
            self.strays.remove(stray)
            self.doubts[number] = "the error has no rank's prefix; this is the only rank whose exit code matches it"
        if not (run.summaries.exits or any(map(_is_clear_sign, ranks.values()))):
            ranks = {number: rank._replace(is_presumed_failed=False) for number, rank in ranks.items()}
        failed = sorted((self._places[number], number) for number, rank in ranks.items() if rank.has_failed)
        is_order_known = len({file_of(place) for place, _ in failed}) == 1
        for order, (_, number) in enumerate(failed, 1):
            ranks[number] = ranks[number]._replace(exit_order=order if is_order_known else ORDER_UNKNOWN)
        self.later_output = output_after_failure(run)
        if doubt := doubt_about_the_files(run):
            self.doubts = dict.fromkeys(ranks, doubt)
        elif doubt := doubt_about_the_run(run, ranks, self._exits, self.later_output):
            self.doubts = dict.fromkeys(ranks, doubt) | self.doubts
        ranks |= {number: ranks[number]._replace(is_in_doubt=True) for number in self.doubts}
        reason = f"{cancel.words} (at {run.name_place(cancel.place)})" if cancel else ""
        launcher = LauncherFacts(cancel.signal if cancel and not failed else None, reason, is_unfinished=True)
        self.job = JobEvidence(ranks, Tally().including(ranks.values()), launcher=launcher, has_other_nodes=is_partial)

    def errors_after_cancel(self) -> list[Evidence]:
        """Gives the errors that were printed after the cancel by ranks that Slurm did not stop."""
        failed = (number for number, exit_ in self._exits.items() if not exit_.is_stop and self._cancels)
        lines = (itertools.chain(*self._run.of_ranks.get(number, {}).values()) for number in failed)
        errors = (self._as_one_rank([line for line in own if self._is_after_cancel(line[0])]) for own in lines)
        return [error for error in errors if error.is_presumed_failed and not error.ending.peer_failure]

    def crashes_after_cancel(self) -> list[Exit]:
        """Gives the exits after the cancel that no stop explains."""
        late = (
            exit_ for exit_ in self._run.summaries.exits if self._is_after_cancel(exit_.place) and not exit_.is_stop
        )
        return [exit_ for exit_ in late if signal_behind(exit_.code) not in ("", *REQUESTS_TO_END)]

    def _read_exits(self) -> None:
        summaries = self._run.summaries
        signalled = {(group, pid) for _, group, pid in summaries.signalled}
        in_summary = summaries.processes_in_summary()
        local_failures = Counter(exit_.group for exit_ in summaries.exits if exit_.has_only_local_rank)
        # With several nodes' torchruns in one log, a local rank does not identify a rank.
        of_several_nodes = {group for group, _ in in_summary}
        of_several_nodes |= {group for group, count in local_failures.items() if count > 1}
        first_places: dict[tuple[Group, int | None], int] = {}
        for exit_ in sorted(summaries.exits, key=lambda exit_: exit_.place):
            key = exit_.group, exit_.pid
            place = first_places.setdefault(key, exit_.place) if exit_.pid else exit_.place
            if exit_.rank is None and key in in_summary:
                continue  # the summary says the same, with the global rank
            is_ambiguous = exit_.has_only_local_rank and exit_.group in of_several_nodes
            if is_ambiguous or (number := self._run.rank_finder.of_exit(exit_)) is None:
                if not exit_.is_stop:
                    self.nameless_exits.append(exit_)
            else:
                self._exits.setdefault(number, exit_._replace(place=place, is_stop=exit_.is_stop or key in signalled))

    def _read_cancels(self) -> Cancel | None:
        """Gives the one that says most. One without a reason is ignored if a task's failure may have caused it."""
        run = self._run
        failures = run.summaries.failure_places()
        outermost_failures = (min(failures), max(failures)) if failures else ()  # the others lie between these
        cancels = [
            cancel
            for cancel in sorted(run.summaries.cancels)
            if cancel.has_reason or all(run.follows(failure, cancel.place) for failure in outermost_failures)
        ]
        for cancel in cancels:
            self._cancels.setdefault(file_of(cancel.place), cancel.place)
        return max(cancels, key=lambda cancel: 2 if cancel.has_reason else cancel.scope == "JOB", default=None)

    def _is_after_cancel(self, place: int) -> bool:
        return place > self._cancels.get(file_of(place), place)

    def _rank_numbers(self) -> tuple[set[int], bool]:
        """Gives all the ranks' numbers, and says whether the logs seem to lack some nodes."""
        numbers, made_up = {*self._run.of_ranks, *self._exits}, self._run.rank_finder.labels.keys()
        real = numbers - made_up
        # Rank 3 implies ranks 0 to 2, even if they have printed nothing. If most are missing, they are in other logs.
        missing = max(real, default=-1) + 1 - len(real)
        is_partial = missing > len(real) + 1 or bool(missing and made_up)
        return numbers if is_partial else numbers | set(range(len(real) + missing)), is_partial

    def _rank(self, number: int, stray_lines: list[PlacedLine]) -> Evidence:
        run, exit_ = self._run, self._exits.get(number)
        streams = dict(run.of_ranks.get(number, {}))
        lines = streams.get("stderr", []) + stray_lines
        # With --tee, torchrun buffers the ranks' stdout, so the end of that comes after its summary.
        is_late = [bool(exit_ and exit_.summary_key and run.follows(at, exit_.place)) for at, _ in lines]
        streams["stderr"] = [line for line, late in zip(lines, is_late, strict=True) if not late]
        streams["stdout"] = [*streams.get("stdout", []), *itertools.compress(lines, is_late)]
        code, host = (exit_.code, exit_.host) if exit_ else (None, None)
        is_memory_kill = exit_ and (exit_.is_out_of_memory or run.summaries.memory_kills) and code in (-9, 137)
        bare = Evidence(number, run.rank_finder.labels.get(number, str(number)), host, code, source="")
        bare = bare._replace(signal=signal_behind(code), killer="scheduler" if is_memory_kill else None)
        bare = bare._replace(stopped=bool(exit_ and exit_.is_stop))
        rank = self._with_output(bare, streams)
        if exit_ and exit_.traceback and not rank.ending.error:
            streams["stderr"] += ((exit_.place, text) for text in exit_.traceback)
            rank = self._with_output(bare, streams)
        place = _place_of_error(rank, streams)
        has_failed_before = rank.has_failed and rank.ending.error and place and not self._is_after_cancel(place)
        is_cancelled = not exit_ or self._is_after_cancel(exit_.place) or rank.signal == "SIGTERM"
        if self._cancels and is_cancelled and not has_failed_before:
            rank = self._with_output(bare._replace(stopped=True), streams, until_cancel=True)
            place = _place_of_error(rank, streams)
        last_line = max((lines[-1][0] for lines in streams.values() if lines), default=0)
        # A rank can take long to exit, so its error says better when it failed, unless it went on after that error.
        went_on = rank.ending.lines_after > _MOST_AFTER_ERROR and not was_uncaught(rank)
        self._places[number] = exit_.place if exit_ and (went_on or not place) else place or last_line
        if (rank.has_failed or rank.ending.error) and (doubt := self._doubt(number, exit_, streams)):
            self.doubts[number] = doubt
        quoted = place or last_line or self._places[number]
        return rank._replace(source=run.name_place(quoted) if quoted else "")

    def _doubt(self, number: int, exit_: Exit | None, streams: _Streams) -> str:
        run, place = self._run, self._places[number]
        if run.may_be_stale(place):
            return "that error may be from an earlier run"
        late = (text for at, text in itertools.chain(*streams.values()) if exit_ and run.follows(at, exit_.place))
        if exit_ and not exit_.summary_key and any(map(is_ordinary, late)):
            return "its output goes on after the report of its exit, so the job may have been run again"
        if exit_ and exit_.has_only_local_rank and not exit_.is_stop:
            return "torchrun's summary is missing, so the log was cut, or torchrun restarted the job"
        if file_of(place) in self._cancels and (not exit_ or self._is_after_cancel(exit_.place)):
            return "the log reports no exit of that rank before the job was cancelled"
        if not exit_ and not any(run.follows(report, place) for report in run.summaries.last_reports):
            return "no launcher names a failed rank after that error, so the log may have been cut"
        return ""

    def _with_output(self, rank: Evidence, streams: _Streams, until_cancel: bool = False) -> Evidence:
        outputs = {name: self._tail(lines, until_cancel) for name, lines in streams.items()}
        receipts = {name: ReceiptData(len(tail.data), tail.data, 0.0, "eof") for name, tail in outputs.items()}
        rank = examine(rank.with_receipts(receipts)._replace(outputs=outputs))
        if (error := rank.ending.error) and error.kind == "traceback" and not _EXCEPTIONS_LINE.search(error.text):
            return rank._replace(ending=rank.ending._replace(fault="probably a peer's"))  # it is cut off
        return rank._replace(is_presumed_failed=rank.has_unknown_exit and _ends_like_a_failure(rank))

    def _tail(self, lines: list[PlacedLine], until_cancel: bool) -> StreamTail:
        def joined(part: list[PlacedLine]) -> bytes:
            return "".join(f"{text}\n" for _, text in part).encode(errors="replace")[-_MOST_KEPT:]

        before = [line for line in lines if not (until_cancel and self._is_after_cancel(line[0]))]
        after = [line for line in lines if self._is_after_cancel(line[0])] if until_cancel else []
        # What came before a skipped passage is old, if the rank has printed again since.
        gap = max((gap for gap in self._run.gaps if before and gap <= before[-1][0]), default=0)
        data, recent = joined(before), joined([line for line in before if line[0] >= gap])
        return StreamTail(data, len(data) - len(recent), after_stop=joined(after))

    def _as_one_rank(self, lines: list[PlacedLine]) -> Evidence:
        """Examines some lines as if they were all of one rank's output."""
        evidence = self._with_output(Evidence(0, "0"), streams := {"stderr": lines})
        place = _place_of_error(evidence, streams) or (lines[0][0] if lines else 0)
        return evidence._replace(source=self._run.name_place(place))

    def _strays_in(self, group: Group, lines: list[PlacedLine]) -> list[StrayError]:
        # A progress bar's frames are lines of their own for the diagnosis.
        lines = [(at, frame) for at, text in lines if not self._is_after_cancel(at) for frame in text.split("\r")[-2:]]
        texts, strays = [text for _, text in lines], []
        most_after = _MOST_AFTER_ERROR if self._exit_places else _MOST_AFTER_ERROR_IF_NO_EXIT
        later_start, other_lines_after = len(lines), 0
        for error in itertools.islice(errors_in("\n".join(texts), texts), _MOST_STRAY_ERRORS):
            other_lines_after += sum(map(bool, texts[error.end : later_start]))
            own, later_start = lines[error.start : error.end], error.start
            if not own:
                continue
            # An error's message can have several lines, but a launcher's report of an exit ends it.
            summary_at = next((at for at, text in reversed(own) if text and error.summary.startswith(text)), own[-1][0])
            next_exit = bisect.bisect_right(self._exit_places, summary_at)
            exit_at = self._exit_places[next_exit] if next_exit < len(self._exit_places) else None
            evidence = self._as_one_rank(own := [line for line in own if line[0] <= (exit_at or own[-1][0])])
            is_near_an_exit = exit_at is not None and exit_at - own[-1][0] <= _MOST_AFTER_ERROR
            if other_lines_after > most_after and not is_near_an_exit:
                evidence = evidence._replace(is_presumed_failed=False)
            if evidence.ending.error:
                strays.append(StrayError(group, own, evidence, any(map(_LAUNCHERS_OWN.search, error.lines))))
        return strays

    def _owners_of_strays(self, ranks: dict[int, Evidence]) -> list[tuple[int, StrayError]]:
        """Pairs a rank with a stray error if nothing else explains its exit, and no other rank's exit fits that."""
        by_kind: dict[tuple[Group, bool], list[StrayError]] = defaultdict(list)
        for stray in self.strays:
            if (
                stray.evidence.is_presumed_failed
                and not stray.is_from_launcher
                and (error := stray.evidence.ending.error)
            ):
                by_kind[stray.group, error.kind in ("dump", "terminate")].append(stray)
        pairs = []
        for (group, is_crash), errors in by_kind.items():
            candidates = [
                number
                for number, exit_ in self._exits.items()
                if exit_.group in (group, ("", None)) and not (exit_.is_stop or ranks[number].ending.error)
                if ranks[number].signal != "SIGKILL" and bool(ranks[number].signal) == is_crash
            ]
            if len(candidates) == len(errors) == 1:
                pairs.append((candidates[0], errors[0]))
        return list(dict(pairs).items())


def _ends_like_a_failure(rank: Evidence) -> bool:
    ending = rank.ending
    if not (error := ending.error):
        return bool(ending.peer_failure) or ending.fault == "own"
    is_near_the_end = ending.lines_after <= _MOST_AFTER_ERROR
    return error.fatal == "surely" or (is_near_the_end and (error.looks_fatal or bool(ending.peer_failure)))


def _is_clear_sign(rank: Evidence) -> bool:
    """Says whether its last words show that the job has failed, in a log that reports no exit."""
    error = rank.ending.error
    is_final = error and (error.fatal == "surely" or rank.ending.lines_after <= _MOST_AFTER_ERROR_IF_NO_EXIT)
    text = rank.last_output.get("stderr", b"").decode(errors="replace") if rank.is_presumed_failed else ""
    has_crashed = any(printed.kind != "traceback" for printed in errors_in(text, text.split("\n")))
    return rank.is_presumed_failed and bool(is_final or has_crashed or rank.ending.peer_failure)


def _place_of_error(rank: Evidence, streams: _Streams) -> int | None:
    ending = rank.ending
    words = (ending.peer_words or (ending.error.summary if ending.error else ending.clue)).partition("\n")[0][:80]
    lines = itertools.chain(reversed(streams.get("stderr", [])), reversed(streams.get("stdout", [])))
    return next((place for place, text in lines if words in text), None) if words else None
