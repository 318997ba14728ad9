"""How one rank ended: which of the errors that it printed is the reason, and whether it only lost a peer."""

import itertools
import signal
import sys
from typing import NamedTuple

from rankpump._results.diagnosis.errors import PrintedError, errors_in
from rankpump._results.diagnosis.peer_texts import Loss, loss_in
from rankpump._results.diagnosis.text import as_text, harmless

_MOST_ERRORS = 20  # how far back in a stream it looks
_FEW_LINES = 5  # an error that more lines follow is not the last thing that the rank printed
_LINES_BEFORE_AN_ABORT, _LAST_LINES = 10, 3  # where a library that raises nothing leaves its words
_WENT_ON_AFTER, _EXITS_WITHIN = 1.0, 30.0  # in seconds after an error that was caught
_LONGEST_MESSAGE = 4000  # in characters; the frames that torch puts after the words are not searched
_NATIVE_FRAMES = ("frame #", "Exception raised from ", "    @ ", "*** ")
_RUST_PANIC = 101


class Output(NamedTuple):
    """The end of one stream. For a rank that was stopped, it ends where the stop began."""

    data: bytes
    old: int  # so many of its first bytes came minutes before the rank's end
    quiet: float  # the seconds from its last byte to the rank's end


class Fate(NamedTuple):
    code: int | None
    was_stopped: bool
    was_exiting: bool | None = None  # its stack showed that its script had ended; None without a stack


class Ending(NamedTuple):
    error: PrintedError | None = None
    lines_after: int = 0  # how many followed that error in its stream
    loss: Loss | None = None  # set if the rank is a victim
    loss_words: str = ""
    also_lost_a_peer: bool = False  # it raised an error of its own, and lost a peer while it handled that
    old_error: str = ""  # the summary of an error that would be the reason if it were not so old


def signal_of(code: int | None) -> int | None:
    """The signal that killed the rank, or that a shell says killed its program."""
    if code is None or sys.platform == "win32":
        return None
    return -code if code < 0 else code - 128 if 128 < code < 128 + signal.NSIG else None


def is_sigkill(code: int | None) -> bool:
    return signal_of(code) == 9


def read_ending(outputs: list[Output], fate: Fate) -> Ending:
    """`outputs` has stderr first. Stdout counts too, since a wrapper may have sent stderr there."""
    if is_sigkill(fate.code) and not fate.was_stopped:
        return Ending()  # nothing that a process prints is why it got SIGKILL
    least_quiet = min((output.quiet for output in outputs), default=0)
    for output in outputs:
        ended_soon = output.quiet <= min(least_quiet + _WENT_ON_AFTER, _EXITS_WITHIN)
        if (ending := _read_stream(output, fate, ended_soon or fate.was_stopped)) != Ending():
            return ending
    return Ending()


def _read_stream(output: Output, fate: Fate, ended_soon: bool) -> Ending:
    # A stop can come in the middle of a traceback, and half of one does not say whether a peer was lost.
    text = (as_text(output.data).rpartition("\n")[0] if fate.was_stopped else as_text(output.data)).rstrip()
    lines = text.split("\n")
    old_lines = 0 if fate.was_exiting else as_text(output.data[: output.old]).count("\n")
    errors = list(itertools.islice(errors_in(text, lines), _MOST_ERRORS))
    error = _choose([error for error in errors if error.end > old_lines], len(lines), fate, ended_soon)
    ending = Ending(error, len(lines) - error.end) if error else Ending()
    if error and error.messages:
        losses = [loss_in(message[:_LONGEST_MESSAGE]) for message in error.messages]
        if losses[0]:
            return ending._replace(loss=losses[0], loss_words=harmless(error.messages[0].partition("\n")[0]))
        # A rank that was stopped had not failed, so an error that it caught is not held against it.
        if fate.was_stopped and not (error.looks_fatal and error.messages[0]):
            return Ending()
        return ending._replace(also_lost_a_peer=any(losses))
    if error:
        words = _words_in(lines[old_lines : error.start], _LINES_BEFORE_AN_ABORT) if "Abort" in error.summary else []
    else:
        words = _words_in(lines[old_lines:], _LAST_LINES) if ended_soon else []
    if loss := loss_in("\n".join(words)):
        return ending._replace(loss=loss, loss_words=harmless(next(filter(loss_in, words), words[-1])))
    if not error and fate.code == 1 and not fate.was_stopped and (old := _choose(errors, len(lines), fate, False)):
        return Ending(old_error=harmless(old.summary))
    return ending


def _choose(errors: list[PrintedError], line_count: int, fate: Fate, ended_soon: bool) -> PrintedError | None:
    """`errors` has the last first. A fatal traceback wins over what follows it, such as a crash on the way out."""
    script_ran_on = fate.was_exiting is False
    other_lines, limit = 0, line_count  # those after the error in hand that belong to no error
    fitting: list[PrintedError] = []
    for error in errors:
        other_lines, limit = other_lines + limit - error.end, error.start
        is_last_word = other_lines <= _FEW_LINES and ended_soon
        if error.kind == "traceback" and script_ran_on:
            error = error._replace(looks_fatal=False)
        if _fits(error, fate, is_last_word):
            if error.kind == "traceback" and error.looks_fatal:
                return error
            fitting.append(error)
        script_ran_on |= error.kind != "traceback" and any(line.endswith(" in <module>") for line in error.lines)
    return next((error for error in fitting if error.looks_fatal), fitting[0] if fitting else None)


def _fits(error: PrintedError, fate: Fate, is_last_word: bool) -> bool:
    """Says whether the rank's end is one that can follow from this error."""
    if fate.was_stopped or fate.code is None or fate.code == 1:
        return error.looks_fatal or is_last_word
    has_crashed = signal_of(fate.code) is not None or fate.code >= 1 << 31
    if error.kind == "traceback":
        return is_last_word and (error.looks_fatal or not has_crashed or bool(loss_in(error.summary)))
    return is_last_word or has_crashed or error.kind == "mpi" or (error.kind == "panic" and fate.code == _RUST_PANIC)


def _words_in(lines: list[str], count: int) -> list[str]:
    """The last lines that say something."""
    words = (line[:_LONGEST_MESSAGE] for line in reversed(lines) if line and not line.startswith(_NATIVE_FRAMES))
    return list(itertools.islice(words, count))[::-1]
