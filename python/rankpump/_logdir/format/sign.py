"""A launcher's sign of life, as its file has it."""

import contextlib
from typing import BinaryIO, NamedTuple

from rankpump._logdir.format.codec import TIMES

SIGN_OF_LIFE = 10.0
"""A launcher writes down the time this often, so that a reader on another host can tell that it still runs."""
SILENT_AFTER = 6 * SIGN_OF_LIFE
_LONGEST_SIGN = 256


class Sign(NamedTuple):
    time: float  # as the run's lines and events have it
    system_time: float = 0.0  # it is earlier if the system's clock has been set back; format 1 has none
    process: str | None = None


def encode_sign(sign: Sign) -> bytes:
    """Every sign has the same length, since it is written over the one before."""
    return f"{sign.time:014.3f} {sign.system_time:014.3f} {sign.process or ''}\n".encode()


def read_sign(file: BinaryIO) -> Sign | None:
    words = file.read(_LONGEST_SIGN).decode(errors="replace").strip().split(" ", 2)
    with contextlib.suppress(ValueError):
        if all(map(TIMES.has, times := [float(word) for word in words[:2]])):
            return Sign(times[0], times[1] if times[1:] else 0.0, words[2] if words[2:] else None)
    return None
