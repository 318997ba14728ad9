"""How a console is to show its lines."""

from rankpump._sinks.selection import Selection


class ConsoleOptions:
    def __init__(self, selection: Selection, color: str, raw: bool, fold: bool, group: bool) -> None:
        self.selection, self.color, self.raw, self.fold, self.group = selection, color, raw, fold, group
        self.is_only_writer = False  # nothing else in this process prints, as in the command
        self.follows_prompts = False  # it gets all output and filters that itself, so that it can lift the filters
