"""Notes when each write's bytes were read and where they went."""

import contextlib
import io
import os

from rankpump._engine.interface import Mishap
from rankpump._engine.python.queue.batch import Weighted
from rankpump._model.time_index import IndexEntries
from rankpump._os import files
from rankpump._text.kinds import END


class Index:
    def __init__(self, path: str, start: float) -> None:
        self._path, self._entries = path, IndexEntries(start)
        self._descriptor: int | None = None  # it is open only while logs are, so that the folder can then be deleted
        # By tag, the offset of a log's next byte and its position. They differ once its file is emptied or replaced.
        self._places: dict[int, tuple[int, int]] = {}

    def offset(self, tag: int, file: io.FileIO) -> int:
        """Gives the offset of a log's next byte. Call it before each write: a log begins where its file stands."""
        if tag not in self._places:
            self._places[tag] = (position := _position(file)), position
        return self._places[tag][0]

    def add(self, records: list[Weighted], length: int, file: io.FileIO) -> Mishap | None:
        """Notes that `length` of the records' bytes went into `file`. It reports a file that has been emptied."""
        kind, tag, time, _, _ = records[0]
        offset, expected = self._places[tag]
        if kind == END:
            self._entries.add(time, tag, self._places.pop(tag)[0], 0)
        if not length:
            return None
        position = end - length if (end := _position(file)) >= length else expected
        start = offset = offset + max(0, position - expected)  # bytes that somebody else has appended get offsets too
        self._places[tag] = start + length, position + length
        for _, _, time, data, _ in records:
            if size := min(len(data), start + length - offset):
                self._entries.add(time, tag, offset, size)
                offset += size
        return ("emptied", tag, start, position, None) if position < expected else None

    def write(self) -> None:
        """Writes the entries. What is refused waits for the next call, and is dropped if the file is missing."""
        if self._descriptor is None and self.is_behind() and os.path.exists(self._path):
            self._descriptor = files.open_to_append(self._path)
        if self._descriptor is not None:
            files.write_from(self._descriptor, self._entries.unwritten)
        self._entries.unwritten.clear()

    def is_behind(self) -> bool:
        return bool(self._entries.unwritten)

    def close(self) -> None:
        """Closes the file. The next write opens its path again."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def restart(self) -> None:
        """Begins afresh, after the facade has made the file again."""
        self.close()
        self._entries.drop_torn_entry()


def _position(file: io.FileIO) -> int:
    """Gives a file's position, or 0 for a device or a pipe."""
    with contextlib.suppress(OSError):
        return file.tell()
    return 0
