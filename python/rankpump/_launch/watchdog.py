"""Ends the local ranks' groups if the command is killed, since they would keep their GPUs."""

import contextlib
import sys
from collections.abc import Callable

from rankpump._pump.table import RankState

TRAP = "trap '' HUP INT QUIT TERM TSTP PIPE USR1 USR2"
WATCH = f"""\
{TRAP}
is_watched() {{ eval "[ -n \\"\\$live$1\\" ]"; }}
while read -r verb id name; do
  case $verb in
    watch) all="$all $id"; eval "live$id=1" ;;
    ended) kill -s 0 -- "-$id" || unset "live$id" ;;
    forget) unset "live$id" ;;
    dismiss) all=; break ;;
    group) if is_watched "$id"; then kill -s "$name" -- "-$id" || kill -s "$name" "$id"; fi ;;
    process) kill -s "$name" "$id" ;;
  esac
done 2>/dev/null
for id in $all; do
  if is_watched "$id"; then kill -s KILL -- "-$id" 2>/dev/null; fi
done
"""
"""A shell script that obeys lines on its stdin, here and on other hosts.

Its stdin ends when the launcher does, however that happens. It then kills the groups that it watches.
"""

if sys.platform == "win32":
    from rankpump._os.job_object import Tree

    class Watchdog:
        """Windows closes our handles however we end, and closing the last handle of a Job Object can kill it."""

        def __init__(self, warn: Callable[[str], None]) -> None:
            pass

        def watch(self, rank: RankState) -> None:
            if isinstance(rank.control, Tree):
                rank.control.job.kill_on_close(True)

        def note_ended(self, ranks: list[RankState]) -> None:
            pass

        def dismiss(self, ranks: list[RankState]) -> None:
            for rank in ranks:
                if isinstance(rank.control, Tree) and not rank.is_running:
                    rank.control.job.kill_on_close(False)

else:
    import os

    class Watchdog:
        """A shell, which starts in a fraction of Python's time, in a process group of its own. Any call may block."""

        def __init__(self, warn: Callable[[str], None]) -> None:
            read_end, write_end = os.pipe()
            self._pipe = open(write_end, "wb")  # noqa: SIM115 - closed by `dismiss`
            quiet = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_WRONLY, 0) for descriptor in (1, 2)]
            self._pid: int | None = None
            try:
                actions = [(os.POSIX_SPAWN_DUP2, read_end, 0), *quiet]
                self._pid = os.posix_spawn("/bin/sh", ["sh", "-c", WATCH], {}, file_actions=actions, setpgroup=0)
            except OSError as error:
                warn(f"without /bin/sh ({error.strerror}), the ranks would outlive a killed launcher")
            os.close(read_end)

        def watch(self, rank: RankState) -> None:
            self._tell("watch", [rank])

        def note_ended(self, ranks: list[RankState]) -> None:
            """It forgets the groups that are empty, since their numbers may be reused."""
            self._tell("ended", ranks)

        def dismiss(self, ranks: list[RankState]) -> None:
            """If any of these ranks still runs, it kills the groups that it knows before it ends."""
            self._write("" if any(rank.is_running for rank in ranks) else "dismiss\n")
            with contextlib.suppress(OSError):
                self._pipe.close()
            if self._pid:
                os.waitpid(self._pid, 0)

        def _tell(self, verb: str, ranks: list[RankState]) -> None:
            self._write("".join(f"{verb} {rank.control.process.pid}\n" for rank in ranks if rank.control))

        def _write(self, lines: str) -> None:
            with contextlib.suppress(OSError, ValueError):  # it has died, or been dismissed
                self._pipe.write(lines.encode())
                self._pipe.flush()
