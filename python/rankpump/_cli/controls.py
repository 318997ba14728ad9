"""What the command does to its pump, beyond what any launcher can. Any thread may use it."""

import signal
import threading
from collections.abc import Callable

from rankpump._cli import output
from rankpump._cli.output import CommandConsole
from rankpump._engine.choice import EngineName
from rankpump._model.sink import Sink
from rankpump._pump.parts import PumpParts
from rankpump._pump.pump import Pump
from rankpump._pump.sink_set import SinkFailed
from rankpump._pump.stopping import finish_files
from rankpump._results import Result
from rankpump._sinks.queue import SinkQueue
from rankpump._state.pump_loop import Drained
from rankpump._util.waiting import NEVER, Deadline, Steps, UntilRead

_SINK_CHECK = 0.1
_READING_CHECK = 0.5


class Controls:
    def __init__(self, parts: PumpParts, console: CommandConsole) -> None:
        """From now on warnings go to the console, between the ranks' lines."""
        self._parts = parts
        self._is_hurried = False  # the command must end, even if nobody reads what it says
        self._console = console
        parts.closer.tells_of_losses = False  # the command's report does
        parts.sinks.is_quiet = console.has_lost_its_reader  # after `| head`, a command ends without a word
        self._late_warnings: list[str] = []  # those that came when the console had closed
        self._is_console_closed = False
        parts.loop.subscribe(Drained, lambda _: setattr(self, "_is_console_closed", True))
        parts.loop.show_warning = self._show_warning

    def say(self, text: str, is_cut_short: Callable[[], bool] = lambda: True) -> None:
        """Shows a message, in its place among the lines that this thread is playing back.

        Stdout and stderr may have a queue each and still end in one place, as in a pipe on Windows. So it waits.
        """
        self._await_console(is_cut_short)
        self._console.say(text)
        self._await_console(is_cut_short)

    def on_reader_left(self, react: Callable[[], object]) -> None:
        """`react` is called on the loop when nobody reads the console's stdout any more."""
        self._parts.loop.subscribe(SinkFailed, lambda _: self._console.has_lost_its_reader() and react())

    def hurry_after_signal(self, number: int) -> None:
        """Once the ranks are gone, gives up on any sink that is stuck, and after Ctrl-C on a terminal's backlog."""
        self._is_hurried, stuck_sinks = True, self._parts.closer.stuck_sinks
        self._parts.loop.post(stuck_sinks.cut_terminals if number == signal.SIGINT else stuck_sinks.watch)

    def hurry_after_timeout(self) -> None:
        self.hurry_after_signal(signal.SIGINT)

    def drop_console_backlog(self) -> None:
        """Drops what the console has yet to write, to a terminal or not, once the ranks are gone."""
        self.hurry_after_timeout()
        self._parts.loop.run_in_background(self._parts.closer.stuck_sinks.drop_backlog(self._console_queues(), delay=0))

    def finish_files(self, is_cut_short: Callable[[], bool]) -> None:
        """Waits until the followed files are read, unless `is_cut_short`, and then until the sinks are written."""

        def steps() -> Steps[None]:
            waiters, table = self._parts.waiters, self._parts.table
            finish_files(table.ranks())
            while not (yield UntilRead(waiters.have_ended(table.attempt), Deadline(_READING_CHECK))):
                if is_cut_short():
                    return
            yield from waiters.until_done(table.attempt, NEVER)

        self._parts.loop.run(steps())

    def say_last_words(self, words: list[str]) -> int:
        """Says the words and the sinks' errors, after the close. Returns the exit status that the sinks call for."""
        if self._console.has_lost_its_reader():
            return output.READER_LEFT
        error = self._parts.sinks.error(self._parts.snapshot()) if self._parts.sinks.failed() else None
        for text in [*self._late_warnings, *words, *([str(error)] if error else [])]:
            output.say(text, is_urgent=lambda: self._is_hurried)
        return output.SINK_FAILED if error else 0

    def has_unexplained_loss(self, result: Result) -> bool:
        """A sink that has failed explains its own loss, in its error."""
        return not {self._parts.sinks.queues[queue] for queue in self._parts.sinks.failed()}.issuperset(result.lost)

    def _await_console(self, is_cut_short: Callable[[], bool]) -> None:
        queues = self._console_queues()
        while queues[1:] and any(map(SinkQueue.is_behind, queues)) and not is_cut_short():
            self._parts.loop.wait_until(
                lambda: all(queue.has_reached(queue.position_given()) for queue in queues), Deadline(_SINK_CHECK)
            )

    def _show_warning(self, text: str) -> None:
        if self._is_console_closed:
            self._late_warnings.append(text)
        else:
            self._console.say(text)

    def _console_queues(self) -> list[SinkQueue]:
        return [queue for queue, sink in self._parts.sinks.queues.items() if sink is self._console]


class CommandPump(Pump):
    """The pump of `follow` and `logs`."""

    def __init__(self, sinks: list[Sink], console: CommandConsole, engine: EngineName | None) -> None:
        super().__init__(*sinks, engine=engine)
        self.controls = Controls(self._parts, console)
        self.ending = threading.Event()  # a signal has come, or the reader of stdout has left
        self.first_signal: int | None = None
        self.controls.on_reader_left(self.ending.set)

    def end_for(self, signal: int) -> None:
        self.first_signal = self.first_signal or signal
        self.ending.set()
