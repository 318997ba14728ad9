"""What a sink may know of the ranks. It can change none of it."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, Protocol

from rankpump._results.rank import Rank
from rankpump._results.result import Result

STREAMS = ("stdout", "stderr")

Stage = Literal["open", "filling", "full", "retired"]
"""A plain pump's one attempt is always open to new ranks. A job's is filling until all its ranks have started, and
is retired when the job begins to replace it."""


class RankFacts(NamedTuple):
    number: int
    label: str
    local_rank: int
    host: str | None
    attempt: int
    pid: int | None
    has_stdin: bool
    handle: Rank
    """The public object, to pass on to a user's prefix function."""


class StreamFacts(NamedTuple):
    key: int
    """Unique in the pump. It serves as the tag of the stream's records."""
    name: str
    rank: RankFacts

    @property
    def sibling_key(self) -> int:
        """The key that the rank's other stream has, if there is one."""
        return self.key ^ 1


class AttemptView(Protocol):
    """One set of ranks, as it is now. Apart from `number` and `stage`, read it only on the pump's loop."""

    @property
    def number(self) -> int: ...

    @property
    def stage(self) -> Stage: ...

    @property
    def numbers(self) -> Collection[int]:
        """Of the ranks that have been added."""

    @property
    def ended(self) -> Sequence[int]:
        """The numbers of the ranks that have ended, in that order."""

    def has_ended(self, number: int) -> bool: ...

    def kept_bytes(self, number: int, stream: str, limit: int) -> bytes:
        """The stream's last bytes. A sink gets more than a receipt's tail only if it has set `_bytes_to_keep`."""

    def absent_files(self, number: int) -> list[str]:
        """The rank's followed files that have not appeared."""

    def result(self) -> Result:
        """It counts no sink's losses."""
