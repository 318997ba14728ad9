"""Everything in the Python engine that depends on the platform."""

import sys

from rankpump._engine.python.sys.poller import Poller, Source

if sys.platform == "win32":
    from rankpump._engine.python.sys.windows import adopt, blocks_on_reader, write_once
else:
    from rankpump._engine.python.sys.unix import adopt, blocks_on_reader, write_once

__all__ = ["Poller", "Source", "adopt", "new_poller", "write_some"]

# A write that blocks tells nothing until it is done. Small ones show progress, and how much a stuck reader has got.
_LARGEST_BLOCKING_WRITE = 16 << 10


def write_some(descriptor: int, parts: list[memoryview]) -> int:
    """One write of the parts, or of their start. Returns how many bytes it wrote."""
    if sum(map(len, parts)) > _LARGEST_BLOCKING_WRITE and blocks_on_reader(descriptor):
        start = bytearray()
        for part in parts:
            start += part[: _LARGEST_BLOCKING_WRITE - len(start)]
            if len(start) == _LARGEST_BLOCKING_WRITE:
                break
        # Whole lines where it can, since another process may write between two calls.
        parts = [memoryview(start)[: start.rfind(b"\n") + 1 or None]]
    return write_once(descriptor, parts)


def new_poller(thread_reader: bool) -> Poller:
    if sys.platform != "win32" and not thread_reader:
        from rankpump._engine.python.sys.readiness import Readiness

        return Readiness()
    from rankpump._engine.python.sys.threads import Threads

    return Threads()
