"""Says in a screenful what went wrong, however many ranks there are."""

import re
import signal
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping

from rankpump._results.names import Sink
from rankpump._results.rank_result import TAIL_SIZE, RankResult
from rankpump._util.escapes import SEQUENCE
from rankpump._util.ranges import name_ranks

_QUOTE_WIDTH, _LAST_QUOTE_WIDTH = 76, 236  # a quoted line gets one row of a screen, and the last one three
_MOST_OF_A_KIND = 3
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
_WINDOWS_CODES = {
    0xC0000005: "access violation",
    0xC0000017: "out of memory",
    0xC000001D: "illegal instruction",
    0xC0000094: "division by zero",
    0xC00000FD: "stack overflow",
    0xC0000135: "DLL not found",
    0xC000013A: "Ctrl-C or Ctrl-Break",
    0xC0000142: "DLL failed to start",
    0xC0000374: "heap corruption",
    0xC0000409: "abort or stack buffer overrun",
}
_SHORT_READS = {
    "grace": "was still held open by another process after the grace",
    "closed": "was still open when the pump closed",
    "missing": "never appeared",
    "error": "could not be read",
    None: "is still open",
}


def describe_exit(code: int) -> str:
    if code >= 1 << 31:
        return f"exit code 0x{code:08X}" + (f" ({_WINDOWS_CODES[code]})" if code in _WINDOWS_CODES else "")
    if code < 0:
        return f"killed by {_signal_name(-code) or f'signal {-code}'}"
    if code > 128 and sys.platform != "win32" and (name := _signal_name(code - 128)):
        return f"exit code {code} (a shell's code for {name})"
    return f"exit code {code}"


def _signal_name(number: int) -> str | None:
    return next((known.name for known in signal.Signals if known == number), None)


def last_lines(tail: bytes, count: int) -> list[str]:
    """The last lines as a terminal would have left them, without control sequences, and cut to fit a screen."""
    text = ("..." if len(tail) == TAIL_SIZE else "") + tail.decode(errors="replace")
    states = (line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    lines = [line for state in states if (line := re.sub(SEQUENCE, "", state).rstrip())][-count:]
    widths = [_QUOTE_WIDTH] * (len(lines) - 1) + [_LAST_QUOTE_WIDTH]
    return [
        line if len(line) <= width else line[: width - 3] + "..." for line, width in zip(lines, widths, strict=False)
    ]


def last_line(rank: RankResult) -> str | None:
    """The rank's last line, from whichever of its streams was written last."""
    receipts = sorted((receipt for _, receipt in rank._receipts()), key=lambda receipt: receipt.idle)
    return next((line for receipt in receipts for line in last_lines(receipt.tail, 1)), None)


def name_rank(rank: RankResult) -> str:
    label = f" ({rank.label})" if rank.label != str(rank.rank) else ""
    return f"rank {rank.rank}{label}" + (f" on {rank.host}" if rank.host else "")


def report(ranks: list[RankResult], blamed: RankResult | None, timed_out: bool, lost: Mapping[Sink, int]) -> str:
    lines = ["the job timed out"] if timed_out else []
    first = blamed if blamed and not blamed.stopped else None
    if first:
        lines += _first_failure(first)
    lines += _others((rank for rank in ranks if rank is not first), also=first is not None)
    lines += _missing_output(ranks, lost)
    return "\n".join(lines) or "there are no ranks"


def _first_failure(rank: RankResult) -> list[str]:
    lines = [f"{name_rank(rank)} failed first: {describe_exit(rank.returncode or 0)}{rank._remark}"]
    errors = last_lines(rank.stderr.tail, 6) if rank.stderr else []
    output = last_lines(rank.stdout.tail, 1 if errors else 6) if rank.stdout else []
    for name, quoted in (("stdout", output), ("stderr", errors)):
        if quoted:
            log = f" (all of it is in {rank._logs[name]})" if name in rank._logs else ""
            lines += [f"  its last lines on {name}{log}:", *(f"    {line}" for line in quoted)]
    if rank.returncode in (2, 126, 127) and rank.stderr and re.search(_STRAY_CR, rank.stderr.tail):
        lines.append("  a word there ends in CR, so the script seems to have CRLF line endings: save it with Unix ones")
    if not errors and not output:
        lines.append("  it printed nothing" + "".join(f" (log: {log})" for log in list(rank._logs.values())[-1:]))
    return lines


def _others(ranks: Iterable[RankResult], also: bool) -> list[str]:
    failed: dict[int, list[int]] = defaultdict(list)
    rest: dict[str, list[int]] = defaultdict(list)
    for rank in ranks:
        if rank.returncode and not rank.stopped:
            failed[rank.returncode].append(rank.rank)
        else:
            rest[_fate(rank)].append(rank.rank)
    verb = "also failed" if also else "failed"
    kinds = sorted(failed.items(), key=lambda kind: -len(kind[1]))
    lines = [f"{name_ranks(numbers)} {verb}: {describe_exit(code)}" for code, numbers in kinds[:_MOST_OF_A_KIND]]
    if rare := [number for _, numbers in kinds[_MOST_OF_A_KIND:] for number in numbers]:
        lines.append(f"{name_ranks(rare)} {verb}, in other ways")
    return lines + [f"{name_ranks(numbers)}: {fate}" for fate in _FATES if (numbers := rest.get(fate))]


def _fate(rank: RankResult) -> str:
    """Of a rank that has not failed by itself."""
    if rank._running:
        return _RUNNING
    if rank.stopped:
        return _KILLED if rank.killed else _STOPPED
    if rank.returncode is None or rank._is_code_made_up:
        return _UNKNOWN
    return _LEFT_BEHIND if rank.killed else _SUCCEEDED


def _missing_output(ranks: list[RankResult], lost: Mapping[Sink, int]) -> list[str]:
    short: dict[str | None, list[int]] = defaultdict(list)
    for rank in ranks:
        for _, receipt in rank._receipts():
            if receipt.reason != "eof" and (receipt.reason or not rank._running):
                short[receipt.reason].append(rank.rank)
    causes = [f"a stream of {name_ranks(numbers)} {_SHORT_READS[reason]}" for reason, numbers in short.items()]
    causes += (f"{sink!r} lost {count:,} bytes" for sink, count in lost.items())
    if len(causes) > _MOST_OF_A_KIND + 1:
        causes[_MOST_OF_A_KIND:] = [f"and {len(causes) - _MOST_OF_A_KIND} more causes"]
    return [f"output is incomplete: {cause}" for cause in causes]
