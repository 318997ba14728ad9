"""The exceptions that carry no result."""


class Error(Exception):
    """The base of rankpump's own exceptions."""

    __module__ = "rankpump"


class StateError(Error, RuntimeError):
    """The call is not allowed at this moment. It is also a `RuntimeError`.

    Examples are adding a rank after `close`, using a pump in a forked child, calling `wait` or `close` inside a
    callback, and forgetting a rank that has not ended.
    """

    __module__ = "rankpump"


class NotInitializedError(Error, RuntimeError):
    """The `Job` has no ranks to act on: no `reconfigure` has succeeded, or one is under way."""

    __module__ = "rankpump"


class HandshakeError(Error):
    """Some ranks ended, or ran out of time, before they printed their marker. The message quotes their last output."""

    __module__ = "rankpump"
    missing: list[int]
    """The numbers of those ranks."""
    timed_out: bool
    """True if the time ran out, and False if a rank ended first."""
