"""In place of `submitit.core.utils.copy_process_streams`."""

import codecs
import contextlib
import os
import sys
from subprocess import Popen
from typing import IO, Any

from rankpump._os import buffers
from rankpump._os.descriptors import blocking_mode_kept
from rankpump._pump.pump import Pump
from rankpump._sinks.lines import Lines


class _Chunks(Lines):
    """Gives the bytes as they were read, so that the caller's own thread writes them, as in the original."""

    _form = "exact"


def copy_process_streams(process: Popen[Any], stdout: IO[str], stderr: IO[str], verbose: bool = False) -> None:
    """Copies the process's stdout and stderr, as text, until both end; with `verbose`, to ours too.

    It neither waits for the process nor closes its pipes. Bytes that are not UTF-8 are replaced.
    """
    if process.stdout is None or process.stderr is None:
        raise RuntimeError("the process needs a pipe for stdout and one for stderr")
    pipes = {"stdout": process.stdout, "stderr": process.stderr}
    writers = {"stdout": [stdout, sys.stdout], "stderr": [stderr, sys.stderr]}
    decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in pipes}

    def copy(name: str, data: bytes, is_last: bool = False) -> None:
        if text := decoders[name].decode(data, is_last):
            for writer in writers[name][: 2 if verbose else 1]:
                writer.write(text)
                writer.flush()

    with contextlib.ExitStack() as stack:
        for name, pipe in pipes.items():
            copy(name, buffers.unread(pipe))
            stack.enter_context(blocking_mode_kept(pipe.fileno()))
        chunks = _Chunks()
        pump = stack.enter_context(Pump(chunks))
        stack.callback(chunks.close)
        pump.add_pipes(*(stack.enter_context(open(os.dup(pipe.fileno()), "rb", 0)) for pipe in pipes.values()))
        for chunk in chunks:
            copy(chunk.stream, chunk.data)
    for name in pipes:
        copy(name, b"", is_last=True)
