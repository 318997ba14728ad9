"""Keeps a rank's pseudo-terminals open if we die, so that the rank can still print while it saves.

The watchdog cannot do that: unlike a pipe's other end, a terminal's master cannot be opened again.
"""

import subprocess

from rankpump._os.watchdog_script import TRAP

# The masters come as stdout and stderr. They are non-blocking, so `cat` also fails when there is just nothing to read.
_SCRIPT = f"""{TRAP}
exec 3<&1 4<&2 >/dev/null 2>&1; cd /; read -r _
drain() {{
  while :; do case $(LC_ALL=C cat 2>&1 >/dev/null) in *temporarily*) sleep 0.02 || sleep 1 ;; *) break ;; esac; done
}}
drain <&3 & drain <&4"""


def start_keeper(masters: list[int]) -> subprocess.Popen[bytes]:
    """Starts a shell that begins to read one or two masters when its stdin ends. Kill it when the rank has ended."""
    return subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT], stdin=subprocess.PIPE, stdout=masters[0], stderr=masters[-1], start_new_session=True
    )
