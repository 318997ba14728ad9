"""Points the stdout and stderr of this process at two pipes, for Python code and C code alike."""

import contextlib
import io
import os
import sys
from typing import Any

_UNBUFFERED = 4 if sys.platform == "win32" else 2  # C's _IONBF

_replaced: list[object] = []
"""The earlier `sys.stdout` and `sys.stderr`. If one were collected, it could close its descriptor."""


class _PromptWriter(io.BufferedWriter):
    """Flushes each write, so that bytes given to `sys.stdout.buffer` are not held back either."""

    def write(self, data: Any) -> int:
        count = super().write(data)
        self.flush()
        return count


def redirect(stdout: int, stderr: int) -> None:
    """Makes these two descriptors the stdout and stderr, and closes them."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    for original in (sys.__stdout__, sys.__stderr__):  # a log handler may go on writing to these
        with contextlib.suppress(OSError, ValueError):
            if isinstance(original, io.TextIOWrapper):
                original.reconfigure(line_buffering=True)
    flush_c_stdout(disable_buffer=True)
    for target, descriptor in enumerate([_above_standard(stdout), _above_standard(stderr)], 1):
        os.dup2(descriptor, target)
        os.close(descriptor)
    # New objects, since the old may not lead to the descriptors, as under pytest or Jupyter or on a Windows console.
    _replaced.extend((sys.stdout, sys.stderr))
    writes_through = getattr(sys.__stdout__, "write_through", False)  # as after `python -u`
    sys.stdout, sys.stderr = _text_stream(1, writes_through), _text_stream(2, True)


def flush_c_stdout(disable_buffer: bool = False) -> None:
    """Flushes C's stdout. It can turn the buffer off; line mode is missing on Windows, and late in glibc."""
    with contextlib.suppress(ImportError, OSError, ValueError):  # a Python without ctypes, or linked statically
        import ctypes

        if sys.platform == "win32":
            library = ctypes.CDLL("ucrtbase")
            library.__acrt_iob_func.restype = ctypes.c_void_p
            file = ctypes.c_void_p(library.__acrt_iob_func(1))
        else:
            library = ctypes.CDLL(None)
            file = ctypes.c_void_p.in_dll(library, "stdout" if sys.platform == "linux" else "__stdoutp")
        library.fflush(file)
        if disable_buffer:
            library.setvbuf(file, None, _UNBUFFERED, ctypes.c_size_t(0))


def reset_buffers_after_fork() -> None:
    """Gives stdout and stderr new locks, since a sink's thread may have held the old ones at the fork."""
    for original in (sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            if original and type(buffer := original.buffer) is io.BufferedWriter:
                io.BufferedWriter.__init__(buffer, buffer.raw)


def _above_standard(descriptor: int) -> int:
    """Moves a descriptor above 2. A pipe gets a lower number if the launcher runs with that one closed."""
    if descriptor > 2:
        return descriptor
    copy = _above_standard(os.dup(descriptor))
    os.close(descriptor)
    return copy


def _text_stream(descriptor: int, writes_through: bool) -> io.TextIOWrapper:
    """Makes a stream with the same `name` and `mode` as the one that Python itself makes."""
    raw = io.FileIO(descriptor, "w", closefd=False)
    raw.name = "<stdout>" if descriptor == 1 else "<stderr>"
    text = io.TextIOWrapper(
        _PromptWriter(raw), "utf-8", "backslashreplace", line_buffering=True, write_through=writes_through
    )
    vars(text)["mode"] = "w"
    return text
