"""Turns blocks of lines into the bytes that a descriptor gets."""

import json
import time

from rankpump._text.kinds import LINES, PIECE, REDRAW, UNFINISHED

_JSON_ENDS = {LINES: ', "end": "\\n"}\n', REDRAW: ', "end": "\\r"}\n', PIECE: ', "end": ""}\n'}
_JSON_ENDS[UNFINISHED] = _JSON_ENDS[PIECE]


def clock(when: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(when)) + f".{int(when % 1 * 1000):03}"


def label(text: bytes, parts: tuple[bytes, ...], newline: bytes, repair: bool, when: float) -> bytes:
    prefix = clock(when).encode().join(parts) if len(parts) > 1 else b"".join(parts)
    if repair and not text.isascii():
        text = text.decode(errors="replace").encode()
    return b"".join((prefix, text.replace(b"\n", newline + prefix), newline))


def json_lines(fields: bytes, text: str, kind: int, when: float) -> bytes:
    """An object a line. `fields` is the JSON between the time and the text."""
    encode_basestring = json.encoder.encode_basestring
    opening, closing = f'{{"time": {when:.6f}{fields.decode()}', _JSON_ENDS[kind]
    return (opening + (closing + opening).join(map(encode_basestring, text.split("\n"))) + closing).encode()
