"""Turns a rank's bytes into lines that are safe to show."""

import re

from rankpump._util.escapes import SEQUENCE

_COLOR_OR_MOVE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_NUMBER = re.compile(r"0x[0-9a-fA-F]+|\d+")


def as_text(data: bytes) -> str:
    """Without colours. Each state of a progress bar becomes a line, so that a bar counts as output that went on."""
    return _COLOR_OR_MOVE.sub("", data.decode(errors="replace")).replace("\r\n", "\n").replace("\r", "\n")


def harmless(line: str) -> str:
    """Without anything that a terminal would act on."""
    return (line if line.isprintable() else re.sub(SEQUENCE, "", line)).rstrip()


def harmless_lines(text: str) -> str:
    """The same for a text of several lines, which may come from a file. It can also be encoded."""
    return "\n".join(map(harmless, text.encode(errors="replace").decode().split("\n")))


def shape(text: str) -> str:
    """Texts that differ only in numbers, such as addresses, pids and times, have the same shape."""
    return _NUMBER.sub("0", text)
