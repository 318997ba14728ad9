"""Turns blocks of lines into the bytes that a descriptor gets."""

import json
import time
from typing import AnyStr

from rankpump._text.kinds import LINES, PIECE, REDRAW, UNFINISHED

OWN_ENDINGS = {LINES: b"\n", REDRAW: b"\r", PIECE: b"", UNFINISHED: b""}

_JSON_ENDS = {LINES: ', "end": "\\n"}\n', REDRAW: ', "end": "\\r"}\n', PIECE: ', "end": ""}\n'}
_JSON_ENDS[UNFINISHED] = _JSON_ENDS[PIECE]


def fill_times(parts: tuple[AnyStr, ...], when: float) -> AnyStr:
    """Joins a prefix's parts, which are texts with a format for the time between each two."""
    if len(parts) == 1:
        return parts[0]
    filled = list(parts)
    for at in range(1, len(parts), 2):
        codes = parts[at]
        filled[at] = _time(codes, when) if isinstance(codes, str) else _time(codes.decode(), when).encode()
    return parts[0][:0].join(filled)


def _time(codes: str, when: float) -> str:
    if codes in ("%f", "%3f"):
        return f"{int(when % 1 * 1e6):06}"[: 6 if codes == "%f" else 3]
    return time.strftime(codes, time.localtime(when))


def label(block: bytes, prefix: bytes, newline: bytes, ending: bytes, is_continued: bool = False) -> bytes:
    """`block` is lines joined by LF. `ending` follows the last, and `is_continued` leaves out the first's prefix."""
    return b"".join((b"" if is_continued else prefix, block.replace(b"\n", newline + prefix), ending))


def json_lines(fields: bytes, text: str, kind: int, when: float) -> bytes:
    """An object a line. `fields` is the JSON between the time and the text."""
    encode_basestring = json.encoder.encode_basestring
    opening, closing = f'{{"time": {when:.6f}{fields.decode()}', _JSON_ENDS[kind]
    return (opening + (closing + opening).join(map(encode_basestring, text.split("\n"))) + closing).encode()
