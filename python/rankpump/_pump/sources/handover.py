"""Takes descriptors over from the file objects that a user has given us."""

import contextlib
import os
from collections.abc import Mapping
from typing import Protocol

from rankpump._os import buffers


class _File(Protocol):
    def fileno(self) -> int: ...
    def close(self) -> None: ...


Readable = int | _File


def take_files(files: Mapping[str, Readable]) -> dict[str, tuple[int, bytes]]:
    """Each file's descriptor, now ours, and what its object had buffered. It takes all of them or none."""
    objects = {name: file for name, file in files.items() if not isinstance(file, int)}
    taken = {name: (file, b"") for name, file in files.items() if isinstance(file, int)}
    with contextlib.ExitStack() as undo:
        copies = {}
        for name, file in objects.items():
            copies[name] = os.dup(file.fileno())
            undo.callback(os.close, copies[name])
        for name, file in objects.items():
            taken[name] = copies[name], buffers.unwritten(file) if name == "stdin" else buffers.unread(file)
            file.close()
        undo.pop_all()
    return taken
