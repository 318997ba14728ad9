"""Takes over from Python's file objects, with the bytes that they have buffered, and without blocking.

A buffered object reaches its raw file through ordinary attributes. Shadowing them for a moment makes the raw file
look finished, or makes it accept anything, and the object then gives up exactly what it holds.
"""

import contextlib
import gc
import io
import os
from collections.abc import Iterator, Mapping
from typing import Any

from rankpump._os.files import close_all
from rankpump._os.process import Readable


@contextlib.contextmanager
def _shadowing(raw: object, **methods: object) -> Iterator[None]:
    vars(raw).update(methods)
    try:
        yield
    finally:
        for name in methods:
            delattr(raw, name)


def binary_reader_of(file: Any) -> io.BufferedReader | None:
    """Gives the file's `BufferedReader`, unless it has none, or some of what was read is held as text above it."""
    binary: object = file.buffer if type(file) is io.TextIOWrapper else file
    if type(binary) is not io.BufferedReader:
        return None
    if binary is not file:
        try:
            file.reconfigure(errors=file.errors)  # this changes nothing, and is refused once text has been decoded
        except io.UnsupportedOperation:
            return None
    return binary


def peek_buffer(file: io.BufferedReader) -> bytes:
    """Gives what it holds, and leaves that there."""
    shadows: dict[str, object] = file.raw.__dict__  # `_shadowing` would take several times as long, for each rank
    try:
        shadows["readinto"] = lambda _: 0
        return bytes(file.peek())
    finally:
        shadows.pop("readinto", None)


def unread(file: Any) -> bytes:
    """Takes what has been read from the descriptor but not yet from the object."""
    binary = file.buffer if isinstance(file, io.TextIOWrapper) else file
    buffered = b""
    with contextlib.ExitStack() as stack:
        if isinstance(binary, io.BufferedReader | io.BufferedRandom):
            stack.enter_context(_shadowing(binary.raw, readinto=lambda _: 0, readall=bytes))
            buffered = binary.read()
        elif isinstance(binary, io.FileIO):
            stack.enter_context(_shadowing(binary, read=lambda size=-1: b""))
        else:
            return b""
        return buffered if binary is file else _undecode(file) + buffered


def _undecode(file: io.TextIOWrapper) -> bytes:
    # The decoder may hold half a character, or a CR that could begin a CRLF. Only the collector can reach it.
    held = b""
    for decoder in gc.get_referents(file):
        if hasattr(decoder, "decode") and hasattr(decoder, "getstate"):
            held, flags = decoder.getstate()
            if isinstance(decoder, io.IncrementalNewlineDecoder) and flags & 1:
                held = b"\r" + held
            decoder.reset()
    errors = "surrogateescape" if file.errors == "surrogateescape" else "replace"
    text = file.read()
    return (text.encode(file.encoding, errors) if text else b"") + held


def unwritten(file: Any) -> bytes:
    """Takes what has been written to the object but not yet to the descriptor."""
    binary = file.buffer if isinstance(file, io.TextIOWrapper) else file
    collected = io.BytesIO()
    with _shadowing(getattr(binary, "raw", binary), write=collected.write):
        file.flush()
    return collected.getvalue()


def take_files(files: Mapping[str, Readable]) -> dict[str, tuple[int, bytes]]:
    """Takes over all the files or none. Gives each one's descriptor, and what its object had buffered."""
    objects = {name: file for name, file in files.items() if not isinstance(file, int)}
    taken = {name: (file, b"") for name, file in files.items() if isinstance(file, int)}
    copies: dict[str, int] = {}
    try:
        for name, file in objects.items():
            copies[name] = os.dup(file.fileno())
        for name, file in objects.items():
            taken[name] = copies[name], unwritten(file) if name == "stdin" else unread(file)
            file.close()
    except BaseException:
        close_all(copies)
        raise
    return taken
