"""The events that a pump publishes for the sake of its sinks. They also hear those of the table and the loop."""

from typing import NamedTuple

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._state.rank_state import StreamFacts
from rankpump._util.waiting import Caller


class AddingRanks:
    """One rank, or all of a job's, are about to be added. It comes on the starter, so a handler may block."""


class Said(NamedTuple):
    """The launcher has a line of its own for the consoles."""

    text: str
    stream: str


class InputMoved(NamedTuple):
    """Another rank, or none, has the launcher's input now. A console must show it, whatever its filters say."""

    attempt_and_rank: tuple[int, int] | None


class CallersWait(NamedTuple):
    """These callers are waiting for ranks. A sink that they alone could empty must not keep those ranks paused."""

    callers: list[Caller]


class ResultTaken(NamedTuple):
    """A result is about to be stored. No rank has been added or forgotten since it was made."""

    diagnosis: Diagnosis
    attempt: int


class UnreadLines(NamedTuple):
    """A question, on any thread. A sink whose user has yet to take some lines adds a value that changes with them."""

    answers: list[object]


class TerminalsWanted(NamedTuple):
    """A question for a new pty, on the starter. A console adds its terminals, and the width of the stream's prefix."""

    stream: StreamFacts
    terminals: list[int]
    margins: list[int]
