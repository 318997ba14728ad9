"""Notes when each write's bytes were read and where they went."""

import io
import os

from rankpump._engine.interface import END
from rankpump._engine.python.queue.batch import Weighted
from rankpump._results.folder_format import IndexEntries


class Index:
    def __init__(self, start: float) -> None:
        self.entries = IndexEntries(start)
        self._sizes: dict[io.FileIO, int] = {}  # of each open file, from its first write on

    def add(self, records: list[Weighted], file: io.FileIO) -> None:
        """Call it before the records are written to `file`. A stream's end gets an entry of no length."""
        size = self._sizes.pop(file, None) or os.fstat(file.fileno()).st_size
        for _, tag, time, data, _ in records:
            self.entries.add(time, tag, size, len(data))
            size += len(data)
        if records[-1][0] != END:
            self._sizes[file] = size
