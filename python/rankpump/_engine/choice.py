"""Picks the Rust engine or the Python one, and starts it."""

import functools
import os
from typing import Literal

from rankpump._engine.interface import Engine, load_extension
from rankpump._model.errors import Error
from rankpump._os.host import refuse_patched, temporary_folder
from rankpump._util import deferred
from rankpump._util.clock import unix_time

EngineName = Literal["auto", "rust", "python"]


def choose(name: str | None) -> Literal["rust", "python"]:
    """Resolves a request to "rust" or "python"."""
    origin = "engine" if name is not None else "RANKPUMP_ENGINE"
    if name is None:
        name = os.environ.get("RANKPUMP_ENGINE") or "auto"
    if name not in ("auto", "rust", "python"):
        raise ValueError(f"{origin} must be 'auto', 'rust' or 'python', not {name!r}")
    if name != "python" and load_extension():
        return "rust"
    if name == "rust":
        raise Error("this installation has no Rust engine: install a wheel that has it, or cargo first")
    if name == "auto":
        _log_fallback_once()
    return "python"


@functools.cache
def _log_fallback_once() -> None:
    deferred.logging.getLogger("rankpump").info("the Rust engine is not installed, so rankpump uses its Python engine")


def start(name: str, max_line: int) -> Engine:
    refuse_patched("threading")
    # This variable is private. It lets the tests run the reader that Windows needs on any system.
    thread_reader = os.environ.get("_RANKPUMP_THREAD_READER") == "1"
    if name == "rust" and (extension := load_extension()):
        return extension.Engine(max_line, temporary_folder(), thread_reader, unix_time())
    from rankpump._engine.python.engine import Engine as PythonEngine  # deferred: most launchers never need it

    refuse_patched("select")
    return PythonEngine(max_line, temporary_folder(), thread_reader)
