"""Pickles of errors from version 0.1.0 look for their classes under this name."""

from rankpump._results.names import StateError

__all__ = ["StateError"]
