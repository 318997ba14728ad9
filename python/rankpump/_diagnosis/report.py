"""Says in a screen or two what went wrong, however many ranks there are. The cause comes first."""

import re
from collections import defaultdict
from collections.abc import Mapping

from rankpump._diagnosis import code_or_host, stacks
from rankpump._diagnosis.comparison import place_of_wait
from rankpump._diagnosis.quoting import QUOTED_ROWS, cut, last_line_of_each, shortened, whole_last_lines
from rankpump._model.evidence import ORDER_UNKNOWN, Evidence, FinalError
from rankpump._model.outcome import JobEvidence, Silence, Verdict
from rankpump._model.sink import Sink
from rankpump._text.plain import mask_numbers, strip_controls
from rankpump._util.ranges import name_ranks

_MOST_OF_A_KIND = 3
_PARTIAL_LOG = "the log seems to have only some of the nodes"
_FEWER_ROWS, _CLUE_ROWS = 3, 6
_PDB_QUESTION_SIZE = 80
_FATES = _STOPPED, _KILLED, _RUNNING, _UNKNOWN, _LEFT_BEHIND, _SUCCEEDED = (
    "stopped by the launcher",
    "stopped by the launcher, and killed for not ending in time",
    "still running",
    "output ended, exit unknown",
    "exit code 0, but a process that it had left was killed by the launcher",
    "succeeded",
)
_STRAY_CR = (
    rb"(\r|\\r|\^M)[^\s:]{0,3}: (No such file|not found|command not found|bad interpreter|invalid opt)|option -\r"
)
_KILLERS = {
    None: "the launcher did not send that signal; the usual cause is the kernel's out-of-memory killer",
    "memory": "that was the kernel's out-of-memory killer: this cgroup's count of its kills rose during the run",
    "scheduler": "Slurm says that the job ran out of memory",
    "launcher": "the launcher sent that signal",
}
_KILLER_NOT_IN_LOG = "the log does not say who sent that signal; the usual cause is the kernel's out-of-memory killer"
_SHORT_READS = {
    "grace": "was still held open by another process after the grace",
    "closed": "was still open when the pump closed",
    "missing": "never appeared",
    "gap": "is a file that was truncated or replaced before all of it was known to be read",
    "error": "could not be read",
    None: "is still open",
}


def report(ranks: list[Evidence], verdict: Verdict, job: JobEvidence) -> str:
    with_own_lines = {rank.rank for rank in (*verdict.victims, *verdict.ended_from_outside)}
    failed = [rank for rank in ranks if rank.has_failed and rank.rank not in with_own_lines]
    # The rank that the report begins with.
    featured = verdict.culprit or min(failed, key=lambda rank: rank.exit_order, default=None)
    lines = _why_stopped(verdict, job) + _cause(featured, verdict, ranks, job.has_hung)
    lines += _sides(verdict) + _victims(verdict)
    if job.has_other_nodes and not verdict.is_certain and (verdict.victims or job.has_hung or _is_unclear(featured)):
        limit_of_view = (
            _PARTIAL_LOG if ranks[0].is_from_other_launcher else "this launcher sees only the ranks of its own node"
        )
        lines.append(f"{limit_of_view}: the cause may be on another")
    lines += code_or_host.remarks(ranks, verdict.culprit, job.earlier_causes)
    lines += _stacks(ranks, is_hang=job.has_hung or _have_timed_out(verdict.victims))
    lines += _others([rank for rank in ranks if rank is not featured and rank.rank not in with_own_lines], featured)
    lines += _crashes_in_stop(ranks) + _missing_output(ranks, job.lost)
    return "\n".join(lines) or "there are no ranks"


def describe_silence(silence: Silence) -> str:
    lines = f" a line that matches {strip_controls(silence.progress)}" if silence.progress else ""
    return f"no rank printed{lines} for {silence.seconds:g} s"


def _why_stopped(verdict: Verdict, job: JobEvidence) -> list[str]:
    if told := verdict.ended_from_outside:
        who, signals = name_ranks(rank.rank for rank in told), " or ".join(sorted({rank.signal for rank in told}))
        if told[0].remark:
            return [f"the launcher lost {who} on several hosts at once: {told[0].describe_exit()}{told[0].remark}"]
        return [f"the job was ended from outside: {who} died of {signals}, which the launcher had not sent"]
    if job.silence and job.has_hung:
        return [f"the job hung: {describe_silence(job.silence)}"]
    before_stop = [f"before the stop, {describe_silence(job.silence)}"] if job.silence else []
    return ["the job timed out"] * job.timed_out + before_stop


def _is_unclear(rank: Evidence | None) -> bool:
    return bool(rank and rank.ending.fault in ("unexplained", "probably a peer's"))


