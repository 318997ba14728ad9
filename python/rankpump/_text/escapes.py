"""Control sequences, and how wide text is on a terminal."""

import functools
import re
import unicodedata

RESET = "\x1b[0m"

_ESCAPE_SEQUENCE = (
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # cursor, erasing, colour
    r"|\x1b[\]PX^_][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)"  # titles, links, the clipboard, pictures
    r"|\x1b[ -/]*[0-~]"
)

SEQUENCE = _ESCAPE_SEQUENCE + r"|[\x00-\x08\x0a-\x1f\x7f-\x9f]"
"""Everything that a terminal acts on and does not show, bar the tab."""

UNFINISHED_SEQUENCE = r"\x1b(?:\[[0-?]{0,256}[ -/]?|[\]PX^_][^\x07\x1b\n]{0,4096}\x1b?|[ -/]?)\Z"

COLOR = re.compile(r"(\x1b\[[0-9;:]*m)")


def visible(text: bytes) -> bytes:
    """The text without its colours and other escape sequences. It keeps every LF."""
    return re.sub(_ESCAPE_SEQUENCE.encode(), b"", text) if b"\x1b" in text else text


@functools.lru_cache(maxsize=4096)
def columns_of(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def width(text: str) -> int:
    plain = COLOR.sub("", text).expandtabs()
    return len(plain) if plain.isascii() else sum(map(columns_of, plain))


def clip(text: str, columns: int, keep_end: bool = False) -> str:
    """Cuts text to fit. It keeps all the colour codes, so that the colour is reset where it was."""
    text = text.replace("\t", " ")
    if width(text) <= columns:
        return text
    parts, step = COLOR.split(text), -1 if keep_end else 1
    for index in range(0, len(parts), 2)[::step]:
        kept = []
        for character in parts[index][::step]:
            columns -= columns_of(character)
            if columns < 0:
                break
            kept.append(character)
        parts[index] = "".join(kept[::step])
    return "".join(parts)
