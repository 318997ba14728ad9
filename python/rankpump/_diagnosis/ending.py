"""How one rank ended: which of the errors that it printed is the reason, and which other lines bear on that."""

import itertools
import re
from typing import NamedTuple

from rankpump._diagnosis.collectives import read_waiting
from rankpump._diagnosis.errors import PrintedError, errors_in, with_lost_heading
from rankpump._diagnosis.fault import find_fault, peer_failure_in
from rankpump._diagnosis.origin import code_lines
from rankpump._diagnosis.stacks import is_exiting
from rankpump._diagnosis.words import may_tell_of_trouble, signs_in
from rankpump._model.evidence import REQUESTS_TO_END, Ending, Evidence, StreamTail, describe_exit
from rankpump._text.plain import as_text, strip_controls

_MOST_ERRORS = 20  # how far back in a stream it looks
_FEW_LINES = 30  # more after a caught error show that the rank went on; exit handlers, such as wandb's, print fewer
_LAST_LINES = 3
# So many lines before a rank's error or end are searched for what led to it. Lines of backtraces do not count.
_LEADING_LINES, _MOST_BACKTRACE_LINES = 30, 1000
_CLUE_LINES = 10
# A stream was written until the rank's end if no other was written this much later, and the exit came this soon.
_OTHER_STREAM_MARGIN, _LONGEST_EXIT = 1.0, 30.0
_RUST_PANIC = 101

_BACKTRACE = re.compile(
    r'\s*(?:frame )?#\d+\b|\s+at |    |\t|.{0,200}  File "|.{0,80}[Bb]ack[Tt]race|.{0,80}[Ss]tack ?trace|Traceback \('
    r"|Exception raised from |\*\*\* SIG|PC: @|\S+ +[0-9A-F]{16} |Image +PC |\[\S+\] \[ ?\d+\] |[-=]{20}"
    r"|For debugging consider |Compile with `|Search for `"
)
_POINTS_ELSEWHERE = re.compile(
    r"[Ss]ee .{0,40}(?:above|root cause)|CalledProcessError|ChildFailedError|ProcessExitedException: process"
    r"|(?:[Ww]orker|[Cc]hild|[Ee]ngine|[Ss]ubprocess) ?(?:process |core )?(?:\d+ )?(?:died|exited|failed|Dead)"
)
# A program may answer a request to end with one of these. That is no crash.
_ANSWER_TO_STOP = re.compile(r"KeyboardInterrupt|SystemExit|CancelledError|SignalException|SIGTERM|signal:? \(?15\b")


class _Stream(NamedTuple):
    lines: list[str]
    first_fresh: int  # the lines before this one came minutes before the rank's end
    quiet: float
    errors: list[PrintedError]  # the last first
    reason: PrintedError | None  # the one of those that the rank ended with

    def leading_lines(self, end: int | None = None, with_old: bool = False) -> list[str]:
        """Gives the last lines before `end` that have words, and not frames."""
        earlier = reversed(self.lines[0 if with_old else self.first_fresh : end][-_MOST_BACKTRACE_LINES:])
        words = (line for line in earlier if line and not _BACKTRACE.match(line))
        return list(itertools.islice(words, _LEADING_LINES))[::-1]


def read_ending(rank: Evidence) -> Ending:
    """Looks in stderr, and then in stdout, since a wrapper may have sent stderr there."""
    outputs = [rank.outputs[name] for name in ("stderr", "stdout") if name in rank.outputs]
    latest = min(min((output.quiet for output in outputs), default=0) + _OTHER_STREAM_MARGIN, _LONGEST_EXIT)
    streams = [_read_stream(output, rank, output.quiet <= latest or rank.stopped) for output in outputs]
    if not (main := next((stream for stream in streams if stream.reason), None)) or not (error := main.reason):
        return _without_error(rank, streams)._replace(crash_in_stop=_crash_in_stop(rank))

    # A watchdog may abort a rank ten minutes after it has printed the timeout.
    before = [main.leading_lines(error.start, with_old=not error.raised)]
    # What the other stream got well after the error is no cause of it.
    others = (one for one in streams if one is not main and one.quiet >= main.quiet - _OTHER_STREAM_MARGIN)
    before += (stream.leading_lines() for stream in others)
    if not error.looks_fatal:
        before.append(main.leading_lines()[-_LAST_LINES:] if main.lines[error.end :] else [])
    child = _error_pointed_to(error, streams)
    finding = find_fault(rank, child or error, before)
    # A rank that was stopped had not failed, so an error that it caught is not held against it.
    if rank.stopped and not (finding.peer_failure or (error.looks_fatal and error.raised and error.raised[0].message)):
        return Ending(crash_in_stop=_crash_in_stop(rank))

    after = list(filter(None, map(strip_controls, main.lines[error.end :])))
    frames = code_lines(error.raised[0].frames) if error.kind == "traceback" else code_lines(error.lines)[::-1]
    return Ending(
        error=error.as_final(),
        lines_after=len(after),
        last_lines=tuple(after[-_LAST_LINES:]),
        clue=strip_controls(child.summary) if child else "" if finding.peer_failure else _clue(error, before),
        waiting=read_waiting(frames, [*itertools.chain(*before), error.summary]),
        **finding._asdict(),
    )


