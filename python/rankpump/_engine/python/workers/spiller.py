"""Moves a stalled queue's backlog to disk. It has a thread of its own, because a disk can hang too."""

from rankpump._engine.python.queue.spill_file import Extent
from rankpump._engine.python.shared import Shared
from rankpump._util.spool import Spool


def run(shared: Shared, number: int) -> None:
    queue = shared.queues[number]
    spool = Spool(shared.spill_folder, queue.spill_limit)
    while True:
        with shared.locked():
            if queue.detached:
                return
            batch = queue.begin_spill() if queue.wants_spill() else None
        if not batch:
            queue.spiller.park()
            continue
        extent = None
        try:
            extent = Extent(batch, spool)
        except OSError as error:
            shared.report(("spill failed", number, 0, error.with_traceback(None)))
        with shared.locked():
            queue.end_spill(batch, extent)
            del batch, extent  # or they would stay while this thread waits
            shared.notify()
