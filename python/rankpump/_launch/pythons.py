"""Finds each rank's Python process, and gets its stack from py-spy or makes it print that. Every call blocks.

The work is done by short shell scripts, so that it is the same on this host and on others.
"""

import os
import re
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from shlex import quote
from typing import NamedTuple, TypeVar

from rankpump._launch.shell import Answers, Shell
from rankpump._util.waiting import Deadline

_T = TypeVar("_T")

_AT_ONCE = 8  # copies of py-spy on one host
_MOST_WORKERS = 64  # of one rank
_IS_PYTHON = re.compile(r"(?:python|pypy)[^/]*$", re.IGNORECASE)
_FORKED_WITHOUT_EXEC = 0x40  # among the flags in /proc/PID/stat
_SIGABRT_BIT, _SIGTERM_BIT = 1 << 5, 1 << 14  # in a mask of signals

# A few commands for all processes, since one for each would take seconds on a large host.
_LIST_FROM_PROC = (
    "cd /proc; "
    r"pids=$(LC_ALL=C QUOTING_STYLE=literal ls -l [0-9]*/exe | "
    r"sed -n -E 's#.* ([0-9]+)/exe -> .*/(python|pypy)[^/]*$#\1#p'); "
    'each() { for pid in $pids; do echo "$pid/$1"; done; }; '
    "grep -a '' /dev/null $(each stat) $(each wchan) | answer proc; "
    "grep -E 'Sig(Cgt|Blk)' /dev/null $(each status) | sed s/status:// | answer proc; "
    "grep -l 'from multiprocessing' /dev/null $(each cmdline) | answer proc; "
    "grep -l resource_tracker /dev/null $(each cmdline) | sed s/cmdline/tracker/ | answer proc"
)
_LIST_FROM_PS = "ps -A -o pid= -o pgid= -o rss= -o comm= | answer ps; ulimit -c | answer cores"
LIST = f"if [ -r /proc/self/stat ]; then {_LIST_FROM_PROC}; else {_LIST_FROM_PS}; fi"

# It looks for py-spy on the rank's own PATH and beside its Python too, since a wrapper may have set those up.
# Without --nonblocking, py-spy pauses the rank, which a rank that is stuck in the kernel would never let it do.
_SPY = (
    r"""spy() { PATH=$(tr '\0' '\n' </proc/$1/environ | sed -n 's/^PATH=//p'):$PATH:$ours:"""
    r"""$(dirname "$(tr '\0' '\n' </proc/$1/cmdline | head -n 1)"); """
    r"""PATH=$(printf %s "$PATH" | tr : '\n' | grep '^/' | tr '\n' :)/nonexistent; """
    "command -v py-spy >/dev/null || { echo missing; return; }; "
    'dump() { RUST_BACKTRACE=0 py-spy dump --json --full-filenames --pid "$@" 2>&1; }; '
    """found=$(dump $1 --nonblocking) || found=$(dump $1); printf '%s\\n' "$found"; }"""
)

_ARGS_AND_FILE = (
    r"args() { tr '\0' '\n' </proc/$1/cmdline || ps -o args= -p $1 | tr ' ' '\n'; }; "
    """read_file() { [ -f "$1" ] && sed 20000q <"$1"; }"""
)

# A limit of 1 byte also keeps the kernel from piping a core to a program such as apport, which 0 does not.
_NO_CORE = (
    "import sys; from resource import RLIMIT_CORE, prlimit; pid = int(sys.argv[1]); "
    "size = int(prlimit(pid, RLIMIT_CORE)[1] != 0); prlimit(pid, RLIMIT_CORE, (size, size))"
)
_NO_CORE_FOR = (
    "no_core() { [ ! -d /proc/$1 ] || prlimit --pid $1 --core=1:1 || prlimit --pid $1 --core=0:0 || "
    f"/proc/$1/exe -S -E -c {quote(_NO_CORE)} $1; }}"
)

# A script around a Python would go on to its next command when that dies. So the shells among its ancestors in its
# session are suspended until the stop that follows sends them TERM and CONT.
_HOLD_SHELLS = (
    "fields() { read -r line </proc/$1/stat && set -- ${line##*) } && state=$1 parent=$2 session=$4; }; "
    "hold_shells() { fields $1 && own=$session && while ancestor=$parent; fields $parent && [ $session = $own ]; do "
    'case $line in *"sh) "*) kill -s STOP $ancestor;; esac; done; }'
)


