"""Decides whose fault one rank's end is. It is the rank's own only if there is evidence for that, and none against.

The evidence counts in this order: where an error was raised and its type, general words, and libraries' exact phrases.
"""

import re
from typing import NamedTuple

from rankpump._diagnosis.collectives import accused_in
from rankpump._diagnosis.errors import PrintedError
from rankpump._diagnosis.origin import Origin, Raised, code_lines, origin_of, type_of
from rankpump._diagnosis.words import Signs, may_tell_of_loss, may_tell_of_trouble, signs_in, signs_in_all
from rankpump._model.evidence import Evidence, Fault, PeerFailure
from rankpump._text.plain import mask_numbers, strip_controls

_LAST_LINES = 3  # the last lines before a rank's end are taken to be about that end
_MOST_MESSAGE_LINES = 40
_DECIDING_LINE = "Last error:"  # NCCL's general advice fits either side, and the line after this says what happened
_CODE_OR_FRAME = re.compile(r'[ |]*File "|    (?! *\w+(?:Error|Exception)\b)|frame #|Exception raised from ')
_FAULT_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGKILL", "SIGXCPU", "SIGXFSZ", "SIGSYS")
_NETWORK_SIGNALS = ("SIGPIPE", "SIGALRM")
_WINDOWS_ABORT, _WINDOWS_CTRL_C = 0xC0000409, 0xC000013A
_FAILURE_BY_PHRASE: dict[str, PeerFailure] = {
    "peer disagreed": "disagreed",
    "peer did not answer": "did not answer",
    "peer went away": "went away",
}
_LOSSES = frozenset(("no answer", "long wait", "lost connection"))
_PEERS = frozenset(("other ranks", "collectives"))
_PATH = re.compile(r"(?<![\w\[])/[\w./-]{1,300}")


class Finding(NamedTuple):
    fault: Fault
    peer_failure: PeerFailure | None = None
    peer_words: str = ""
    named_ranks: tuple[int, ...] = ()


def find_fault(rank: Evidence, error: PrintedError | None, before: list[list[str]]) -> Finding:
    """`before` has, for each stream, the lines that led up to the error or else to the rank's end."""
    last_lines = [line for lines in before for line in lines[-_LAST_LINES:] if may_tell_of_trouble(line)]
    if error and error.raised:
        finding = _weigh_chain(error, rank.rank)
    elif rank.stopped and not error:
        finding = Finding("plain exit")
    else:
        finding = Finding(_weigh_exit(rank, error, last_lines))
    if finding.peer_failure in ("went away", "did not answer"):
        return finding

    # After it has lost a peer, a rank may read an unfilled buffer or kill itself. So any later failure is an effect.
    said = [line for lines in before for line in lines if may_tell_of_loss(line) and _tells_of_lost_peer(line)]
    if signs := signs_in_all(said):
        if finding.fault == "own" and signs.isdisjoint(_FAILURE_BY_PHRASE):  # general words may be a coincidence
            return Finding("probably a peer's")
        return _victim(peer_failure_in(signs) or "went away", said)
    if finding.fault == "own":
        # A kernel that gives up waiting ends in a fault of the device, so before one of those any timeout counts.
        is_hard_fault = not (error and error.raised) or "hard fault" in signs_in(error.summary)
        hints = (signs for signs in map(signs_in, last_lines) if _hints_at_loss(signs))
        if any(is_hard_fault or signs & _PEERS for signs in hints):
            return finding._replace(fault="probably own")
    return finding


def peer_failure_in(signs: Signs, is_call_to_peers: bool = False) -> PeerFailure | None:
    """Says what an error with these signs tells of a peer, if it tells that the peer has failed."""
    if "surely own" in signs or "hard fault" in signs:
        return None
    if known := next((failure for meaning, failure in _FAILURE_BY_PHRASE.items() if meaning in signs), None):
        return known
    if not (is_call_to_peers or signs & _PEERS) or ("service" in signs and not is_call_to_peers):
        return None
    if "no answer" in signs or "long wait" in signs:
        return "did not answer"
    if "lost connection" in signs or signs >= {"gone", "other ranks"}:
        return "went away"
    return "disagreed" if signs >= {"mismatch", "collectives"} else None


def _tells_of_lost_peer(line: str) -> bool:
    """Judges a line that is no part of an error. It may be any output, so general words must come with trouble."""
    signs = signs_in(line)
    is_weighty = "trouble" in signs or not signs.isdisjoint(_FAILURE_BY_PHRASE)
    return is_weighty and "notice" not in signs and bool(peer_failure_in(signs))


def _hints_at_loss(signs: Signs) -> bool:
    is_loss = "no answer" in signs or "lost connection" in signs or signs >= {"long wait", "trouble"}
    return is_loss and "notice" not in signs and "service" not in signs


def _victim(failure: PeerFailure, lines: list[str]) -> Finding:
    """Makes a victim's finding. It quotes the first and the last of the lines that say so."""
    quoted = {mask_numbers(line): strip_controls(line).strip() for line in (lines[0], lines[-1])}
    return Finding("a peer's", failure, "\n".join(quoted.values()), accused_in("\n".join(lines)))


