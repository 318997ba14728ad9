"""Moves a stalled queue's backlog to unlinked files, on a thread of its own: a disk can hang too."""

from __future__ import annotations

import marshal
from typing import TYPE_CHECKING

from rankpump._pure.batch import Batch
from rankpump._spool import Place, Spool

if TYPE_CHECKING:
    from rankpump._pure.state import State


class Extent:
    def __init__(self, place: Place, size: int) -> None:
        self.size = size
        self.place = place

    def load(self) -> Batch:
        batch = Batch()
        batch.records = marshal.loads(self.place.read())
        return batch


def run(state: State, number: int) -> None:
    queue = state.queues[number]
    spool = Spool(state.spill_folder, queue.spill_limit)
    while True:
        with state.locked():
            if queue.detached:
                return
            batch = queue.begin_spill() if queue.wants_spill() else None
        if not batch:
            queue.spiller.park()
            continue
        extent = None
        try:
            extent = Extent(spool.store(marshal.dumps(batch.records)), batch.size)
        except OSError as error:
            state.report(("spill failed", number, 0, error.with_traceback(None)))
        with state.locked():
            queue.end_spill(batch, extent)
            del batch, extent  # or they would stay while this thread waits
            state.notify()
