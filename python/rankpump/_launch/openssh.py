"""Tells whether an ssh command is OpenSSH's, and adds the options that a launcher needs."""

import contextlib
import os
import re
import subprocess

QUERY_TIMEOUT = 10.0


def version(program: str) -> tuple[int, int] | None:
    """None if it is not OpenSSH. One with another name is not even asked, since it could take the flag for anything."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if os.path.basename(program) == "ssh":
            said = subprocess.check_output([program, "-V"], input=b"", stderr=subprocess.STDOUT, timeout=QUERY_TIMEOUT)
            if found := re.match(rb"OpenSSH_(\d+)\.(\d+)", said):
                return int(found[1]), int(found[2])
    return None


def with_our_options(ssh: list[str], its_version: tuple[int, int]) -> list[str]:
    """The user's own options win: of two values for -o ssh takes the first, and of -T and -t the last."""
    # No prompt can be answered, since ssh has no terminal. A command in ssh's configuration would forbid ours.
    options = ["-oBatchMode=yes", "-oServerAliveInterval=15", *["-oRemoteCommand=none"] * (its_version >= (7, 6))]
    return [ssh[0], "-T", *(ssh[1:-1] if ssh[-1] == "--" else ssh[1:]), *options]