class Target(NamedTuple):
    shell: Shell
    session: int  # its id on the rank's host


class Python(NamedTuple):
    shell: Shell
    pid: int
    dumps_on_abort: bool
    may_catch_term: bool
    is_busy: bool = False  # as in `Program`
    workers: tuple["Python", ...] = ()  # the other Pythons of its session that were forked, or are multiprocessing's


class Program(NamedTuple):
    """What a rank runs at present."""

    name: str = ""  # of its first process
    python_args: tuple[str, ...] = ()  # empty if it has no Python
    sources: Mapping[str, str] = {}  # of the files that were asked for
    is_main_thread_busy: bool = False  # it computes or sleeps for a time, and so waits for no other thread


def find(targets: Mapping[int, Target], deadline: Deadline) -> dict[int, Python | None]:
    """Finds each rank's Python, or None if it has none. Ranks whose host has not answered are left out."""
    answers = _ask_all({target.shell: f"{LIST}; echo | answer done" for target in targets.values()}, deadline)
    found = {shell: _choose(shell, answer) for shell, answer in answers.items() if "done" in answer}
    return {rank: found[shell].get(session) for rank, (shell, session) in targets.items() if shell in found}


def _choose(shell: Shell, answers: Answers) -> dict[int, Python]:
    """Picks one Python of each session: the largest, but not a worker or a waiting wrapper if there is another."""
    files: dict[str, dict[str, str]] = defaultdict(dict)
    for line in answers.get("proc", ()):
        path, _, text = line.partition(":")
        files[path.partition("/")[0]][path.partition("/")[2]] = text
    scored: list[tuple[tuple[int, ...], int, Python]] = []
    workers: dict[int, list[Python]] = defaultdict(list)
    for pid, of in files.items():
        # multiprocessing's resource tracker runs none of the user's code, and must live to clean up.
        if pid.isdecimal() and "tracker" not in of and len(stat := of.get("stat", "").rpartition(") ")[2].split()) > 21:
            # LIST names a "cmdline" only if multiprocessing has started that process.
            is_worker = int(stat[6]) & _FORKED_WITHOUT_EXEC or "cmdline" in of
            caught, blocked = (int(of.get(mask, "0"), 16) for mask in ("SigCgt", "SigBlk"))
            # Where the system does not tell, as under gVisor, it goes by our default, which turns the fault handler on.
            dumps, may_catch = (caught & _SIGABRT_BIT, (caught | blocked) & _SIGTERM_BIT) if "SigCgt" in of else (1, 1)
            is_busy = stat[0] in "RD" or "nanosleep" in of.get("wchan", "")
            python = Python(shell, int(pid), bool(dumps), bool(may_catch), is_busy)
            score = not is_worker, of.get("wchan") != "do_wait", int(stat[21])
            scored.append((score, int(stat[3]), python))
            workers[int(stat[3])] += [python] * bool(is_worker)
    for row in (line.split(None, 3) for line in answers.get("ps", ())):
        if len(row) == 4 and _IS_PYTHON.match(os.path.basename(row[3])):
            # Without /proc, a process's limit on cores cannot be changed, and its group stands in for its session.
            python = Python(shell, int(row[0]), dumps_on_abort=answers.get("cores") == ["0"], may_catch_term=True)
            scored.append(((int(row[2]),), int(row[1]), python))
    chosen = {session: python for _, session, python in sorted(scored, key=lambda entry: entry[0])}
    return {
        session: python._replace(workers=tuple(workers[session][:_MOST_WORKERS])) for session, python in chosen.items()
    }


