"""How one rank ended: which of the errors that it printed is the reason, and whether it only lost a peer."""

import itertools

from rankpump._diagnosis.errors import PrintedError, errors_in
from rankpump._diagnosis.peer_texts import peer_failure_in
from rankpump._diagnosis.stacks import is_exiting
from rankpump._model.evidence import Ending, Evidence, StreamTail
from rankpump._text.plain import as_text, strip_controls

_MOST_ERRORS = 20  # how far back in a stream it looks
_FEW_LINES = 30  # more after a caught error show that the rank went on; exit handlers, such as wandb's, print fewer
# These lines are searched for words about a lost peer, since some libraries print those and just exit.
_LINES_BEFORE_AN_ABORT, _LAST_LINES = 10, 3
# A stream was written until the rank's end if no other was written this much later, and the exit came this soon.
_OTHER_STREAM_MARGIN, _LONGEST_EXIT = 1.0, 30.0
_LONGEST_MESSAGE = 4000  # in characters; the frames that torch puts after the words are not searched
_NATIVE_FRAMES = ("frame #", "Exception raised from ", "    @ ", "*** ")
_RUST_PANIC = 101


def read_ending(rank: Evidence) -> Ending:
    """Looks in stderr, and then in stdout, since a wrapper may have sent stderr there."""
    outputs = [rank.outputs[name] for name in ("stderr", "stdout") if name in rank.outputs]
    if rank.signal == "SIGKILL" and not rank.stopped:
        return Ending()  # nothing that a process prints is why it got SIGKILL
    least_quiet = min((output.quiet for output in outputs), default=0)
    endings = []
    for output in outputs:
        is_recent = output.quiet <= min(least_quiet + _OTHER_STREAM_MARGIN, _LONGEST_EXIT)
        endings.append(_read_stream(output, rank, is_recent or rank.stopped))
        if endings[-1].error or endings[-1].peer_failure:
            return endings[-1]
    return max(endings, key=lambda ending: bool(ending.old_error), default=Ending())


def _read_stream(output: StreamTail, rank: Evidence, is_recent: bool) -> Ending:
    # A stop can come in the middle of a traceback, and half of one does not say whether a peer was lost.
    text = (as_text(output.data).rpartition("\n")[0] if rank.stopped else as_text(output.data)).rstrip()
    lines = text.split("\n")
    old_lines = 0 if is_exiting(rank.stack) else as_text(output.data[: output.old_bytes]).count("\n")
    errors = list(itertools.islice(errors_in(text, lines), _MOST_ERRORS))
    error = _choose([error for error in errors if error.end > old_lines], len(lines), rank, is_recent)
    after = list(filter(None, map(strip_controls, lines[error.end :]))) if error else []
    ending = Ending(error.as_final() if error else None, len(after), tuple(after[-_LAST_LINES:]))
    if error and error.messages:
        peer_failures = [peer_failure_in(message[:_LONGEST_MESSAGE]) for message in error.messages]
        if peer_failures[0]:
            return ending._replace(
                peer_failure=peer_failures[0], peer_words=strip_controls(error.messages[0].partition("\n")[0])
            )
        # A rank that was stopped had not failed, so an error that it caught is not held against it.
        if rank.stopped and not (error.looks_fatal and error.messages[0]):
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
    if errors and not error and rank.returncode == 1 and not rank.stopped:
        return Ending(old_error=strip_controls(errors[0].summary))
    return ending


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
        return is_last_word and (error.looks_fatal or not has_crashed or bool(peer_failure_in(error.summary)))
    return (
        is_last_word or has_crashed or error.kind == "mpi" or (error.kind == "panic" and rank.returncode == _RUST_PANIC)
    )


def _has_crashed(rank: Evidence) -> bool:
    """Says whether a signal ended it, or on Windows an exception, whose code is such as 0xC0000005."""
    return not rank.stopped and (bool(rank.signal) or not 0 <= (rank.returncode or 0) < 1 << 31)


def _words_in(lines: list[str], count: int) -> list[str]:
    """The last lines that say something."""
    words = (line[:_LONGEST_MESSAGE] for line in reversed(lines) if line and not line.startswith(_NATIVE_FRAMES))
    return list(itertools.islice(words, count))[::-1]
