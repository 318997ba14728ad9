"""How orders, reports and output travel through srun's stdin and stdout.

Orders go down in batches, a line each. They are compressed, since every node gets all of them.

srun keeps the tasks' lines apart only up to 1,023 bytes. So a relay sends one stream of bytes without newlines, cut
into short lines that begin with the node's number. That stream is a series of frames: a rank's output, or a report.
"""

import base64
import json
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, get_args

from rankpump._launch.allocation.messages import Order, Report
from rankpump._logdir.format import codec

_MARK, _NUMBER_WIDTH = b"\x1erp", 5
_LABEL_SIZE = len(_MARK) + _NUMBER_WIDTH
_LINE_SIZE = 1000
_LONGEST_OTHER_LINE = 4096

# Another byte stands for the newline. Where that byte or the escape itself occurs, it is escaped.
_NEWLINE, _ESCAPE = b"\x1f", b"\x1e"
_ESCAPED_NEWLINE, _ESCAPED_ESCAPE = _ESCAPE + b"n", _ESCAPE + b"e"

_HEADER = struct.Struct("<iI")  # the channel, and the size of what follows
_REPORTS = -1  # the other channels are streams

_KINDS = {kind.__name__: kind for kind in (*get_args(Order), *get_args(Report))}


def channel_of(rank: int, stream: str) -> int:
    return 2 * rank + (stream == "stderr")


def _as_json(message: Order | Report) -> list[Any]:
    return [type(message).__name__, codec.to_json(message)]


def _from_json(pair: list[Any]) -> Any:
    return codec.from_json(_KINDS[pair[0]], pair[1])


def encode_orders(orders: Iterable[Order]) -> bytes:
    return base64.b64encode(zlib.compress(json.dumps(list(map(_as_json, orders))).encode(), 1)) + b"\n"


def decode_orders(line: bytes) -> list[Order]:
    return list(map(_from_json, json.loads(zlib.decompress(base64.b64decode(line)))))


def output_frame(channel: int, data: bytes) -> bytes:
    return _HEADER.pack(channel, len(data)) + data


def report_frame(report: Report) -> bytes:
    return output_frame(_REPORTS, json.dumps(_as_json(report)).encode())


def as_lines(node: int, frames: bytes) -> bytes:
    data = frames.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(_NEWLINE, _ESCAPED_NEWLINE).replace(b"\n", _NEWLINE)
    label = b"%s%0*x" % (_MARK, _NUMBER_WIDTH, node)
    pieces = [data[start : start + _LINE_SIZE] for start in range(0, len(data), _LINE_SIZE)]
    return label + (b"\n" + label).join(pieces) + b"\n"


class Output(NamedTuple):
    channel: int
    data: bytes


class Decoder:
    """Takes what srun prints, and gives each relay's frames."""

    def __init__(self) -> None:
        self.other_lines: list[bytes] = []  # of no relay, such as a container's banner; the caller empties it
        self._unended = b""
        self._split_escapes: set[bytes] = set()  # the labels of the nodes whose last line ended within an escape
        self._unframed: dict[int, bytearray] = defaultdict(bytearray)

    def push(self, data: bytes) -> Iterator[tuple[int, Output | Report]]:
        """Yields each whole frame with the number of its node."""
        *lines, unended = (self._unended + data).split(b"\n")
        self._unended = unended[:_LONGEST_OTHER_LINE]
        by_label: dict[bytes, list[bytes]] = defaultdict(list)
        for line in lines:
            by_label[line[:_LABEL_SIZE]].append(line[_LABEL_SIZE:])
        for label, pieces in by_label.items():
            if label.startswith(_MARK):
                node = int(label[len(_MARK) :], 16)
                yield from ((node, frame) for frame in self._frames(node, self._unescaped(label, b"".join(pieces))))
            elif any(_MARK in label + piece[:_LABEL_SIZE] for piece in pieces):
                raise ValueError("there is text before its lines")
            elif label:
                self.other_lines += (label + piece for piece in pieces)

    def _unescaped(self, label: bytes, data: bytes) -> bytes:
        if label in self._split_escapes:
            self._split_escapes.remove(label)
            data = _ESCAPE + data
        data = data.replace(_NEWLINE, b"\n")
        if _ESCAPE not in data:
            return data
        if data.endswith(_ESCAPE):
            self._split_escapes.add(label)
            data = data[:-1]
        return data.replace(_ESCAPED_NEWLINE, _NEWLINE).replace(_ESCAPED_ESCAPE, _ESCAPE)

    def _frames(self, node: int, data: bytes) -> list[Output | Report]:
        buffer, start, frames = self._unframed[node], 0, []
        buffer += data
        with memoryview(buffer) as view:
            while start + _HEADER.size <= len(buffer):
                channel, size = _HEADER.unpack_from(buffer, start)
                if (end := start + _HEADER.size + size) > len(buffer):
                    break
                body, start = view[start + _HEADER.size : end].tobytes(), end
                frames.append(_from_json(json.loads(body)) if channel == _REPORTS else Output(channel, body))
        del buffer[:start]
        return frames
