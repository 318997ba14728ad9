"""The `rankpump` command."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from collections.abc import Sequence

USAGE, CANNOT_EXECUTE, NOT_FOUND, INTERRUPTED = 2, 126, 127, 130


def main(argv: Sequence[str] | None = None) -> int:
    # What the command makes, it mostly keeps until the end. So collect seldom, and not at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    _fill_closed_stdio()
    from rankpump._cli import messages
    from rankpump._results.errors import Error

    try:
        from rankpump._cli.arguments import parse

        options = parse(sys.argv[1:] if argv is None else argv)
        if options.action == "run":
            from rankpump._cli.run import run

            return run(options)
        from rankpump._cli.follow import follow

        return follow(options)
    except KeyboardInterrupt:  # before our handlers are set, or after
        return INTERRUPTED
    except OSError as error:
        from rankpump._launch.errors import is_start_failure

        messages.say(messages.describe(error))
        return (
            USAGE
            if not is_start_failure(error)
            else NOT_FOUND
            if isinstance(error, FileNotFoundError)
            else CANNOT_EXECUTE
        )
    except (Error, ValueError, NotImplementedError) as error:
        messages.say(str(error))
        return USAGE


def _fill_closed_stdio() -> None:
    """Or the first pipe that we open would become our stdin or stdout."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:
            os.open(os.devnull, os.O_RDWR)
