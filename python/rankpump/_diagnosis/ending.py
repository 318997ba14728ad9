"""How one rank ended: which of the errors that it printed is the reason, and whether it only lost a peer."""

import itertools
import signal
import sys
from typing import NamedTuple

from rankpump._diagnosis.errors import PrintedError, errors_in
from rankpump._diagnosis.peer_texts import PeerFailure, peer_failure_in
from rankpump._text.plain import as_text, strip_controls

_MOST_ERRORS = 20  # how far back in a stream it looks
_FEW_LINES = 30  # more after a caught error show that the rank went on; exit handlers, such as wandb's, print fewer
_LINES_BEFORE_AN_ABORT, _LAST_LINES = (
    10,
    3,
)  # searched for a peer's peer_failure, since some libraries print it and just exit
# A stream was written until the rank's end if no other was written this much later, and the exit came this soon.
_OTHER_STREAM_MARGIN, _LONGEST_EXIT = 1.0, 30.0
_LONGEST_MESSAGE = 4000  # in characters; the frames that torch puts after the words are not searched
_NATIVE_FRAMES = ("frame #", "Exception raised from ", "    @ ", "*** ")
_RUST_PANIC = 101


class Output(NamedTuple):
    """The end of one stream. For a rank that was stopped, it ends where the stop began."""

    data: bytes
    old_bytes: int  # so many of its first bytes came minutes before the rank's end
    quiet: float  # the seconds from its last byte to the rank's end


class Exit(NamedTuple):
    code: int | None
    was_stopped: bool
    was_exiting: bool | None = None  # its stack showed that its script had ended; None without a stack


class Ending(NamedTuple):
    error: PrintedError | None = None
    lines_after: int = 0  # how many followed that error in its stream
    last_lines: tuple[str, ...] = ()  # the last few of those
    peer_failure: PeerFailure | None = None  # set if the rank is a victim
    peer_words: str = ""
    also_lost_a_peer: bool = False  # it raised an error of its own, and lost a peer while it handled that
    old_error: str = ""  # the summary of an error that is too old, or too far from the end, to be called the reason


def signal_of(code: int | None) -> int | None:
    """The signal that killed the rank, or that a shell says killed its program."""
    if code is None or sys.platform == "win32":
        return None
    return -code if code < 0 else code - 128 if 128 < code < 128 + signal.NSIG else None


def is_sigkill(code: int | None) -> bool:
    return signal_of(code) == 9


def read_ending(outputs: list[Output], end: Exit) -> Ending:
    """`outputs` has stderr first. Stdout counts too, since a wrapper may have sent stderr there."""
    if is_sigkill(end.code) and not end.was_stopped:
        return Ending()  # nothing that a process prints is why it got SIGKILL
    least_quiet = min((output.quiet for output in outputs), default=0)
    endings = []
    for output in outputs:
        is_recent = output.quiet <= min(least_quiet + _OTHER_STREAM_MARGIN, _LONGEST_EXIT)
        endings.append(_read_stream(output, end, is_recent or end.was_stopped))
        if endings[-1].error or endings[-1].peer_failure:
            return endings[-1]
    return max(endings, key=lambda ending: bool(ending.old_error), default=Ending())


def _read_stream(output: Output, end: Exit, is_recent: bool) -> Ending:
    # A stop can come in the middle of a traceback, and half of one does not say whether a peer was lost.
    text = (as_text(output.data).rpartition("\n")[0] if end.was_stopped else as_text(output.data)).rstrip()
    lines = text.split("\n")
    old_lines = 0 if end.was_exiting else as_text(output.data[: output.old_bytes]).count("\n")
    errors = list(itertools.islice(errors_in(text, lines), _MOST_ERRORS))
    error = _choose([error for error in errors if error.end > old_lines], len(lines), end, is_recent)
    after = list(filter(None, map(strip_controls, lines[error.end :]))) if error else []
    ending = Ending(error, len(after), tuple(after[-_LAST_LINES:]))
    if error and error.messages:
        peer_failures = [peer_failure_in(message[:_LONGEST_MESSAGE]) for message in error.messages]
        if peer_failures[0]:
            return ending._replace(
                peer_failure=peer_failures[0], peer_words=strip_controls(error.messages[0].partition("\n")[0])
            )
        # A rank that was stopped had not failed, so an error that it caught is not held against it.
        if end.was_stopped and not (error.looks_fatal and error.messages[0]):
            return Ending()
        return ending._replace(also_lost_a_peer=any(peer_failures))
    if error:
        words = _words_in(lines[old_lines : error.start], _LINES_BEFORE_AN_ABORT) if "Abort" in error.summary else []
    else:
        words = _words_in(lines[old_lines:], _LAST_LINES) if is_recent else []
    if peer_failure := peer_failure_in("\n".join(words)):
        return ending._replace(
            peer_failure=peer_failure, peer_words=strip_controls(next(filter(peer_failure_in, words), words[-1]))
        )
    if errors and not error and end.code == 1 and not end.was_stopped:
        return Ending(old_error=strip_controls(errors[0].summary))
    return ending


def _choose(errors: list[PrintedError], line_count: int, end: Exit, is_recent: bool) -> PrintedError | None:
    """`errors` has the last first. A fatal traceback wins over what follows it, such as a crash on the way out."""
    script_ran_on = end.was_exiting is False  # a later stack is still inside the script, so its tracebacks were caught
    other_lines, limit = 0, line_count  # those after the error in hand that belong to no error
    fitting: list[PrintedError] = []
    for error in errors:
        other_lines, limit = other_lines + limit - error.end, error.start
        is_last_word = other_lines <= _FEW_LINES and is_recent
        if error.kind == "traceback" and script_ran_on:
            error = error._replace(looks_fatal=False)
        if error.kind == "dump" and not error.looks_fatal:  # only the exit code tells whether it was handled
            if error is not errors[0] or not _has_crashed(end):
                continue
            error = error._replace(looks_fatal=True)
        if _fits(error, end, is_last_word):
            if error.kind == "traceback" and error.looks_fatal:
                return error
            fitting.append(error)
        script_ran_on |= error.kind != "traceback" and any(line.endswith(" in <module>") for line in error.lines)
    return next((error for error in fitting if error.looks_fatal), fitting[0] if fitting else None)


def _fits(error: PrintedError, end: Exit, is_last_word: bool) -> bool:
    """Says whether the rank's end is one that can follow from this error."""
    if end.was_stopped or end.code is None or end.code == 1:
        return error.looks_fatal or is_last_word
    has_crashed = _has_crashed(end)
    if error.kind == "traceback":
        return is_last_word and (error.looks_fatal or not has_crashed or bool(peer_failure_in(error.summary)))
    return is_last_word or has_crashed or error.kind == "mpi" or (error.kind == "panic" and end.code == _RUST_PANIC)


def _has_crashed(end: Exit) -> bool:
    """On Windows the code is then that of the exception, such as 0xC0000005."""
    return not end.was_stopped and (signal_of(end.code) is not None or (end.code or 0) >= 1 << 31)


def _words_in(lines: list[str], count: int) -> list[str]:
    """The last lines that say something."""
    words = (line[:_LONGEST_MESSAGE] for line in reversed(lines) if line and not line.startswith(_NATIVE_FRAMES))
    return list(itertools.islice(words, count))[::-1]
