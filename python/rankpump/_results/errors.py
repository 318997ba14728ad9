"""The exceptions that carry no `Result`. result.py has the other two."""


class Error(Exception):
    """The base of rankpump's own exceptions."""

    __module__ = "rankpump"


class StateError(Error, RuntimeError):
    """The call does not fit the moment: after `close`, in a forked child, or inside a sink."""


class NotInitializedError(Error, RuntimeError):
    """The `Job` has no ranks to act on: no `reconfigure` has succeeded, or one is under way."""

    __module__ = "rankpump"


class HandshakeError(Error):
    """Some ranks did not print their marker. `missing` has their numbers."""

    __module__ = "rankpump"
    missing: list[int]
    timed_out: bool
