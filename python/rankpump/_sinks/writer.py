"""Writes text or bytes to a destination, in its encoding and in turn with other writers."""

import contextlib
import io
import os

from rankpump._engine.interface import TextHelpers, Turn
from rankpump._engine.python.sys import write_some
from rankpump._engine.turns import turn_for
from rankpump._os import threads
from rankpump._os.abilities import ENGINE_WRITES_ANY_DESCRIPTOR
from rankpump._os.host import keep_freed_memory
from rankpump._sinks.destination import Destination
from rankpump._sinks.queue import Consumer
from rankpump._util import checks
from rankpump._util.cached import cached_property


class Writer:
    """Writes a sink's output. A binary destination gets back the bad bytes of text decoded with `errors`."""

    def __init__(self, destination: Destination, source_encoding: str, engine: TextHelpers) -> None:
        self.errors = "replace" if destination.is_text else "surrogateescape"
        self.is_cancelled = False
        self.written = 0  # bytes, or characters for an object that takes text
        self._destination, self._engine = destination, engine
        self._encoding = destination.encoding if destination.is_text else source_encoding.removesuffix("-sig")
        # We write past the object's buffer. A write stuck in there would hold the buffer's lock, and so block the
        # launcher's own prints and the interpreter's exit.
        self._descriptor = None if destination.descriptor is None else destination.duplicate()
        terminal = None if destination.terminal is None else destination.descriptor
        self._blocking = None if terminal is None else os.dup(terminal)

    @cached_property
    def _turn(self) -> Turn:
        """The destination's lock. The writing thread looks it up, since Ctrl-C must not interrupt that."""
        return turn_for(self._destination.identity)

    def write(self, text: str, as_is: bool = False) -> None:
        destination = self._destination
        if self._descriptor is not None or not destination.is_text:
            text = text if as_is or destination.newline == "\n" else text.replace("\n", destination.newline)
            self.write_bytes(self.encode(text))
        elif text and not self.is_cancelled:
            if self._encoding and not text.isascii():
                text = self.encode(text).decode(self._encoding)
            with self._turn:
                checks.has_run("write", destination.file.write(text), "give a plain file")
                self._flush()
            self.written += len(text)

    def write_flood(self, text: str, data: bytes) -> None:
        """Writes text and then much data to a terminal. It blocks, since waiting by `poll` takes 50% more CPU.

        If the terminal is paused, this thread alone is held up, and a cancel takes effect after the present write.
        """
        for part in (self.encode(text.replace("\n", self._destination.newline)), data):
            self.write_bytes(part, self._blocking)

    def write_bytes(self, data: bytes, descriptor: int | None = None) -> None:
        written = 0
        with self._turn:
            while written < len(data) and not self.is_cancelled:
                count = self._write_some(descriptor or self._descriptor, data, written)
                written, self.written = written + count, self.written + count

    def write_if_ready(self, text: str) -> None:
        """Writes a few bytes that tidy a terminal, even after a cancel. It waits 0.1 s at most for room."""
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                parts = [memoryview(text.encode())]
                if not write_some(self._descriptor, parts):
                    os.write(self._descriptor, parts[0])

    def close(self) -> None:
        for descriptor in (self._descriptor, self._blocking):
            if descriptor is not None:
                os.close(descriptor)

    def encode(self, text: str) -> bytes:
        try:
            return text.encode(self._encoding or "utf-8", self.errors)
        except UnicodeEncodeError:
            return text.encode(self._encoding or "utf-8", "replace")

    def _write_some(self, descriptor: int | None, data: bytes, start: int) -> int:
        if descriptor is None:
            file = self._destination.file
            checks.has_run("write", count := file.write(data[start:]), "give a plain file")
            self._flush()
            return (count or 0) if isinstance(file, io.RawIOBase) else len(data) - start
        if ENGINE_WRITES_ANY_DESCRIPTOR:
            return self._engine.write_some(descriptor, data, start)
        return write_some(descriptor, [memoryview(data)[start:]])

    def _flush(self) -> None:
        if flush := getattr(self._destination.file, "flush", None):
            flush()


class WritingConsumer(Consumer):
    """The base of the consumers that write to a destination."""

    def __init__(self, destination: Destination, encoding: str, engine: TextHelpers) -> None:
        self._destination, self._encoding = destination, encoding
        self._writer = Writer(destination, encoding, engine)
        self.draws_on_terminal = destination.terminal is not None

    def begin(self) -> None:
        keep_freed_memory()
        if self._destination.descriptor is not None:
            threads.block_io_signals()

    def progress(self) -> object:
        return self._writer.written

    def give_up(self) -> int:
        self._writer.is_cancelled = True
        return self.undelivered_bytes

    def close(self) -> None:
        self._writer.close()