def _cause(featured: Evidence | None, verdict: Verdict, ranks: list[Evidence], has_hung: bool) -> list[str]:
    if featured and verdict.basis not in (None, "failed", "printed its error"):
        lines = [
            _likely_cause(featured, verdict),
            *_last_words(featured, _FEWER_ROWS) * (not featured.ending.peer_failure),
        ]
        others = name_ranks(rank.rank for rank in verdict.also_suspect)
        return lines + [f"the same goes for {others}"] * bool(verdict.also_suspect)
    if featured:
        doubt = "the cause of the failure is not known: the ranks that failed may only have been waiting for another"
        is_first = all(rank.exit_order >= featured.exit_order for rank in ranks if rank.has_failed)
        return [doubt] * (not verdict.culprit and _is_unclear(featured)) + _failure(featured, verdict, is_first)
    if verdict.ended_from_outside or verdict.sides:
        return []
    if verdict.victims:
        return ["the cause of the failure is not known: the ranks that failed say only that they lost a peer"]
    return ["the cause is not known: no single rank stands out", *last_line_of_each(ranks)] * has_hung


def _failure(rank: Evidence, verdict: Verdict, is_first: bool) -> list[str]:
    ending, how = rank.ending, rank.describe_exit() + rank.remark
    if verdict.basis == "printed its error":
        how = "it printed this error, " + ("and was stopped before it had exited" if rank.stopped else "and ended")
    if verdict.is_certain and (ending.error or verdict.victims):
        verb = "caused the failure"
    elif verdict.culprit and (ending.error or not is_first or ending.fault not in ("own", "plain exit")):
        verb = "is the likely cause"
    else:  # the order of the exits is all that is known
        verb = "failed first" if is_first and rank.exit_order != ORDER_UNKNOWN else "failed"
    lines = [f"{rank.describe()} {verb}: {how}"]
    if rank.signal == "SIGKILL" and not rank.stopped:
        is_killer_unknown = rank.is_from_other_launcher and not rank.killer
        lines.append(f"  {_KILLER_NOT_IN_LOG if is_killer_unknown else _KILLERS[rank.killer]}")
    if _has_left_a_debugger(rank):
        lines.append(
            "  it quit in a debugger; if that was for lack of input, --stdin prompt lets you type at a breakpoint"
        )
    words = _error(rank) if ending.error else _last_words(rank, QUOTED_ROWS)
    if ending.old_error:
        lines.append(f"  earlier it printed an error, which may not be why: {cut(ending.old_error, 3)}")
    if ending.clue and not any(ending.clue in line for line in words):
        lines.append(f"  before that it printed: {cut(ending.clue, _CLUE_ROWS)}")
    return lines + words


def _error(rank: Evidence) -> list[str]:
    ending = rank.ending
    assert ending.error
    lines = ["  it seems to have caught this error, which is the last that it printed:"] * (
        not ending.error.looks_fatal
    )
    lines += (f"  {line}".rstrip() for line in shortened(ending.error.text))
    if count := ending.lines_after:
        # If the error was caught after all, these have the real reason.
        lines.append(f"  then came {count:,} more line{'s' * (count > 1)}, ending with:")
        lines += (f"    {cut(line, _FEWER_ROWS)}" for line in ending.last_lines)
    log = rank.logs.get("stderr") or rank.logs.get("stdout")
    return [*lines, f"  (all its output is in {log})"] if log else lines + [f"  (at {rank.source})"] * bool(rank.source)


def _has_left_a_debugger(rank: Evidence) -> bool:
    """Says whether it quit in pdb. From Python 3.14 on, pdb asks a question and raises no `BdbQuit`."""
    if error := rank.ending.error:
        return bool(re.match(r"(bdb\.)?BdbQuit\b", error.summary))
    return b"Quitting pdb will kill the process" in rank.tail_before_stop("stdout")[-_PDB_QUESTION_SIZE:]


def _last_words(rank: Evidence, rows: int) -> list[str]:
    errors = whole_last_lines(rank.tail_before_stop("stderr"), rows)
    output = whole_last_lines(rank.tail_before_stop("stdout"), 1 if errors else rows)
    lines = []
    for name, quoted in (("stdout", [cut(line, 3) for line in output] if errors else output), ("stderr", errors)):
        if quoted:
            log = f" (all of it is in {rank.logs[name]})" if name in rank.logs else ""
            where = _at_source(rank) if rank.is_from_other_launcher else f" on {name}{log}"
            lines += [f"  its last lines{where}:", *(f"    {line}" for line in quoted)]
    if rank.returncode in (2, 126, 127) and rank.stderr and re.search(_STRAY_CR, rank.stderr.tail):
        lines.append("  a word there ends in CR, so the script seems to have CRLF line endings: save it with Unix ones")
    if not errors and not output and rank.is_from_other_launcher:
        lines.append(
            "  no line in the log is marked with this rank" + f" (its exit is at {rank.source})" * bool(rank.source)
        )
    elif not errors and not output:
        has_printed = not rank.stopped and any(one.bytes_read > len(one.tail) for one in rank.receipts().values())
        what = "its last lines are not at hand" if has_printed else "it printed nothing"
        lines.append(f"  {what}" + "".join(f" (log: {log})" for log in list(rank.logs.values())[-1:]))
    return lines


