"""For `stdin="prompt"`: finds the ranks that wait at a prompt, and gives each line of input to the last of them."""

import re
import time
from typing import NamedTuple

from rankpump._pump.feeder import RankInput
from rankpump._pump.pump_loop import PumpLoop
from rankpump._pump.sink_set import SinkSet
from rankpump._pump.table import RankState, RankTable, StreamState
from rankpump._results.diagnosis.text import as_text, harmless
from rankpump._util.waiting import Deadline, Steps, Until, pause

_USUAL_END = re.compile(r"[>:?)\]$#]$")  # as in "(Pdb) ", ">>> " and "Go on? [y/n] "
# An unfinished line is a prompt after this many seconds. One such as "Loading..." is in doubt, and takes longer.
_QUIET_IF_USUAL, _QUIET_IF_IN_DOUBT = 0.05, 1.0
_TURN_KEPT = 0.5  # after an answer, the time for the same rank to ask again before another gets the input
_SCRIPTS_PATIENCE = 5.0  # input from a pipe or a file waits so long for a new prompt
_CHECK, _CHECK_FOR_A_RANK = 0.03, 0.0002
_LONGEST_PROMPT, _LONGEST_QUOTE = 4096, 40


class _Prompt(NamedTuple):
    rank: RankState
    text: str
    is_usual: bool
    shown_at: float


class Prompts:
    """All but `choose_reader` runs on the loop."""

    def __init__(self, loop: PumpLoop, table: RankTable, sinks: SinkSet) -> None:
        self._loop, self._table, self._sinks = loop, table, sinks
        self._reader: RankState | None = None  # the rank that has the input
        self._open_prompt: _Prompt | None = None  # the one that it waits at
        self._has_been_answered = self._is_shown = False  # both of the reader, since it got the input
        self._answered_at = 0.0  # when a line last answered a prompt
        self._bytes_at_answer: dict[StreamState, int] = {}  # a prompt that ends there has had its line
        loop.run_in_background(self._watch())

    def choose_reader(self, is_typed: bool) -> RankInput | None:
        """On the thread that forwards, for each line. It blocks until a rank is to get it. None if the pump closes."""
        return self._loop.run(self._await_reader(is_typed))

    def _watch(self) -> Steps[None]:
        """The engines give no event for an unfinished line, so it looks at the end of each stream in turn."""
        while (yield Until(lambda: self._table.open_streams and not self._loop.is_closing)):
            self._look()
            yield from pause(_CHECK + _CHECK_FOR_A_RANK * len(self._table.attempt.unended))

    def _look(self) -> None:
        streams = self._table.open_streams.values()
        found = [prompt for rank, stream in streams if rank.is_running and (prompt := self._prompt_in(rank, stream))]
        if time.monotonic() < self._answered_at + _TURN_KEPT:
            found = [prompt for prompt in found if prompt.rank is self._reader]
        # The reader's gets a small lead, or two prompts of the same moment could swap at each look.
        prompt = max(found, key=lambda p: (p.is_usual, p.shown_at + _CHECK * (p.rank is self._reader)), default=None)
        self._open_prompt = prompt
        if prompt and prompt.rank is not self._reader:
            self._reader, self._has_been_answered = prompt.rank, False
            quote = prompt.text if len(prompt.text) <= _LONGEST_QUOTE else f"...{prompt.text[-_LONGEST_QUOTE:]}"
            self._loop.warn(f'input goes to rank {prompt.rank.number}, which shows "{quote}"')
            self._show_reader(True)
        elif self._is_shown != (prompt is not None or self._has_been_answered):
            self._show_reader(not self._is_shown)  # a line that was finished with no answer was no prompt

    def _prompt_in(self, rank: RankState, stream: StreamState) -> _Prompt | None:
        bytes_read, idle, last = stream.inspect(1)
        if last in (b"", b"\n") or idle < _QUIET_IF_USUAL or self._bytes_at_answer.get(stream) == bytes_read:
            return None
        # The ranks' input is not echoed, so a second prompt follows the first in one line.
        unanswered = min(_LONGEST_PROMPT, bytes_read - self._bytes_at_answer.get(stream, 0))
        line = stream.inspect(unanswered)[2].rpartition(b"\n")[2]
        if b"\r" in line or not (text := harmless(as_text(line)).strip()):  # a progress bar is no prompt
            return None
        is_usual = bool(_USUAL_END.search(text))
        return _Prompt(rank, text, is_usual, time.monotonic() - idle) if is_usual or idle > _QUIET_IF_IN_DOUBT else None

    def _show_reader(self, is_shown: bool) -> None:
        self._is_shown = is_shown
        shown = (self._reader.attempt, self._reader.number) if is_shown and self._reader else None
        self._loop.post(lambda: self._sinks.show_through_filters(shown))  # posted, so that it follows the warning

    def _await_reader(self, is_typed: bool) -> Steps[RankInput | None]:
        """Without a prompt, the line goes to the rank that had the last, since a program may read several."""

        def is_asked() -> bool:
            return self._loop.is_closing or bool(self._open_prompt and self._open_prompt.rank.is_running)

        def has_reader() -> bool:
            return self._loop.is_closing or bool(self._reader and self._reader.is_running)

        patience = _TURN_KEPT + 2 * _CHECK if is_typed else _SCRIPTS_PATIENCE
        yield Until(is_asked, Deadline(max(0, self._answered_at + patience - time.monotonic())))
        if not (yield Until(has_reader, Deadline(_SCRIPTS_PATIENCE))):
            self._loop.warn("the input waits until a rank shows a prompt")
            yield Until(has_reader)
        if self._loop.is_closing or not (reader := self._reader):
            return None
        if self._open_prompt:
            self._answered_at = time.monotonic()
        self._open_prompt, self._has_been_answered = None, True
        self._bytes_at_answer.update((stream, stream.inspect(0)[0]) for stream in reader.streams.values())
        return reader.stdin
