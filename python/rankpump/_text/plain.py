"""Turns a rank's bytes into lines that are safe to show."""

import re

from rankpump._text.escapes import SEQUENCE

_COLOR_OR_MOVE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_NUMBER = re.compile(r"0x[0-9a-fA-F]+|\d+")


def as_text(data: bytes) -> str:
    """Decodes it and drops its colours. Each frame of a progress bar becomes a line, since it is output too."""
    return _COLOR_OR_MOVE.sub("", data.decode(errors="replace")).replace("\r\n", "\n").replace("\r", "\n")


def strip_controls(line: str) -> str:
    """Removes everything that a terminal would act on, and trailing spaces."""
    return (line if line.isprintable() else re.sub(SEQUENCE, "", line)).rstrip()


def strip_controls_in_lines(text: str) -> str:
    """Does that for each line of a text from a file, and replaces characters that cannot be encoded."""
    return "\n".join(map(strip_controls, text.encode(errors="replace").decode().split("\n")))


def mask_numbers(text: str) -> str:
    """Replaces each number with 0, so that texts which differ only in addresses, pids or times are equal."""
    return _NUMBER.sub("0", text)
