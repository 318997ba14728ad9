"""What became of one rank and of its streams."""

from typing import Any, Literal

TAIL_SIZE = 4096


class Frozen:
    """A read-only record; `dataclasses` is slow to import. Fields without an underscore are compared and shown."""

    def __init__(self, **fields: object) -> None:
        self.__dict__.update(fields)

    def _public(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if not name.startswith("_")}

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._public() == other._public()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._public().items())})"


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
    killed: bool = False
    """It, or a descendant of it, had not ended when the stop's time ran out, and so got SIGKILL."""
    stdout: Receipt | None
    stderr: Receipt | None
    _command: Any
    _running: bool
    _logs: dict[str, str]  # the path of each stream's log file
    _remark: str  # what the report adds to the exit code
    _is_code_made_up: bool = False  # the system threw the code away, and 0 stands in for it
    _exit_order: int = 0  # 1 for the rank that exited first; 0 if it has not exited

    def _receipts(self) -> list[tuple[str, Receipt]]:
        return [(name, receipt) for name, receipt in (("stdout", self.stdout), ("stderr", self.stderr)) if receipt]
