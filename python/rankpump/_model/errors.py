"""The exceptions that carry no result."""

import re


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


class OptionError(ValueError):
    """A bad argument. Its message has keywords in backticks, so that the command can name flags instead."""

    def with_flags(self) -> str:
        return re.sub(r"`([a-z_]+)`", lambda found: "--" + found[1].replace("_", "-"), str(self))


class StartError(OSError):
    """A rank cannot be started. Each kind below is also the built-in error that a caller expects."""


class ProgramNotFoundError(StartError, FileNotFoundError):
    pass


class ProgramDeniedError(StartError, PermissionError):
    pass


class HostUnreachableError(StartError, ConnectionError):
    pass


BAD_USAGE = 2
_EXIT_STATUSES = {ProgramNotFoundError: 127, StartError: 126, HandshakeError: 1}  # the first two are a shell's


def exit_status_for(error: BaseException) -> int:
    """Gives the status of a job whose ranks did not start or get ready. The nearest listed class decides."""
    return next((_EXIT_STATUSES[kind] for kind in type(error).__mro__ if kind in _EXIT_STATUSES), BAD_USAGE)


def cannot_start(error: OSError, program: str) -> StartError:
    kinds = {FileNotFoundError: ProgramNotFoundError, PermissionError: ProgramDeniedError}
    kind = next((ours for built_in, ours in kinds.items() if isinstance(error, built_in)), StartError)
    return kind(error.errno, f"cannot start the program ({error.strerror})", program)
