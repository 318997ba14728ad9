"""Pickles of lines from version 0.1.0 look for their classes under this name."""

from rankpump._sinks.line import Chunk, Line, Origin

__all__ = ["Chunk", "Line", "Origin"]