def _likely_cause(rank: Evidence, verdict: Verdict) -> str:
    has_timeouts = _have_timed_out(verdict.victims)
    if verdict.basis == "is behind":
        what = "by its count of collectives, it never began the one that the others waited in"
    elif verdict.basis == "went on":
        what = f"it alone went on when the others had finished{_at(place_of_wait(rank))}"
    elif verdict.basis == "waited elsewhere":
        what = "it alone waited in another collective than the rest"
    elif rank.has_unknown_exit:
        what = "it alone shows no error"
    elif not rank.stopped:
        what = "it ended without failing, while other ranks still needed it"
    elif rank.stack.frames:
        what = f"it was {'stuck ' * (not verdict.victims or has_timeouts)}at {stacks.name_place(rank.stack)}"
    else:
        what = "it never failed, and ran until it was stopped"
    named = "its peers' errors name it; " * (verdict.basis == "is named")
    return f"{rank.describe()} is the likely cause{' of a hang' * has_timeouts}: {named}{what}"


def _at_source(rank: Evidence) -> str:
    return f" (at {rank.source})" if rank.source else ""


def _at(place: str) -> str:
    return f", at {place}" if place else ""


def _have_timed_out(victims: list[Evidence]) -> bool:
    return any(rank.ending.peer_failure == "did not answer" for rank in victims)


def _sides(verdict: Verdict) -> list[str]:
    if not verdict.sides:
        return []
    is_said = any(rank.ending.peer_failure == "disagreed" for rank in verdict.victims)
    lines = [f"the ranks {'' if is_said else 'seem to '}disagree on a collective:"]
    for side in verdict.sides[:_MOST_OF_A_KIND]:
        rank, place = side[0], place_of_wait(side[0])
        call = f", in {rank.ending.waiting.call}" if rank.ending.waiting.call else ""
        code = next(filter(None, (one.ending.waiting.code or one.stack.source for one in side)), "")
        lines += [f"  {name_ranks(one.rank for one in side)}{_at(place)}{call}", *[f"    {cut(code, 1)}"] * bool(code)]
    if rest := [rank.rank for side in verdict.sides[_MOST_OF_A_KIND:] for rank in side]:
        lines.append(f"  {name_ranks(rest)}, in other collectives")
    return lines


def _victims(verdict: Verdict) -> list[str]:
    if not (victims := verdict.victims):
        return []
    is_culprit_apart = verdict.culprit and not verdict.culprit.ending.peer_failure
    whom, their = "it" if is_culprit_apart else "a peer", "their" if victims[1:] else "its"
    deeds = {
        "disagreed": f"found that {whom} had made another call, or given another size",
        "did not answer": f"timed out waiting for {whom}",
        "went away": f"{'then ' * verdict.is_certain}lost {their} connection to {whom}",
    }
    kinds = [kind for kind in deeds if any(rank.ending.peer_failure == kind for rank in victims)]
    if kinds[1:]:
        deeds["went away"] = f"lost {their} connection after that"
    lines = [f"{name_ranks(rank.rank for rank in victims)} {', or '.join(deeds[kind] for kind in kinds)}"]
    if not verdict.is_certain:  # then the reader should be able to check that these are victims
        first = min(victims, key=lambda rank: (rank.ending.peer_failure != kinds[0], rank.stopped, rank.exit_order))
        said, *more = first.ending.peer_words.split("\n")
        killed = [rank.rank for rank in victims if rank.signal == "SIGKILL" and not rank.stopped]
        lines += [f"  {name_ranks(killed)} then died of SIGKILL"] * bool(killed)
        lines.append(f"  {first.describe()} said{_at_source(first)}: {cut(said, _CLUE_ROWS)}")
        lines += (f"  and: {cut(line, _CLUE_ROWS)}" for line in more)
        lines += (f"  its last line: {cut(line, _FEWER_ROWS)}" for line in first.ending.last_lines[-1:])
    return lines


