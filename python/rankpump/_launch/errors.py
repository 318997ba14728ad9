"""Errors that say a rank could not be started."""

from __future__ import annotations

import errno

from rankpump._launch.scripts import HAS_TERMINAL

SSH_FAILED = 255
"""The status with which ssh says that the failure is its own."""

_CANNOT_START, _CANNOT_REACH = "cannot start", "cannot reach"


def cannot_start(error: OSError, program: str) -> OSError:
    """The built-in kind that a caller expects, with a message that names the program."""
    return OSError(error.errno, f"{_CANNOT_START} the program ({error.strerror})", program)


def is_start_failure(error: OSError) -> bool:
    return (error.strerror or "").startswith((_CANNOT_START, _CANNOT_REACH))


def cannot_start_on(host: str, code: int, message: str) -> OSError:
    """`code` is that of an ssh session that ended before its rank began."""
    message = message.strip() or f"ssh ended with code {code} and no message"
    if code == HAS_TERMINAL:
        return OSError(
            errno.EINVAL, f"{_CANNOT_START} on {host}: ssh gave it a terminal; put -T last in the ssh command"
        )
    if code == 127:
        return FileNotFoundError(errno.ENOENT, f"{_CANNOT_START} on {host}: {message}")
    if code == 126:
        return OSError(errno.EINVAL, f"{_CANNOT_START} on {host}: {message}")
    return ConnectionError(errno.EHOSTUNREACH, f"{_CANNOT_REACH} {host}: {message}")
