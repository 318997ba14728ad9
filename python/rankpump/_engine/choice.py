"""Picks the Rust engine or the Python one, and starts it."""

from __future__ import annotations

import os

from rankpump import __version__
from rankpump._engine.interface import Engine, temporary_folder
from rankpump._results.errors import Error


def choose(name: str | None) -> str:
    """Resolves a request to "rust" or "python"."""
    origin = "engine" if name is not None else "RANKPUMP_ENGINE"
    if name is None:
        name = os.environ.get("RANKPUMP_ENGINE") or "auto"
    if name not in ("auto", "rust", "python"):
        raise ValueError(f"{origin} must be 'auto', 'rust' or 'python', not {name!r}")
    if name == "python":
        return name
    advice = "reinstall rankpump, or choose the Python engine with RANKPUMP_ENGINE=python"
    try:
        import rankpump._rust as extension
    except ImportError as error:
        if not isinstance(error, ModuleNotFoundError) or error.name != "rankpump._rust":
            raise Error(f"the Rust engine cannot be loaded ({error}): {advice}") from error
        if name == "rust":
            raise Error("this installation has no Rust engine: install a wheel that has it, or cargo first") from None
        _note_fallback()
        return "python"
    version = getattr(extension, "VERSION", "unknown")
    if version != __version__:
        raise Error(f"the Rust engine is version {version}, but the package is {__version__}: {advice}")
    return "rust"


_fallback_noted = False


def _note_fallback() -> None:
    global _fallback_noted
    if not _fallback_noted:
        _fallback_noted = True
        import logging

        logging.getLogger("rankpump").info("the Rust engine is not installed, so rankpump uses its Python engine")


def start(name: str, max_line: int) -> Engine:
    # Private: it lets the tests run the reader that Windows needs on any system.
    thread_reader = os.environ.get("_RANKPUMP_THREAD_READER") == "1"
    if name == "rust":
        from rankpump._rust import Engine as RustEngine

        return RustEngine(max_line, temporary_folder(), thread_reader)
    from rankpump._engine.python.engine import Engine as PythonEngine

    return PythonEngine(max_line, temporary_folder(), thread_reader)
