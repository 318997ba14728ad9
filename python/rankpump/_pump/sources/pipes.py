"""Ranks that are only descriptors or file objects, with no process of ours."""

import functools
import io
import os
import stat
from collections.abc import Callable, Mapping, Sequence

from rankpump._engine.interface import Engine
from rankpump._model.rank import Rank
from rankpump._model.sink import Sink
from rankpump._os.buffers import take_files
from rankpump._os.descriptors import access_mode
from rankpump._os.interruptible import CancellableReader, reader_for, suits_engine
from rankpump._os.process import Readable
from rankpump._pump.flushing import Flushing
from rankpump._pump.intake import Intake, Sources
from rankpump._state.pump_loop import PumpLoop
from rankpump._state.rank_state import StreamFacts
from rankpump._util import checks

_FULL_SINK_CHECK = 0.02


class Pipes:
    """What the engine cannot read, such as a regular file, is relayed: a thread reads it and feeds the engine."""

    def __init__(self, engine: Engine, loop: PumpLoop, intake: Intake) -> None:
        self._engine, self._loop, self._intake = engine, loop, intake
        self._unread_files: set[int] = set()  # the relayed streams that are regular files, until they are read
        loop.subscribe(Flushing, self._on_flushing)

    def add(
        self,
        files: Mapping[str, Readable],
        number: int | None,
        label: str | None,
        terminate: Callable[[], object] | None,
        place: tuple[int, str] | None = None,
        own_sinks: Sequence[Sink] = (),
    ) -> Rank:
        """`place` is the rank's local number and its host."""
        checks.terminate_function(terminate)
        descriptors = {name: _descriptor_of(name, file) for name, file in files.items()}
        if len(set(descriptors.values())) < len(descriptors):
            raise ValueError("stdout and stderr are the same descriptor: give it once")
        relayed = [name for name, descriptor in descriptors.items() if not suits_engine(descriptor)]
        regular = [name for name in relayed if stat.S_ISREG(os.fstat(descriptors[name]).st_mode)]
        readers: dict[str, CancellableReader] = {}

        def take() -> Sources:
            taken = take_files(files)
            readers.update((name, reader_for(taken[name][0])) for name in relayed)
            return {name: (None if name in relayed else descriptor, head) for name, (descriptor, head) in taken.items()}

        def start_relays() -> None:
            self._unread_files.update(map(rank.stream_key, regular))
            for name, reader in readers.items():
                stream = rank.streams[name].facts
                rank.cleanups.append(reader.cancel)
                try:
                    self._loop.start_helper("relay", functools.partial(self._relay, stream, reader))
                except RuntimeError as error:  # no thread could start
                    self._end(stream, reader, error)

        rank = self._intake.reserve(number, label, own_sinks)
        rank.terminate = terminate
        rank.local_rank, rank.host = place or (rank.number, None)
        self._intake.admit(rank, files, take, then=start_relays)
        return rank.handle

    def _relay(self, stream: StreamFacts, reader: CancellableReader) -> None:
        try:
            while data := reader.read():
                while not self._engine.feed(stream.key, data, False) and reader.pause(_FULL_SINK_CHECK):
                    data = b""
        except (OSError, ValueError) as error:
            self._end(stream, reader, error)
        else:
            self._end(stream, reader, None)

    def _end(self, stream: StreamFacts, reader: CancellableReader, error: Exception | None) -> None:
        if error:
            self._loop.warn(f"cannot read the {stream.name} of rank {stream.rank.number}: {error}")
        reader.close()
        self._engine.end_streams([stream.key], "error" if error else "eof", 0, 0)
        self._loop.post(lambda: self._unread_files.discard(stream.key))

    def _on_flushing(self, event: Flushing) -> None:
        unread = set(self._unread_files)
        event.conditions.append(lambda: unread.isdisjoint(self._unread_files))


def _descriptor_of(name: str, file: Readable) -> int:
    if type(file).__module__.startswith("asyncio."):
        raise TypeError(
            f"{name} is read by asyncio already: give the process one end of an os.pipe(), and us the other"
        )
    if isinstance(file, bool) or not (isinstance(file, int) or hasattr(file, "fileno")):
        raise TypeError(f"{name} must be a descriptor or a file object, not {file!r}; follow() takes paths")
    binary = file.buffer if isinstance(file, io.TextIOWrapper) else file
    if isinstance(binary, io.BufferedIOBase) and not hasattr(binary, "raw"):
        raise TypeError(f"{name} is not a plain file, so its descriptor would give other bytes than it does: {file!r}")
    try:
        descriptor = file if isinstance(file, int) else file.fileno()
        os.fstat(descriptor)
    except (OSError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} has no open descriptor: {file!r} ({error})") from None
    if access_mode(descriptor) == os.O_WRONLY:
        raise ValueError(f"{name} is open for writing only: give the pipe's other end")
    return descriptor