def programs(targets: Mapping[int, Target], files: Mapping[int, list[str]], deadline: Deadline) -> dict[int, Program]:
    """Says what each rank runs, and reads files for it. Ranks whose host has not answered are left out."""
    found = find(targets, deadline)
    keys = {file: f"file{key}" for key, file in enumerate({file for own in files.values() for file in own})}

    def script(ranks: list[int]) -> str:
        pids = {targets[rank].session for rank in ranks} | {python.pid for rank in ranks if (python := found[rank])}
        lists = (f"args {pid} | answer {pid}" for pid in pids)
        wanted = {file for rank in ranks for file in files[rank]}
        reads = (f"read_file {quote(file)} | answer {keys[file]}" for file in wanted)
        return "; ".join([_ARGS_AND_FILE, *lists, *reads, "echo | answer done"])

    def program(rank: int, python: Python | None, answer: Answers) -> Program:
        name = "".join(answer.get(str(targets[rank].session), ())[:1])
        args = answer.get(str(python.pid), ()) if python else ()
        sources = {file: "\n".join(answer.get(keys[file], ())) for file in files[rank]}
        return Program(name, tuple(args), sources, bool(python and python.is_busy))

    answers = _ask_about(((targets[rank].shell, rank) for rank in found), script, deadline)
    of_ranks = {rank: answers[targets[rank].shell] for rank in found}
    return {rank: program(rank, found[rank], answer) for rank, answer in of_ranks.items() if "done" in answer}


def spy(pythons: Mapping[_T, Python], deadline: Deadline) -> dict[_T, str]:
    """What py-spy has printed for each: "missing" if there is no py-spy, and nothing if the time ran out."""

    def script(pids: list[int]) -> str:
        lanes = (" ".join(map(str, pids[lane::_AT_ONCE])) for lane in range(min(_AT_ONCE, len(pids))))
        calls = "".join(f"for pid in {lane}; do spy $pid | answer $pid; done & " for lane in lanes)
        return f"ours={quote(_own_scripts())}; {_SPY}; {calls}wait"

    answers = _ask_about(((python.shell, python.pid) for python in pythons.values()), script, deadline)
    return {rank: "\n".join(answers[shell].get(str(pid), ())) for rank, (shell, pid, *_) in pythons.items()}


def _own_scripts() -> str:
    """Where the extra `stacks` has put py-spy."""
    return f"{sysconfig.get_path('scripts')}:{os.path.dirname(sys.executable)}".replace("\n", "")


def abort(pythons: Iterable[Python], deadline: Deadline) -> None:
    """Sends SIGABRT, and waits until they have printed their stacks and died. It spares one that could leave a core."""

    def script(pids: list[int]) -> str:
        return (
            f"{_NO_CORE_FOR}; {_HOLD_SHELLS}; pids=; for pid in {' '.join(map(str, pids))}; do "
            'no_core $pid && pids="$pids $pid" && hold_shells $pid; done; '
            "kill -s ABRT $pids; kill -s CONT $pids; tries=0; "
            "has_died() { ! kill -s 0 $1 || { fields $1 && [ $state = Z ]; }; }; "
            "for pid in $pids; do while ! has_died $pid && [ $((tries += 1)) -lt 60 ]; do sleep 0.05; done; done"
        )

    _ask_about(((python.shell, python.pid) for python in pythons), script, deadline)


def read_lines(places: Mapping[int, tuple[Shell, str, int]], deadline: Deadline) -> dict[int, str]:
    """Reads one line of a source file for each rank, on its host."""
    keys = {place: str(key) for key, place in enumerate(set(places.values()))}

    def script(wanted: list[tuple[Shell, str, int]]) -> str:
        read = """line() { [ -f "$1" ] && sed -n "$2{p;q;}" <"$1" | cut -c -400 | answer $3; }"""
        return "; ".join([read, *(f"line {quote(place[1])} {place[2]} {keys[place]}" for place in wanted)])

    answers = _ask_about(((place[0], place) for place in keys), script, deadline)
    return {rank: "".join(answers[place[0]].get(keys[place], ())) for rank, place in places.items()}


def _ask_about(
    subjects: Iterable[tuple[Shell, _T]], script: Callable[[list[_T]], str], deadline: Deadline
) -> dict[Shell, Answers]:
    """Runs one script on each host, about all the subjects that are there."""
    by_host: dict[Shell, list[_T]] = defaultdict(list)
    for shell, subject in subjects:
        by_host[shell].append(subject)
    return _ask_all({shell: script(found) for shell, found in by_host.items()}, deadline)


def _ask_all(scripts: Mapping[Shell, str], deadline: Deadline) -> dict[Shell, Answers]:
    started = {shell: shell.start_script(script) for shell, script in scripts.items()}
    return {shell: finish(deadline) for shell, finish in started.items()}
