"""Notes when each write's bytes were read and where they went."""

import io
import os

from rankpump._engine.interface import END
from rankpump._engine.python.queue.batch import Weighted
from rankpump._os import files
from rankpump._results.folder_format import IndexEntries


class Index:
    def __init__(self, path: str, start: float) -> None:
        self._path, self._entries = path, IndexEntries(start)
        self._descriptor: int | None = None  # it is open only while logs are, so that the folder can then be deleted
        self._sizes: dict[io.FileIO, int] = {}  # of each open file, from its first write on

    def add(self, records: list[Weighted], file: io.FileIO) -> None:
        """Call it before the records are written to `file`. A stream's end gets an entry of no length."""
        size = self._sizes.pop(file, None) or os.fstat(file.fileno()).st_size
        for _, tag, time, data, _ in records:
            self._entries.add(time, tag, size, len(data))
            size += len(data)
        if records[-1][0] != END:
            self._sizes[file] = size

    def write(self) -> None:
        """While its file is missing, entries are dropped. The facade makes it again."""
        if self._descriptor is None and os.path.exists(self._path):
            self._descriptor = files.open_to_append(self._path)
        entries = self._entries.take()
        if self._descriptor is not None:
            files.write_all(self._descriptor, entries)

    def close(self) -> None:
        """The next write opens its path again."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