def _crashes_in_stop(ranks: list[Evidence]) -> list[str]:
    if not (crashed := [rank for rank in ranks if rank.ending.crash_in_stop]):
        return []
    who = name_ranks(rank.rank for rank in crashed)
    return [
        f"{who} crashed during the stop, so a checkpoint from then may be broken",
        f"  {crashed[0].describe()}: {cut(crashed[0].ending.crash_in_stop, _FEWER_ROWS)}",
    ]


def _stacks(ranks: list[Evidence], is_hang: bool) -> list[str]:
    """Shows the stacks that were taken. That a rank is no Python program is said only in a hang."""
    taken = {rank.rank: rank.stack for rank in ranks if rank.stack.was_asked_for}
    shown = {number: stack for number, stack in taken.items() if is_hang or stack.why_none != stacks.NO_PYTHON}
    return stacks.show_grouped(shown, _MOST_OF_A_KIND)


def _others(ranks: list[Evidence], featured: Evidence | None) -> list[str]:
    troubled: dict[object, list[Evidence]] = defaultdict(list)
    rest: dict[str, list[int]] = defaultdict(list)
    for rank in ranks:
        if rank.has_failed or rank.ending.error:
            troubled[_kind_of_trouble(rank)].append(rank)
        else:
            rest[_fate(rank)].append(rank.rank)
    kinds = sorted(troubled.values(), key=lambda alike: (not alike[0].ending.error, -len(alike)))
    lines = [line for alike in kinds[:_MOST_OF_A_KIND] for line in _trouble(alike, featured)]
    if rare := [rank for alike in kinds[_MOST_OF_A_KIND:] for rank in alike]:
        verb = "failed" if all(rank.has_failed for rank in rare) else "failed or printed errors"
        lines.append(f"{name_ranks(rank.rank for rank in rare)} also {verb}, in other ways")
    return lines + [f"{name_ranks(numbers)}: {fate}" for fate in _FATES if (numbers := rest.get(fate))]


def _kind_of_trouble(rank: Evidence) -> object:
    """Gives a key that is equal for ranks that ended alike, with errors that differ only in numbers."""
    error = rank.ending.error
    return rank.returncode if rank.has_failed else _fate(rank), error and (mask_numbers(error.summary), _place(error))


def _place(error: FinalError) -> str:
    if error.kind == "panic":
        return error.text.partition("\n")[0].partition(" panicked at ")[2].removesuffix(":")
    stack = stacks.from_error(error.kind, error.text.split("\n"))
    return stacks.name_place(stack) if stack else ""


def _trouble(alike: list[Evidence], featured: Evidence | None) -> list[str]:
    rank, error, who = alike[0], alike[0].ending.error, name_ranks(rank.rank for rank in alike)
    if rank.has_failed:
        line = f"{who} {'also failed' if featured else 'failed'}: {rank.describe_exit()}"
    else:
        line = f"{who}: {_fate(rank)}, after an error"
    clue = [f"  {cut(rank.ending.clue, _FEWER_ROWS)}"] * bool(rank.ending.clue)
    if not error:
        return [line, *clue]
    leading = featured.ending.error if featured else None
    if leading and (mask_numbers(leading.summary), _place(leading)) == (mask_numbers(error.summary), _place(error)):
        return [f"{line}, with the same error" if rank.has_failed else f"{who}: {_fate(rank)}, after the same error"]
    return [
        line,
        *clue,
        f"  {cut(strip_controls(error.summary), 3)}",
        *(f"  at {place}" for place in [_place(error)] if place),
    ]


def _fate(rank: Evidence) -> str:
    """Says what became of a rank that has not failed by itself."""
    if rank.is_running:
        return _RUNNING
    if rank.stopped and not (
        rank.is_from_other_launcher and rank.returncode is None
    ):  # it may have ended before the stop
        return _KILLED if rank.killed else _STOPPED
    if rank.returncode is None:
        return _UNKNOWN
    return _LEFT_BEHIND if rank.killed else _SUCCEEDED


def _missing_output(ranks: list[Evidence], lost: Mapping[Sink, int]) -> list[str]:
    short: dict[str | None, list[int]] = defaultdict(list)
    for rank in ranks:
        for receipt in rank.receipts().values():
            if receipt.reason != "eof" and (receipt.reason or not rank.is_running):
                short[receipt.reason].append(rank.rank)
    causes = [
        f"a stream of {name_ranks(numbers)} {_SHORT_READS.get(reason, 'ended early')}"
        for reason, numbers in short.items()
    ]
    causes += (f"{sink!r} lost {count:,} bytes" for sink, count in lost.items())
    if len(causes) > _MOST_OF_A_KIND + 1:
        causes[_MOST_OF_A_KIND:] = [f"and {len(causes) - _MOST_OF_A_KIND} more causes"]
    return [f"output is incomplete: {cause}" for cause in causes]
