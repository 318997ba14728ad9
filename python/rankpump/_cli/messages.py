"""The command's own words, when no pump is there to put them between the ranks' lines."""

from __future__ import annotations

import contextlib
import os
import sys

from rankpump._util import threads

_STUCK_AFTER = 1.0


def describe(error: OSError) -> str:
    cause = error.strerror or str(error)
    return f"{os.fsdecode(error.filename)}: {cause}" if isinstance(error.filename, str | bytes) else cause


def say(text: str, is_urgent: bool = False) -> None:
    """`is_urgent` means that the command must end even if nobody reads its stderr."""

    def write() -> None:
        threads.block_io_signals()
        with contextlib.suppress(OSError, AttributeError):
            if sys.platform == "win32":
                print(f"rankpump: {text}", file=sys.stderr, flush=True)
            else:
                # Not through sys.stderr: the interpreter cannot exit while a stuck thread has its buffer.
                with open(2, "wb", closefd=False) as stderr:
                    stderr.write(f"rankpump: {text}\n".encode(sys.stderr.encoding, "backslashreplace"))

    threads.start("say", write).join(_STUCK_AFTER if is_urgent else None)