def _read_stream(output: StreamTail, rank: Evidence, is_recent: bool) -> _Stream:
    # A stop can come in the middle of a traceback, and half of one does not say whether a peer was lost.
    text = (as_text(output.data).rpartition("\n")[0] if rank.stopped else as_text(output.data)).rstrip()
    lines = (text := with_lost_heading(text)).split("\n")
    first_fresh = 0 if is_exiting(rank.stack) else as_text(output.data[: output.old_bytes]).count("\n")
    errors = list(itertools.islice(errors_in(text, lines), _MOST_ERRORS))
    # Nothing that a process prints is why it got SIGKILL.
    may_be_reason = [
        error for error in errors if error.end > first_fresh and (rank.signal != "SIGKILL" or rank.stopped)
    ]
    return _Stream(lines, first_fresh, output.quiet, errors, _choose(may_be_reason, len(lines), rank, is_recent))


def _without_error(rank: Evidence, streams: list[_Stream]) -> Ending:
    before = [stream.leading_lines() for stream in streams]
    # A rank that ran on until the stop has survived any loss that it told of before its last lines.
    finding = find_fault(rank, None, [lines[-_LAST_LINES:] for lines in before] if rank.stopped else before)
    waiting = read_waiting([], list(itertools.chain(*before)))
    if rank.stopped:
        return Ending(waiting=waiting, **finding._asdict())
    errors = [error for stream in streams for error in stream.errors if rank.returncode == 1]
    old_error = strip_controls(errors[0].summary) if errors and not finding.peer_failure else ""
    clue = "" if old_error or finding.peer_failure or rank.signal == "SIGKILL" else _clue(None, before)
    return Ending(old_error=old_error, clue=clue, waiting=waiting, **finding._asdict())


def _error_pointed_to(error: PrintedError, streams: list[_Stream]) -> PrintedError | None:
    """Finds the error of a child process, if the rank's own says only that a child has failed."""
    if not _POINTS_ELSEWHERE.search(error.summary[:1000]):
        return None
    earlier = (
        other
        for stream in streams
        for other in stream.errors
        if other.end > stream.first_fresh and (stream.reason is not error or other.start < error.start)
    )
    return next(
        (other for other in earlier if other.raised and not _POINTS_ELSEWHERE.search(other.summary[:1000])), None
    )


def _clue(error: PrintedError | None, before: list[list[str]]) -> str:
    """Picks the line that may say more than the error: a hard fault, or for an end with no message any trouble."""
    words = error.summary.removeprefix("what():").strip() if error and error.raised else None
    lines = [line for lines in before for line in lines[: -_CLUE_LINES - 1 : -1] if not (words and words in line)]
    alarming = [line for line in lines if may_tell_of_trouble(line) and "notice" not in signs_in(line)]
    found = [line for line in alarming if "hard fault" in signs_in(line)]
    if not words:
        found += (line for line in alarming if "trouble" in signs_in(line))
        found += before[0][-1:] if error else ()
    return strip_controls(found[0]).strip() if found else ""


def _crash_in_stop(rank: Evidence) -> str:
    """Describes how a rank crashed while it was being stopped, if it did."""
    is_our_signal = rank.signal in (*REQUESTS_TO_END, "SIGKILL") or (
        rank.signal == "SIGABRT" and rank.stack.was_asked_for
    )
    if not (rank.stopped and rank.returncode) or is_our_signal:
        return ""
    texts = (as_text(output.after_stop).rstrip() for output in rank.outputs.values())
    errors = (error for text in texts for error in itertools.islice(errors_in(text, text.split("\n")), _MOST_ERRORS))
    error = next((error for error in errors if error.looks_fatal), None)
    if error and not _ANSWER_TO_STOP.search(error.summary):
        return strip_controls(error.summary)
    return describe_exit(rank.returncode, rank.signal) if rank.signal else ""


def _choose(errors: list[PrintedError], line_count: int, rank: Evidence, is_recent: bool) -> PrintedError | None:
    """`errors` has the last first. A fatal traceback wins over what follows it, such as a crash on the way out."""
    # If a later stack is still inside the script, its tracebacks were caught.
    script_ran_on = is_exiting(rank.stack) is False
    other_lines, limit = 0, line_count  # those after this error that belong to no error
    fitting: list[PrintedError] = []
    for error in errors:
        other_lines, limit = other_lines + limit - error.end, error.start
        is_last_word = other_lines <= _FEW_LINES and is_recent
        if error.kind == "traceback" and script_ran_on:
            error = error._replace(looks_fatal=False)
        if error.kind == "dump" and not error.looks_fatal:  # only the exit code tells whether it was handled
            if error is not errors[0] or not _has_crashed(rank):
                continue
            error = error._replace(looks_fatal=True)
        if _fits(error, rank, is_last_word):
            if error.kind == "traceback" and error.looks_fatal:
                return error
            fitting.append(error)
        script_ran_on |= error.kind != "traceback" and any(line.endswith(" in <module>") for line in error.lines)
    return next((error for error in fitting if error.looks_fatal), fitting[0] if fitting else None)


def _fits(error: PrintedError, rank: Evidence, is_last_word: bool) -> bool:
    """Says whether the rank's end is one that can follow from this error."""
    if rank.stopped or rank.returncode is None or rank.returncode == 1:
        return error.looks_fatal or is_last_word
    has_crashed = _has_crashed(rank)
    if error.kind == "traceback":
        return is_last_word and (error.looks_fatal or not has_crashed or bool(peer_failure_in(signs_in(error.summary))))
    return (
        is_last_word or has_crashed or error.kind == "mpi" or (error.kind == "panic" and rank.returncode == _RUST_PANIC)
    )


def _has_crashed(rank: Evidence) -> bool:
    """Says whether a signal ended it, or on Windows an exception, whose code is such as 0xC0000005."""
    return not rank.stopped and (bool(rank.signal) or not 0 <= (rank.returncode or 0) < 1 << 31)
