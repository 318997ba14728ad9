"""What this system can do, for the layers above, which never ask which system it is."""

import sys

HAS_POSIX_SHELL = sys.platform != "win32"
"""It has /bin/sh, sessions, named pipes and the variable PWD. Hosts by ssh and stacks need them."""
ENGINE_STARTS_RANKS = sys.platform == "linux"
"""Elsewhere `Popen` does. On macOS a new pipe is inheritable for a moment, so it could leak into a rank."""
ENGINE_WRITES_ANY_DESCRIPTOR = sys.platform != "win32"
"""On Windows the Rust engine knows handles, and not descriptors."""
FILES_TO_WATCH_AN_EXIT = int(sys.platform == "linux")
"""Linux needs a pidfd for each rank."""
RANK_VARIABLES = {"PYTHONIOENCODING": "utf-8"} if sys.platform == "win32" else {}
"""Defaults that only this system needs. On Windows, Python would write the ANSI code page into a pipe."""
