"""The exceptions."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rankpump._results.result import Result
    from rankpump._sinks.base import Sink


class Error(Exception):
    """The base of rankpump's own exceptions."""

    __module__ = "rankpump"


class StateError(Error, RuntimeError):
    """The call does not fit the moment: after `close`, in a forked child, or inside a sink."""


class NotInitializedError(Error, RuntimeError):
    """The `Job` has no ranks to act on: no `reconfigure` has succeeded, or one is under way."""

    __module__ = "rankpump"


class SinkError(Error):
    """A sink failed and was detached. The ranks and the other sinks went on; `__cause__` says why it failed."""

    __module__ = "rankpump"
    sink: Sink
    result: Result


class HandshakeError(Error):
    """Some ranks did not print their marker. `missing` has their numbers."""

    __module__ = "rankpump"
    missing: list[int]
    timed_out: bool
