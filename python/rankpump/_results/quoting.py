"""Quotes a rank's words for a report: its last lines, or its error."""

import re

from rankpump._results.diagnosis.stacks import MOST_FRAMES
from rankpump._results.rank_result import TAIL_SIZE, RankResult
from rankpump._util.escapes import SEQUENCE

_ROW = 76  # the columns of a screen that are left for a quoted line
_MOST_OTHER_LINES = 40  # of an error, besides its frames
_FRAME = re.compile(r'[ |]*File "|frame #\d|\s+\d+: |\s+\[\d+\] |\s+Binary file "|\S+ at \S+(?::\d+| \(unknown line\))')


def _as_left_on_screen(tail: bytes) -> list[str]:
    text = ("..." if len(tail) == TAIL_SIZE else "") + tail.decode(errors="replace")
    states = (line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return [line for state in states if (line := re.sub(SEQUENCE, "", state).rstrip())]


def cut(line: str, rows: int) -> str:
    return line if len(line) <= rows * _ROW else line[: rows * _ROW - 3] + "..."


def last_lines(tail: bytes, count: int) -> list[str]:
    """The last lines as a terminal would have left them, each cut to one row of a screen and the last to three."""
    lines = _as_left_on_screen(tail)[-count:]
    return [cut(line, 1) for line in lines[:-1]] + [cut(line, 3) for line in lines[-1:]]


def whole_last_lines(tail: bytes, rows: int) -> list[str]:
    """As many of the last lines as fit into so many rows, uncut, and at least one."""
    lines: list[str] = []
    for line in reversed(_as_left_on_screen(tail)):
        if (rows := rows - -(-len(line) // _ROW)) < 0 and lines:
            break
        lines.append(line)
    return lines[::-1]


def last_line(rank: RankResult) -> str | None:
    """The rank's last line, from whichever of its streams was written last."""
    receipts = sorted((receipt for _, receipt in rank._receipts()), key=lambda receipt: receipt.idle)
    return next((line for receipt in receipts for line in last_lines(receipt.tail, 1)), None)


def shortened(error: str) -> list[str]:
    """The lines of an error. Of too many frames, or too long a message, the middle goes. No line is cut."""
    parts: list[list[str]] = []  # a frame with its lines of code, or any other line alone
    for line in error.split("\n"):
        is_code = parts and _FRAME.match(parts[-1][0]) and line.replace("|", " ").startswith("    ")
        if is_code and not _FRAME.match(line) and not line.lstrip(" |").partition(":")[0].isidentifier():
            parts[-1].append(line)
        else:
            parts.append([line])
    frames = [index for index, part in enumerate(parts) if _FRAME.match(part[0])]
    others = sorted(set(range(len(parts))) - set(frames))
    left_out = dict.fromkeys(_middle(frames, MOST_FRAMES), "frames")
    left_out |= dict.fromkeys(_middle(others, _MOST_OTHER_LINES), "lines")
    lines, count = [], 0
    for index, part in enumerate(parts):
        if index not in left_out:
            lines += part
        elif left_out.get(index + 1) == left_out[index]:
            count += 1
        else:
            lines.append(f"  ... {count + 1} more {left_out[index]} ...")
            count = 0
    return lines


def _middle(indexes: list[int], most: int) -> list[int]:
    return indexes[most // 2 : -(most // 2)]
