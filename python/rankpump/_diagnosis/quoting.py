"""Quotes a rank's words for a report: its last lines, or its error."""

import math
import re
from collections import defaultdict

from rankpump._diagnosis.stacks import MOST_FRAMES
from rankpump._model.evidence import TAIL_SIZE, Evidence
from rankpump._text.escapes import SEQUENCE
from rankpump._util.ranges import name_ranks

QUOTED_ROWS = 12
_ROW = 76  # the columns of a screen that are left for a quoted line
_MOST_QUOTED = 4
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


def whole_last_lines(tail: bytes, rows: int = QUOTED_ROWS) -> list[str]:
    """As many of the last lines as fit into so many rows, uncut, and at least one."""
    lines: list[str] = []
    for line in reversed(_as_left_on_screen(tail)):
        if (rows := rows - math.ceil(len(line) / _ROW)) < 0 and lines:
            break
        lines.append(line)
    return lines[::-1]


def last_line_of_each(ranks: list[Evidence]) -> list[str]:
    """Groups ranks by their last line. The smallest group comes first, as the one to look at."""
    by_line: dict[str, list[int]] = defaultdict(list)
    for rank in ranks:
        names = (name for name, _ in sorted(rank.receipts().items(), key=lambda named: named[1].idle))
        last = next((line for name in names for line in last_lines(rank.tail_before_stop(name), 1)), None)
        by_line["printed nothing" if last is None else f"last line: {last}"].append(rank.rank)
    kinds = sorted(by_line.items(), key=lambda kind: len(kind[1]))
    lines = [f"  {name_ranks(numbers)}: {line}" for line, numbers in kinds[:_MOST_QUOTED]]
    if others := [number for _, numbers in kinds[_MOST_QUOTED:] for number in numbers]:
        lines.append(f"  {name_ranks(others)}: other last lines")
    return lines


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
