"""What never changes about a rank or a stream once it is added. Any thread may read it."""

from typing import Literal, NamedTuple

from rankpump._model.rank import Rank

Stream = Literal["stdout", "stderr"]
STREAMS = ("stdout", "stderr")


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
    has_pty: bool = False
    command: object = None
    """The `args` of its process."""


class StreamFacts(NamedTuple):
    key: int
    """Unique in the pump. It serves as the tag of the stream's records."""
    name: str
    rank: RankFacts

    @property
    def sibling_key(self) -> int:
        """The key that the rank's other stream has, if there is one."""
        return self.key ^ 1
