"""What the reader remembers about one pipe between two reads."""

from rankpump._engine.python.sys.poller import Source


class Pipe:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.is_paused = False
        self.allowance = 0  # how many more bytes may be read before pauses count against its countdown
        self.overdue = ""  # the reason, once its countdown has run out: it ends as soon as it is found empty

    def stops_clock(self) -> bool:
        return self.is_paused and self.allowance > 0

    def is_spent(self) -> bool:
        """Says whether its time and its allowance are both used up. It then ends even if it still holds data."""
        return bool(self.overdue) and self.allowance <= 0

    def pause(self, is_paused: bool) -> None:
        self.is_paused = is_paused
        self.source.listen(not is_paused)
