"""Keeps batches in unlinked temporary files."""

import marshal

from rankpump._engine.python.queue.batch import Batch
from rankpump._util.spool import Spool


class Extent:
    """Where one batch lies on disk. Making it writes the batch there."""

    def __init__(self, batch: Batch, spool: Spool) -> None:
        self.size = batch.size
        self.place = spool.store(marshal.dumps(batch.records))

    def load(self) -> Batch:
        batch = Batch()
        batch.records = marshal.loads(self.place.take())
        return batch
