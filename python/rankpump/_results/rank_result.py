"""What became of one rank and of its streams."""

from typing import Any, Literal

from rankpump._util.frozen import Frozen

TAIL_SIZE = 4096


class Receipt(Frozen):
    """What was read from one stream."""

    __module__ = "rankpump"
    bytes_read: int
    tail: bytes
    """The last 4 KiB."""
    idle: float
    """Seconds since the last byte, or since the rank was added."""
    reason: Literal["eof", "grace", "closed", "missing", "error"] | None
    """Why reading ended; None while it goes on."""


class RankResult(Frozen):
    """One rank's part of a `Result`."""

    __module__ = "rankpump"
    rank: int
    label: str
    host: str | None
    returncode: int | None
    stopped: bool
    """It was still running when rankpump told it to end."""
    stdout: Receipt | None
    stderr: Receipt | None
    _command: Any
    _running: bool
    _logs: dict[str, str]  # the path of each stream's log file
    _remark: str  # what the report adds to the exit code
    _exit_order: int = 0  # 1 for the rank that exited first; 0 if it has not exited

    def _receipts(self) -> list[tuple[str, Receipt]]:
        return [(name, receipt) for name, receipt in (("stdout", self.stdout), ("stderr", self.stderr)) if receipt]