def _weigh_chain(error: PrintedError, number: int) -> Finding:
    """Weighs the exceptions of a chain. The first decides, but the later ones can leave a doubt."""
    first, *later = (_weigh(raised, error, number) for raised in error.raised)
    if later and "surely own" in signs_in(error.summary):
        return later[-1]  # a library that knows the cause has put it in place of a vague error
    if first.fault == "own" and any(finding.fault in ("a peer's", "probably a peer's") for finding in later):
        # It may have lost a peer while it cleaned up. But the first exception may also have been harmless.
        return first._replace(fault="probably own")
    if first.fault != "a peer's" and (victim := next((finding for finding in later if finding.peer_failure), None)):
        return first if first.fault == "probably own" else victim
    return first


def _weigh(raised: Raised, error: PrintedError, number: int) -> Finding:
    lines = [line for line in raised.message.split("\n") if line and not _CODE_OR_FRAME.match(line)]
    lines = lines[:_MOST_MESSAGE_LINES] or raised.message.split("\n")[:1]
    frames = code_lines(raised.frames)
    origin, error_type = origin_of(frames, raised.message), type_of(raised.message)
    if error.kind == "terminate":
        lines = [*error.lines[:1], *lines]  # the first line has the exception's type
        is_library = "'std::" not in error.lines[0] or any(line.startswith("Fatal Python") for line in error.lines)
        origin = "unknown library" if is_library else origin
    is_call_to_peers = origin == "call to peers"
    if error_type == "mistake":
        return Finding("probably own" if is_call_to_peers else "own")

    signs = signs_in_all(_PATH.sub("", line) if origin == "local library" else line for line in lines)
    deciding = lines[lines.index(_DECIDING_LINE) + 1 :][:1] if _DECIDING_LINE in lines else []
    if deciding:
        signs = signs_in(deciding[0]) | {sign for sign in signs if sign in _FAILURE_BY_PHRASE or sign == "collectives"}
    named = accused_in("\n".join([*raised.frames[:1], *lines]))
    if origin != "service client" and (failure := peer_failure_in(signs, is_call_to_peers)):
        # Without torch's prefix, what a library prints at the exit cannot be told from more lines of the message.
        first = signs_in(lines[0])
        is_first_line_own = _fault_of_error(origin, first) == "own" and first & {"local matter", "hard fault"}
        if is_first_line_own and not (deciding or is_call_to_peers):
            return Finding("probably own")
        telling = [line for line in lines if peer_failure_in(signs_in(line), is_call_to_peers)]
        return _victim(failure, (telling or lines[:1]) + deciding)._replace(named_ranks=named)
    if named and number not in named:
        return Finding("probably a peer's", named_ranks=named)
    if named and (is_call_to_peers or "(RANK " in raised.message):  # a library may count within a smaller group
        return Finding("probably own", named_ranks=named)
    if error_type == "bad value" and origin != "waiting call":
        signs |= {"local matter"}
    elif frames and frames[-1].is_users and frames[-1].code.startswith(("raise ", "assert ")):
        signs -= {"status code"}
    if origin == "local library" and "-packages" in frames[-1].file:  # such a library reads files, and no sockets
        signs -= {"data ended"}
    return Finding(_fault_of_error(origin, signs))


def _fault_of_error(origin: Origin, signs: Signs) -> Fault:
    """Weighs an error that does not say outright that a peer has failed."""
    speaks_of_loss, speaks_of_peers = bool(signs & _LOSSES), origin == "call to peers" or bool(signs & _PEERS)
    is_doubtful = speaks_of_loss or speaks_of_peers or "outside" in signs or "data ended" in signs
    if "surely own" in signs:
        return "own"
    if "hard fault" in signs:
        return "probably own" if speaks_of_loss or "other ranks" in signs else "own"
    if origin == "service client" or "service" in signs or (origin == "local library" and not speaks_of_peers):
        is_explained = origin == "service client" or "local matter" in signs or "status code" not in signs
        return "probably own" if is_doubtful or not is_explained else "own"
    if speaks_of_loss:
        return "probably a peer's"
    if speaks_of_peers:
        return "probably own" if "local matter" in signs else "probably a peer's"
    if is_doubtful:
        return "probably own" if "local matter" in signs and "data ended" not in signs else "unexplained"
    return (
        "own" if "local matter" in signs or (origin == "user's code" and "status code" not in signs) else "unexplained"
    )


def _weigh_exit(rank: Evidence, error: PrintedError | None, last_lines: list[str]) -> Fault:
    """Weighs an end with no message, by the exit and by the last lines that speak of trouble."""
    alarming = _LOSSES - {"long wait"} | {"trouble", "hard fault", "gone"}
    signs = signs_in_all(line for line in last_lines if signs_in(line) & alarming)
    frames = code_lines(error.lines)[::-1] if error else []
    is_in_collective = bool(frames) and origin_of(frames, "") == "call to peers"
    code = rank.returncode or 0
    is_windows_fault = code >= 1 << 31 and code not in (_WINDOWS_ABORT, _WINDOWS_CTRL_C)
    if rank.signal in _FAULT_SIGNALS or is_windows_fault or "hard fault" in signs:
        return "probably own" if is_in_collective or signs & (_LOSSES | _PEERS) else "own"
    is_abort = rank.signal == "SIGABRT" or code == _WINDOWS_ABORT or bool(error)
    if not is_abort and "service" in signs:
        return "plain exit"
    if is_in_collective or signs & (_LOSSES | _PEERS | {"outside", "data ended"}):
        return _fault_of_error("call to peers" if is_in_collective else "unknown library", signs)
    return "unexplained" if is_abort or rank.signal in _NETWORK_SIGNALS else "plain exit"
