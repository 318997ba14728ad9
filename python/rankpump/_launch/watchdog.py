"""Ends the local ranks' sessions if their launcher is killed, since they would keep their GPUs."""

import contextlib
import functools
import sys

from rankpump._pump.pump_loop import Forked, PumpLoop
from rankpump._pump.table import RankEnded, RankState
from rankpump._util.waiting import Steps, Until, pause

# It ignores every signal that a scheduler may send to all of a job's processes.
TRAP = "trap '' HUP INT QUIT TERM TSTP PIPE USR1 USR2 XCPU ALRM VTALRM PROF"
WATCH = f"""\
{TRAP}
is_watched() {{ eval "[ -n \\"\\$live$1\\" ]"; }}
processes() {{
  cat /proc/[0-9]*/stat | sed -n 's/.*) [^Z] [0-9]* \\([0-9]*\\) \\([0-9]*\\) [-0-9 ]\\{{60,\\}}$/\\2 \\1/p'
}}
groups_of() {{
  if [ -r /proc/self/stat ]; then processes | sed -n "s/^$1 //p; s/.* $1\\$/$1/p"
  elif kill -s 0 -- "-$1"; then echo "$1"; fi
}}
while read -r verb id name; do
  case $verb in
    watch) all="$all $id"; eval "live$id=1" ;;
    ended) kill -s 0 -- "-$id" || unset "live$id" ;;
    left) [ -n "$(groups_of "$id")" ] || unset "live$id" ;;
    forget) unset "live$id" ;;
    dismiss) all=; break ;;
    session) is_watched "$id" && for group in $({{ echo "$id"; groups_of "$id"; }} | sort -u); do
      for signal in $name; do kill -s "$signal" -- "-$group" || kill -s "$signal" "$group"; done
    done ;;
    await) {{
      while is_watched "$id" && [ -n "$(groups_of "$id")" ]; do sleep 0.2 || sleep 1; done
      echo "$name gone"
    }} & ;;
    process) kill -s "$name" "$id" ;;
  esac
done 2>/dev/null
[ -z "$all" ] || {{ for id in $all; do echo "$id $id"; done; processes; }} 2>/dev/null | while read -r id group; do
  if is_watched "$id"; then kill -s KILL -- "-$group" 2>/dev/null; fi
done
"""
"""A shell script that obeys lines on its stdin, here and on other hosts.

`processes` lists the session and the group of each running process, where there is a /proc. `ended` and `left` both
forget a rank of which nothing is left; the first is quick enough for thousands, and looks only at the rank's own group.
The script's stdin ends when the launcher does, however that happens. It then kills the sessions that it watches.
"""

_TELLING_DELAY = 0.25  # it hears of the ranks that end within this time all at once

if sys.platform == "win32":
    from rankpump._os.job_object import Tree

    class Watchdog:
        """Windows closes our handles however we end, and closing the last handle of a Job Object can kill it."""

        def __init__(self, loop: PumpLoop) -> None:
            pass

        def watch(self, rank: RankState) -> None:
            if isinstance(rank.control, Tree):
                rank.control.job.kill_on_close(True)

        def dismiss(self, ranks: list[RankState]) -> None:
            for rank in ranks:
                if isinstance(rank.control, Tree) and not rank.is_running:
                    rank.control.job.kill_on_close(False)

else:
    import os

    class Watchdog:
        """A shell, which starts in a fraction of Python's time, in a process group of its own. Any call may block."""

        def __init__(self, loop: PumpLoop) -> None:
            read_end, write_end = os.pipe()
            self._pipe = open(write_end, "wb", buffering=0)  # noqa: SIM115 - closed by `dismiss`
            quiet = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_WRONLY, 0) for descriptor in (1, 2)]
            self._pid: int | None = None
            try:
                actions = [(os.POSIX_SPAWN_DUP2, read_end, 0), *quiet]
                self._pid = os.posix_spawn(
                    "/bin/sh", ["sh", "-c", WATCH], {"PATH": os.defpath}, file_actions=actions, setpgroup=0
                )
            except OSError as error:
                loop.warn(f"without /bin/sh ({error.strerror}), the ranks would outlive a killed launcher")
            os.close(read_end)
            self._ended: list[RankState] = []
            loop.subscribe(RankEnded, lambda event: self._ended.append(event.rank))
            loop.subscribe(Forked, lambda _: self._pipe.close())
            loop.run_in_background(self._tell_of_ends(loop))

        def watch(self, rank: RankState) -> None:
            self._tell("watch", [rank])

        def dismiss(self, ranks: list[RankState]) -> None:
            """If any of these ranks still runs, it kills the groups that it knows before it ends."""
            self._write("" if any(rank.is_running for rank in ranks) else "dismiss\n")
            with contextlib.suppress(OSError):
                self._pipe.close()
            if self._pid:
                with contextlib.suppress(ChildProcessError):  # the launcher ignores SIGCHLD
                    os.waitpid(self._pid, 0)

        def _tell_of_ends(self, loop: PumpLoop) -> Steps[None]:
            """The shell then forgets the groups that are empty, since their numbers may be reused."""
            while (yield Until(lambda: self._ended)):
                yield from pause(_TELLING_DELAY)
                ended, self._ended = self._ended, []
                yield from loop.on_helper("watchdog", functools.partial(self._tell, "ended", ended))

        def _tell(self, verb: str, ranks: list[RankState]) -> None:
            for rank in ranks:
                if rank.control:
                    self._write(f"{verb} {rank.control.process.pid}\n")

        def _write(self, line: str) -> None:
            """A pipe takes a short write whole, so the lines of two threads cannot mix."""
            with contextlib.suppress(OSError, ValueError):  # it has died, or been dismissed
                self._pipe.write(line.encode())
