"""All that a sink sees of its pump: its own queues, read-only facts about the ranks, and a few calls."""

from collections.abc import Callable
from typing import NamedTuple

from rankpump._engine.interface import TextHelpers
from rankpump._model.node import Node
from rankpump._sinks.queue import QueueSpec, SinkQueue
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.table import RankTable


class PumpAccess(NamedTuple):
    loop: PumpLoop
    table: RankTable
    max_line: int
    node: Node | None
    open_queue: Callable[[QueueSpec], SinkQueue]
    engine: TextHelpers
