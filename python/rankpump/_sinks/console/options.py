"""How a console shows its lines."""

from typing import NamedTuple

from rankpump._sinks.selection import Selection


class Options(NamedTuple):
    selection: Selection
    color: str
    raw: bool
    fold: bool
    group: bool
