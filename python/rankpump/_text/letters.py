"""What stays the same from one redraw of a progress bar to the next."""

import re

_STATISTICS = b"\xff"  # stands for tqdm's part in brackets, whose units and postfix change; no UTF-8 text has this byte
_IN_BRACKETS = re.compile(rb"\[[0-9]*:[0-9:]*(?:<|, )[^\]]*")  # as in [00:05<00:10, 2it/s] or [00:05, 2it/s]
_NO_LETTERS = re.compile(rb"[0-9?][A-Za-z/]*|(?:\xe2|\xf0\x9f)[\x80-\xbf]*|[^A-Za-z0-9?\x80-\xff]+")


def letters(text: bytes) -> bytes:
    """The letters of a visible text, less the units of numbers, as in `3s` and `?it/s`.

    Beyond ASCII all characters count but those that bars and spinners are drawn with: U+2000 to U+2FFF, and emoji.
    """
    return _NO_LETTERS.sub(b"", _IN_BRACKETS.sub(_STATISTICS, text))


def replaces(new: bytes, old: bytes) -> bool:
    """Says, by their letters, whether a text covers a frame. It may be a tqdm bar with a message after it."""
    return new == old or (old.endswith(_STATISTICS) and new.startswith(old))
