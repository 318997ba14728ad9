"""The package's logger."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger


def logger() -> "Logger":
    import logging  # deferred: it is slow to import, and a healthy job logs nothing

    return logging.getLogger("rankpump")
