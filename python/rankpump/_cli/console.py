"""The command's console."""

from rankpump._console.channel import Channel
from rankpump._console.sink import Console
from rankpump._sinks.base import Outlet
from rankpump._sinks.selection import StreamChoice
from rankpump._state.rank_state import StreamFacts


class CommandConsole(Console):
    """Nothing else in the command prints, so it may erase lines that a rank redraws."""

    is_stderr_for_messages = False  # both of each rank's streams then go to stdout

    def __repr__(self) -> str:
        return "Console()"

    @property
    def choice(self) -> StreamChoice:
        return self._choice

    def say(self, text: str) -> None:
        """Shows a message of the command's own. Any thread may call it."""
        self._say(f"rankpump: {text}", "stderr")

    def has_lost_its_reader(self) -> bool:
        """Says whether the program that read its stdout has gone, as `head` does."""
        channel = self._channels.get("stdout")
        return channel is not None and isinstance(channel.queue.error, BrokenPipeError | ConnectionResetError)

    def _open(self) -> Outlet:
        self._options.is_only_writer = True
        return super()._open()

    def _channel_for(self, stream: StreamFacts) -> Channel | None:
        return self._channels.get("stdout" if self.is_stderr_for_messages else stream.name)
