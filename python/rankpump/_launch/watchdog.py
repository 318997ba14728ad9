"""Ends the local ranks' sessions if their launcher is killed, since they would keep their GPUs."""

import contextlib
import functools
import sys

from rankpump._pump.pump_loop import Forked, PumpLoop
from rankpump._pump.table import RankEnded, RankState
from rankpump._util.waiting import Steps, Until, pause

# It ignores every signal that a scheduler may send to all of a job's processes.
TRAP = "trap '' HUP INT QUIT TERM TSTP PIPE USR1 USR2 XCPU ALRM VTALRM PROF"
WATCH = rf"""{TRAP}
watched() {{ for id; do eval "[ -z \"\$live$id\" ]" || echo "$id"; done; }}
running() {{
  if [ -r /proc/self/stat ]; then
    cat /proc/[0-9]*/stat | sed -n 's/.*) [^Z] [0-9]* \([0-9]*\) \([0-9]*\) [-0-9 ]\{{60,\}}$/\2 \1/p' |
      grep -wF "$(printf '%s\n' "$@")"
  else for id; do kill -s 0 -- "-$id" && echo "$id $id"; done; fi
}}
empty() {{
  found=" $(running "$@" | sort -u | tr '\n' ' ')"
  for id; do case $found in *" $id "*) ;; *) echo "$id" ;; esac; done
}}
send() {{
  names=$1; shift; set -- $(watched "$@")
  [ $# = 0 ] || for group in $({{ printf '%s\n' "$@"; running "$@" | cut -d ' ' -f 2; }} | sort -u); do
    for name in $names; do kill -s "$name" -- "-$group"; done
  done
}}
tell_when_empty() {{
  while :; do
    for id in $(empty "$@"); do echo "$id gone"; unset "live$id"; done
    set -- $(watched "$@")
    [ $# != 0 ] || break
    sleep 0.2 || sleep 1
  done
}}
while read -r verb ids; do
  case $verb in
    watch) all="$all $ids"; for id in $ids; do eval "live$id=1"; done ;;
    forget) for id in $ids; do unset "live$id"; done ;;
    forget-if-empty) for id in $(empty $ids); do unset "live$id"; done ;;
    stop) send 'TERM CONT' $ids; tell_when_empty $ids & ;;
    session-*) send "${{verb#*-}}" $ids ;;
    process-*) kill -s "${{verb#*-}}" $ids ;;
    run) eval "$ids" ;;
    dismiss) all=; break ;;
  esac
done 2>/dev/null
[ -z "$all" ] || send KILL $all 2>/dev/null
"""
"""A shell script that obeys lines on its stdin, here and on other hosts. Each line is a verb and some sessions' ids,
or `run` and a command that puts itself in the background.

`running` lists the session and the group of their running processes. That means reading all of /proc, so one line
should name many ranks. The script's stdin ends when the launcher does, however that happens. It then kills the sessions
that it watches.
"""

_TELLING_DELAY = 1.0  # it hears of the ranks that end within this time all at once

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
    import socket
    import threading
    from collections.abc import Iterator

    class Watchdog:
        """A shell, which starts in a fraction of Python's time, in a process group of its own. Any call may block."""

        def __init__(self, loop: PumpLoop) -> None:
            read_end, write_end = (end.detach() for end in socket.socketpair())
            self._pipe = open(write_end, "wb", buffering=0)  # noqa: SIM115 - closed by `dismiss`
            self._writing = threading.Lock()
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
            if rank.control:
                self._write(f"watch {rank.control.process.pid}\n")

        @contextlib.contextmanager
        def pipe_to_write(self) -> Iterator[int | None]:
            """For the engine, which does the work of `watch` for the ranks that it starts."""
            with self._writing:
                yield None if self._pipe.closed else self._pipe.fileno()

        def dismiss(self, ranks: list[RankState]) -> None:
            """If any of these ranks still runs, it kills the sessions that it knows before it ends."""
            self._write("" if any(rank.is_running for rank in ranks) else "dismiss\n")
            with self._writing, contextlib.suppress(OSError):
                self._pipe.close()
            if self._pid:
                with contextlib.suppress(ChildProcessError):  # the launcher ignores SIGCHLD
                    os.waitpid(self._pid, 0)

        def _tell_of_ends(self, loop: PumpLoop) -> Steps[None]:
            """The shell then forgets the sessions that are empty, since their numbers may be reused."""
            while (yield Until(lambda: self._ended)):
                yield from pause(_TELLING_DELAY)
                pids = " ".join(str(rank.control.process.pid) for rank in self._ended if rank.control)
                self._ended = []
                yield from loop.on_helper("watchdog", functools.partial(self._write, f"forget-if-empty {pids}\n"))

        def _write(self, line: str) -> None:
            with self._writing, contextlib.suppress(OSError, ValueError):  # it has died, or been dismissed
                rest = line.encode()
                while rest:
                    rest = rest[self._pipe.write(rest) :]
