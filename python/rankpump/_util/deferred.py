"""Standard modules that are slow to import. `deferred.asyncio` imports that one when it is first used."""

from typing import TYPE_CHECKING

__all__ = ["asyncio", "fcntl", "json", "logging", "multiprocessing", "resource", "subprocess", "tempfile"]

if TYPE_CHECKING:
    import asyncio
    import fcntl
    import json
    import logging
    import multiprocessing.process
    import resource
    import subprocess
    import tempfile
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(name)
        return globals().setdefault(name, __import__(name))
