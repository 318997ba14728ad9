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
_LINE_SIZE = 1000
_LONGEST_UNENDED = 1 << 20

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
        self._cut_off: set[bytes] = set()  # the numbers of the nodes that have left a line unended
        self._split_escapes: set[int] = set()  # the nodes whose last line ended within an escape
        self._unframed: dict[int, bytearray] = defaultdict(bytearray)

    def push(self, data: bytes) -> Iterator[tuple[int, Output | Report]]:
        """Yields each whole frame with the number of its node."""
        whole, _, unended = (self._unended + data).rpartition(b"\n")
        self._unended = unended[-_LONGEST_UNENDED:]
        # It splits at marks and not at newlines, since srun joins a dead relay's unended line to another node's.
        before, *marked = (whole + b"\n").split(_MARK)
        self._take_other(before)
        by_node: dict[bytes, list[bytes]] = defaultdict(list)
        for line in marked:
            piece, newline, after = line[_NUMBER_WIDTH:].partition(b"\n")
            if not newline:
                self._cut_off.add(line[:_NUMBER_WIDTH])
            elif line[:_NUMBER_WIDTH] not in self._cut_off:
                by_node[line[:_NUMBER_WIDTH]].append(piece)
            if after:
                self._take_other(after)
        for number, pieces in by_node.items():
            node = int(number, 16)
            yield from ((node, frame) for frame in self._frames(node, self._unescaped(node, b"".join(pieces))))

    def _take_other(self, text: bytes) -> None:
        self.other_lines += filter(None, text.split(b"\n"))

    def _unescaped(self, node: int, data: bytes) -> bytes:
        if node in self._split_escapes:
            self._split_escapes.remove(node)
            data = _ESCAPE + data
        data = data.replace(_NEWLINE, b"\n")
        if _ESCAPE not in data:
            return data
        if data.endswith(_ESCAPE):
            self._split_escapes.add(node)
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
