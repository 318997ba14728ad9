"""Reads a log of any size in bounded memory. It keeps the end, and the last few earlier passages that have an error."""

import contextlib
import gzip
import json
import re
import zlib
from collections import deque
from collections.abc import Iterator
from typing import IO, NamedTuple

from rankpump._otherlogs.files import STDIN, name_of

_MOST_BYTES, _MOST_LINES = 12 << 20, 150_000  # of a log's end; its earlier passages get a third of that
_BLOCK = 128 << 10
# Only these are looked for before the end. Each costs a pass over every byte, which is quicker for a longer mark.
_MARKS = (b"Traceback (most recent call last)", b"terminate called after throwing", b"Fatal Python error: ")
_CONTROLS = bytes(set(range(32)) - set(b"\a\b\t\n\f\r\x1b"))
_NUL_RUN = re.compile(rb"\0{8,}")  # as a network file system leaves in a log that several hosts append to


class LogBlock(NamedTuple):
    first_line: int  # counted from 1
    data: bytes  # whole lines, unless one is longer than a block
    line_count: int


def read_blocks(path: str, file_count: int) -> deque[LogBlock]:
    """All the files share the limits. Raises an error that names the file if that is unreadable or binary."""
    most_bytes, most_lines = max(_BLOCK, _MOST_BYTES // file_count), _MOST_LINES // file_count
    end, earlier = _RecentBlocks(most_bytes, most_lines), _RecentBlocks(most_bytes // 3, most_lines // 3)
    follows_mark = False
    try:
        with _open(path) as file:
            if path.endswith("error.json"):
                return deque([LogBlock(1, _recorded_traceback(file.read(most_bytes)), 1)])
            for block in _blocks(file, path):
                for old in end.add(block):
                    has_mark = any(mark in old.data for mark in _MARKS)
                    if has_mark or follows_mark:  # an error can go on in the next block
                        earlier.add(old)
                    follows_mark = has_mark
    except (OSError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise OSError(getattr(error, "errno", None), f"cannot read the log ({cause})", name_of(path)) from None
    if end.blocks and end.blocks[-1].first_line + end.blocks[-1].line_count <= 2:  # at most one LF: CR ends the lines
        return deque([LogBlock(1, re.sub(rb"\r\n?", b"\n", b"".join(block.data for block in end.blocks)), 0)])
    return earlier.blocks + end.blocks


class _RecentBlocks:
    def __init__(self, most_bytes: int, most_lines: int) -> None:
        self.blocks: deque[LogBlock] = deque()
        self._bytes_left, self._lines_left = most_bytes, most_lines

    def add(self, block: LogBlock) -> list[LogBlock]:
        """Returns the blocks that there is no more room for. The last two stay, since the very last may be tiny."""
        self.blocks.append(block)
        self._bytes_left, self._lines_left = self._bytes_left - len(block.data), self._lines_left - block.line_count
        dropped = []
        while min(self._bytes_left, self._lines_left) < 0 and len(self.blocks) > 2:
            dropped.append(old := self.blocks.popleft())
            self._bytes_left, self._lines_left = self._bytes_left + len(old.data), self._lines_left + old.line_count
        return dropped


def _open(path: str) -> IO[bytes] | gzip.GzipFile:
    if path == STDIN:
        return open(0, "rb", closefd=False)
    return gzip.open(path) if path.endswith(".gz") else open(path, "rb")


def _blocks(file: IO[bytes] | gzip.GzipFile, path: str) -> Iterator[LogBlock]:
    line = 1
    with contextlib.suppress(EOFError):  # a compressed log may have been cut, like any other
        while data := file.read(_BLOCK) + file.readline(_BLOCK):
            if line == 1 and _is_binary(data):
                advice = "if it is compressed or in UTF-16, unpack it or save it as UTF-8"
                raise ValueError(f"{name_of(path)} is binary, not a log: {advice}")
            yield LogBlock(line, data, count := data.count(b"\n"))
            line += count


def _is_binary(start: bytes) -> bool:
    sample = _NUL_RUN.sub(b"", start)
    return len(sample.translate(None, _CONTROLS)) < 0.95 * len(sample)


def _recorded_traceback(text: bytes) -> bytes:
    """Gives the traceback that torch's `@record` has stored."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads(text)["message"]["extraInfo"]["py_callstack"]).encode(errors="replace")
    return b""
