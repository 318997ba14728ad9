"""Standard modules that take 5 ms or more to import, and that most runs never need. Each comes at its first use."""

from typing import TYPE_CHECKING

__all__ = ["asyncio", "logging", "multiprocessing", "tempfile"]

if TYPE_CHECKING:
    import asyncio
    import logging
    import multiprocessing.process
    import tempfile
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(name)
        return globals().setdefault(name, __import__(name))
