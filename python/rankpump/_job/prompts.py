"""For `stdin="prompt"`: finds the ranks that wait at a prompt, and gives input to the one that asked most recently."""

import re
import time
from typing import NamedTuple

from rankpump._sinks.base import InputMoved
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_input import RankInput
from rankpump._state.rank_state import RankState, StreamState
from rankpump._state.table import AttemptReplaced, RankTable
from rankpump._text.plain import as_text, strip_controls
from rankpump._util.waiting import Deadline, Steps, Until, pause

# How sure we are that an unfinished line is a prompt. A surer one is never passed over for a less sure one.
_DOUBTFUL, _LIKELY, _CERTAIN = range(3)
_DEBUGGERS_END = re.compile(r"(\(Pdb\+*\)+|\((gdb|lldb|cuda-gdb)\)|ipdb>|>>>)$")
_QUESTIONS_END = re.compile(r"[>:?)\]$#]$")  # as in "Go on? [y/n] ", and unlike "Loading..."
_IDLE_NEEDED = {_CERTAIN: 0.05, _LIKELY: 0.05, _DOUBTFUL: 1.0}
_IDLE_AFTER_FALSE_ALARM = 5.0  # for a stream that has gone on from such a line unanswered, as after "step 1: "

# After an answer, the seconds in which the same rank can ask again before another gets the input.
_TURN_KEPT, _TURN_KEPT_IN_DEBUGGER = 0.5, 5.0
_LEAVES_DEBUGGER = re.compile(rb"\s*(c|cont|continue|q|quit|exit)\s*")
_PIPED_INPUT_WAIT = 5.0  # for a new prompt

_CHECK, _CHECK_FOR_A_RANK = 0.03, 0.0002
_LONGEST_PROMPT, _LONGEST_QUOTE = 4096, 40


class _Prompt(NamedTuple):
    rank: RankState
    stream: StreamState
    text: str
    sureness: int
    shown_at: float


class Prompts:
    """Follows the ranks' prompts. All but `choose_reader` runs on the loop."""

    def __init__(self, loop: PumpLoop, table: RankTable) -> None:
        self._loop, self._table = loop, table
        self._reader: RankState | None = None  # the rank that has the input
        self._open_prompt: _Prompt | None = None  # the one that it waits at
        self._has_been_answered = False  # the reader has got a line in this turn
        self._is_shown = False  # consoles show the reader through their filters
        self._answered_at = self._turn_ends_at = 0.0
        self._offsets_at_answer: dict[StreamState, int] = {}  # so that each prompt is answered once
        self._false_alarms: set[StreamState] = set()
        loop.subscribe(AttemptReplaced, self._forget_streams)
        loop.run_in_background(self._watch())

    def choose_reader(self, line: bytes, is_typed: bool) -> RankInput | None:
        """Waits, on the thread that forwards, until a rank is to get the line. None if the pump closes."""
        return self._loop.run(self._await_reader(line, is_typed))

    def _forget_streams(self, event: AttemptReplaced) -> None:
        self._offsets_at_answer, self._false_alarms = {}, set()

    def _watch(self) -> Steps[None]:
        """Looks at the end of each stream in turn, since the engines give no event for an unfinished line."""
        while (yield Until(lambda: self._table.open_streams and not self._loop.is_closing)):
            self._look()
            yield from pause(_CHECK + _CHECK_FOR_A_RANK * len(self._table.attempt.unended))

    def _look(self) -> None:
        streams = self._table.open_streams.values()
        found = [prompt for rank, stream in streams if rank.is_running and (prompt := self._prompt_in(rank, stream))]
        if (earlier := self._open_prompt) and not any(prompt.stream is earlier.stream for prompt in found):
            self._false_alarms.add(earlier.stream)
        if time.monotonic() < self._turn_ends_at and self._reader and self._reader.is_running:
            found = [prompt for prompt in found if prompt.rank is self._reader]
        # On a near tie the present reader wins, or two prompts of the same moment could swap at each look.
        prompt = max(found, key=lambda p: (p.sureness, p.shown_at + _CHECK * (p.rank is self._reader)), default=None)
        self._open_prompt = prompt
        if prompt and prompt.rank is not self._reader:
            self._reader, self._has_been_answered = prompt.rank, False
            quote = prompt.text if len(prompt.text) <= _LONGEST_QUOTE else f"...{prompt.text[-_LONGEST_QUOTE:]}"
            self._loop.warn(f'input goes to rank {prompt.rank.number}, which shows "{quote}"')
            self._show_reader(True)
        elif self._is_shown != (prompt is not None or self._has_been_answered):
            self._show_reader(not self._is_shown)  # a line that was finished with no answer was no prompt
        if prompt:
            self._turn_ends_at = min(self._turn_ends_at, self._answered_at + _TURN_KEPT)

    def _prompt_in(self, rank: RankState, stream: StreamState) -> _Prompt | None:
        bytes_read, idle, last = stream.inspect(1)
        # The ranks' input is not echoed, so a second prompt follows the first in one line.
        unanswered = min(_LONGEST_PROMPT, bytes_read - self._offsets_at_answer.get(stream, 0))
        if not unanswered or last == b"\n" or idle < _IDLE_NEEDED[_CERTAIN]:
            return None
        line = stream.inspect(unanswered)[2].rpartition(b"\n")[2]
        if b"\r" in line or not (text := strip_controls(as_text(line)).strip()):  # a progress bar is no prompt
            return None
        sureness = _CERTAIN if _DEBUGGERS_END.search(text) else _LIKELY if _QUESTIONS_END.search(text) else _DOUBTFUL
        is_suspect = sureness < _CERTAIN and stream in self._false_alarms
        needed = _IDLE_AFTER_FALSE_ALARM if is_suspect else _IDLE_NEEDED[sureness]
        return _Prompt(rank, stream, text, sureness, time.monotonic() - idle) if idle >= needed else None

    def _show_reader(self, is_shown: bool) -> None:
        self._is_shown = is_shown
        shown = (self._reader.attempt, self._reader.number) if is_shown and self._reader else None
        self._loop.publish(InputMoved(shown))

    def _await_reader(self, line: bytes, is_typed: bool) -> Steps[RankInput | None]:
        """Finds the line's reader. Without a prompt it is the last one, since a program may read several lines."""

        def is_asked() -> bool:
            return self._loop.is_closing or bool(self._open_prompt and self._open_prompt.rank.is_running)

        def has_reader() -> bool:
            return self._loop.is_closing or bool(self._reader and self._reader.is_running)

        wait = _TURN_KEPT + 2 * _CHECK if is_typed else _PIPED_INPUT_WAIT
        yield Until(is_asked, Deadline(max(0, self._answered_at + wait - time.monotonic())))
        if not (yield Until(has_reader, Deadline(_PIPED_INPUT_WAIT))):
            self._loop.warn("the input waits until a rank shows a prompt")
            yield Until(has_reader)
        if self._loop.is_closing or not (reader := self._reader):
            return None
        if prompt := self._open_prompt:
            will_ask_again = prompt.sureness == _CERTAIN and not _LEAVES_DEBUGGER.fullmatch(line)
            self._answered_at = time.monotonic()
            self._turn_ends_at = self._answered_at + (_TURN_KEPT_IN_DEBUGGER if will_ask_again else _TURN_KEPT)
            self._false_alarms.discard(prompt.stream)
        self._open_prompt, self._has_been_answered = None, True
        self._offsets_at_answer.update((stream, stream.inspect(0)[0]) for stream in reader.streams.values())
        return reader.stdin
