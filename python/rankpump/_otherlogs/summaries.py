"""Reads what torchrun, srun, mpirun and DeepSpeed say of their ranks' ends."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from rankpump._model.evidence import signal_behind

Group = tuple[str, int | None]
"""An author's node and task."""


class Exit(NamedTuple):
    place: int
    code: int  # negative for a signal, by Linux's numbers
    group: Group = ("", None)  # whose launcher has said so
    rank: int | None = None
    local: int | None = None
    task: int | None = None
    pid: int | None = None
    host: str | None = None
    is_stop: bool = False  # the launcher had asked it to end
    reporter: str = ""  # who has said so, if that one says it only once in a run; "" for srun, which reports each task
    is_out_of_memory: bool = False
    traceback: tuple[str, ...] = ()  # what torch's `@record` has kept

    @property
    def has_only_local_rank(self) -> bool:
        """True of the line in which torchrun logs an attempt's first failure. Its summary comes later, if at all."""
        return self.rank is None and self.local is not None

    @property
    def ends_all_tasks(self) -> bool:
        """True of the one exit that mpirun or rankpump reports. srun reports each task's."""
        return bool(self.reporter) and self.task is not None

    @property
    def summary_key(self) -> tuple[Group, int] | None:
        """Tells the nodes' torchrun summaries apart, by group and first rank. None if it is from no such summary."""
        return None if self.rank is None or self.local is None else (self.group, self.rank - self.local)


class Cancel(NamedTuple):
    """Slurm or a signal has ended the job, or one step of it."""

    place: int
    words: str
    has_reason: bool = False  # such as a time limit; without one, a task's failure may have caused it
    scope: str = ""  # "JOB", or "STEP" and its number, if the line says what was cancelled
    signal: int = 15


class Summaries:
    """Each list is in the order of its launcher's lines."""

    def __init__(self) -> None:
        self.exits: list[Exit] = []
        self.signalled: list[tuple[int, Group, int]] = []  # the place, the group and the pid that torchrun has stopped
        self.cancels: list[Cancel] = []
        self.memory_kills: list[int] = []
        self.starts: list[int] = []  # where torchrun began
        self.torchrun_frames: list[tuple[int, Group]] = []  # the lines of its own traceback
        self.other_errors: list[tuple[int, str]] = []  # a launcher's or a shell's, which give no exit code
        self.last_reports: list[int] = []  # for each file, where it last reports an exit or a cancel
        self.node_groups: set[Group] = set()  # those in which a launcher runs several ranks

    def failure_places(self) -> list[int]:
        return [exit_.place for exit_ in self.exits if not exit_.is_stop]

    def processes_in_summary(self) -> set[tuple[Group, int | None]]:
        """Gives the group and the pid of each entry in torchrun's summaries."""
        return {(exit_.group, exit_.pid) for exit_ in self.exits if exit_.summary_key}

    def add(self, of_file: "Summaries", after: int) -> None:
        """Adds what one file says after a place."""
        cancels = [cancel for cancel in of_file.cancels if cancel.place > after]
        first_cancel = min((cancel.place for cancel in cancels), default=math.inf)
        self.exits += (_marked_if_stopped(exit_, first_cancel) for exit_ in of_file.exits if exit_.place > after)
        self.cancels += cancels
        self.signalled += (signalled for signalled in of_file.signalled if signalled[0] > after)
        self.other_errors += (error for error in of_file.other_errors if error[0] > after)
        self.memory_kills += (kill for kill in of_file.memory_kills if kill > after)
        self.node_groups |= of_file.node_groups
        if reports := [exit_.place for exit_ in of_file.exits] + [cancel.place for cancel in cancels]:
            self.last_reports.append(max(reports))


def _marked_if_stopped(exit_: Exit, first_cancel: float) -> Exit:
    """srun reports a task that Slurm has stopped just like one that has failed."""
    is_slurms_signal = exit_.code in (_KILL, _TERM, 128 - _KILL, 128 - _TERM) and not exit_.is_out_of_memory
    is_stop = exit_.task is not None and exit_.place > first_cancel and is_slurms_signal
    return exit_._replace(is_stop=True) if is_stop else exit_


_MAY_BE_A_LAUNCHERS_LINE = re.compile(
    r"exitcode|closing signal|srun: |CANCELLED AT|oom[-_]kill|Process name: |process rank |return code = "
    r"|ChildFailedError|OMP_NUM_THREADS environment|slurmstepd|torch/distributed/(?:run|elastic)"
    r"|/bin/torchrun|: line \d|^rankpump: rank |death signal|spawn\.Process"
)
_FIRST_FAILURE = re.compile(r"failed \(exitcode: (-?\d{1,10})\) local_rank: (\d{1,6}) \(pid: (\d{1,9})\)")
_TORCHRUNS_PID = re.compile(r"E\d{4} [\d:.]+ (\d{1,20}) ")
_DEATH_SIGNAL = re.compile(r"Received (?:Signals\.)?(\d{1,2}|SIGINT|SIGTERM) death signal")
_SPAWNS_ERROR = re.compile(r"torch\.multiprocessing\.spawn\.Process(?:Raised|Exited)Exception")
_SIGNALLED = re.compile(r"Sending process (\d{1,9}) closing signal")
_UNMISTAKABLE_FIELDS = "  host      : ", "  rank      : ", "  exitcode  : "
_FIELD = re.compile(r" *(host|rank|exitcode|traceback) *: (.*)")
_RANK = re.compile(r"(\d{1,6}) \(local_rank: (\d{1,6})\)")
_CODE = re.compile(r"(-?\d{1,10}) \(pid: (\d{1,9})\)")
_TORCHRUNS_LOG = re.compile(
    r"[IWE]\d{4} [\d:.]+ \d+ (?:\d+ )?\S*torch/distributed/(?:run|launch|elastic/\S+)\.py:\d+\]"
)
_TASKS = re.compile(r"srun: error: (\S{1,255}): tasks? (\d[-,\d]{0,999}): (.*)")
_CANCEL = re.compile(r"\*\*\* (JOB \S+|STEP \S+) ON \S+ CANCELLED AT \S+(?: DUE TO ([A-Z]+(?: [A-Z]+){0,3}))?")
_STEP_ENDS = re.compile(r"srun: (?:[\w/]{1,40}: ){0,2}(?:Terminating|Job step aborted)")
_NODE_FAILURE = re.compile(r"srun: error: Node failure on (\S{1,255})")
_MEMORY_KILL = re.compile(r"Detected \d+ oom[-_]kill event")
_MPI_SIGNAL = re.compile(r"process rank (\d{1,6}) with PID \d+ on node (\S{1,255}) exited on(?: signal (\d{1,2}))?")
_MPI_PROCESS = re.compile(r"Process name: \[\S{1,120},(\d{1,6})\]")
_MPI_CODE = re.compile(r"Exit code: +(\d{1,3})|^signal (\d{1,2})")
_DEEPSPEED = re.compile(r"exits with return code = (-?\d{1,3})")
_SHELLS_ERROR = re.compile(
    r": line \d{1,9}: (?: {0,9}\d{1,9} (?:Killed|Segmentation fault|Aborted|Bus error|Illegal|Floating)"
    r"|syntax error|\S{1,255}: (?:command not found|No such file|Permission denied))"
)
_SLURMS_ERROR = re.compile(r"(?:srun|slurmstepd[-\w.]{0,255}): error: ")
# The banner of MPICH and Intel MPI is only quoted, because its code may be that of a rank which MPI itself has killed.
_MPICH_BANNER = re.compile(
    r"(?P<error>=   BAD TERMINATION OF|YOUR APPLICATION TERMINATED WITH)"
    r"|=   [A-Z]{3}|={83}$|This typically refers to a problem|Please see the FAQ page"
)
_RANKPUMPS_VERDICT = re.compile(r"^rankpump: rank (\d{1,6})(?: on (\S{1,255}))? [a-z ]{1,30}: exit code (\d{1,3})")
_SRUN_CODE = re.compile(r"Exited with exit code (\d{1,3})")
_SRUN_SIGNALS = {"Hangup": 1, "Interrupt": 2, "Quit": 3, "Illegal": 4, "Aborted": 6, "Bus": 7, "Floating": 8}
_SRUN_SIGNALS |= {"Killed": 9, "Out": 9, "Segmentation": 11, "Broken": 13, "Terminated": 15, "Trace/breakpoint": 5}
_SRUN_SIGNALS |= {
    "User defined signal 1": 10,
    "User defined signal 2": 12,
    "Alarm": 14,
    "CPU": 24,
    "File": 25,
    "Bad": 31,
}
_KILL, _TERM = -9, -15
_MOST_EXITS = 100_000
_MOST_LINES_IN_AN_ENTRY = 100  # other nodes' lines may come between its rank and its code
_STEP_ENDED = "Slurm ended a step of the job"


class SummaryReader:
    """Reads those of a group's lines that have no rank's prefix, since the launchers' lines are among them."""

    def __init__(self, summaries: Summaries, group: Group) -> None:
        self._summaries, self._group = summaries, group
        self._is_in_summary = self._is_root_cause = False
        self._entry = Exit(0, 0, group)  # of torchrun's summary, as far as it has been read
        self._host: str | None = None
        self._entries_without_code = 0  # they have named their rank
        self._entry_at, self._is_in_traceback = 0, False  # where it is among the exits, and which field is being read
        self._mpi_rank: tuple[int, str | None] | None = None  # mpirun names a rank and a host before their code

    def take_launchers_lines(self, lines: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
        """Records what the launchers say, and returns the lines that are not theirs."""
        return [(place, text) for place, text in lines if not self._read(place, text)]

    def _read(self, place: int, text: str) -> bool:
        # Where two nodes' summaries are mixed, the end of one comes in the middle of the other.
        if (self._is_in_summary or text.startswith(_UNMISTAKABLE_FIELDS)) and self._read_summary(place, text):
            return True
        if self._mpi_rank and (code := _MPI_CODE.search(text)):
            (task, host), self._mpi_rank = self._mpi_rank, None
            self._add_exit_of_task(place, int(code[1]) if code[1] else -int(code[2]), task, host, "mpirun")
            return True
        if text.startswith(("Root Cause (first", "Failures:")):  # the lines before these may have been cut off
            self._is_in_summary, self._is_root_cause = True, text.startswith("Root")
            self._summaries.node_groups.add(self._group)
            return True
        if banner := _MPICH_BANNER.match(text):
            self._summaries.other_errors += [(place, text)] if banner["error"] else []
            return True
        return bool(_MAY_BE_A_LAUNCHERS_LINE.search(text)) and (
            self._read_torchrun(place, text) or self._read_others(place, text)
        )

    def _read_torchrun(self, place: int, text: str) -> bool:
        summaries, group = self._summaries, self._group
        if failure := _FIRST_FAILURE.search(text):
            code, local, pid = map(int, failure.groups())
            reporter = f"torchrun {own_pid[1] if (own_pid := _TORCHRUNS_PID.search(text)) else ''}"
            summaries.exits.append(Exit(place, code, group, local=local, pid=pid, reporter=reporter))
        elif told := _DEATH_SIGNAL.search(text):
            number = {"SIGINT": 2, "SIGTERM": 15}.get(told[1]) or int(told[1])
            words = f"torchrun was stopped from outside, by {signal_behind(-number) or 'a signal'}"
            summaries.cancels.append(Cancel(place, words, signal=number))
        elif signalled := _SIGNALLED.search(text):
            summaries.signalled.append((place, group, int(signalled[1])))
        elif "Setting OMP_NUM_THREADS environment variable for each process" in text:
            summaries.starts.append(place)
        elif not _TORCHRUNS_LOG.search(text):
            if "ChildFailedError" in text or text.startswith('  File "'):
                summaries.torchrun_frames.append((place, group))
            return False
        summaries.node_groups.add(group)
        return True

    def _read_summary(self, place: int, text: str) -> bool:
        """False for a line that is no part of it, such as another node's."""
        exits, self._is_in_summary = self._summaries.exits, True
        if self._is_in_traceback and (text.startswith("  ") or not text):
            exits[self._entry_at] = exits[self._entry_at]._replace(traceback=(*self._entry.traceback, text[2:])[-200:])
            self._entry = exits[self._entry_at]
            return True
        self._is_in_traceback = False
        if not (field := _FIELD.match(text)):
            if self._is_root_cause and text.startswith("====="):
                self._is_in_summary = self._is_root_cause = False
            self._is_root_cause |= text.startswith("Root Cause (first")
            return (
                text.startswith(("=====", "-----", "Root Cause", "  time ", "  error_file", "  <NO_"))
                or text[-2:] == "]:"
            )
        if field[1] == "host":
            self._host = field[2].strip()
        elif field[1] == "rank" and (rank := _RANK.match(field[2])):
            self._summaries.node_groups.add(self._group)
            if place - self._entry.place > _MOST_LINES_IN_AN_ENTRY:
                self._entries_without_code = 0
            # Two nodes' summaries can be mixed line by line. Then it is not known whose the next codes are.
            number = None if self._entries_without_code else int(rank[1])
            self._entry = Exit(place, 0, self._group, number, int(rank[2]), host=self._host)
            self._entries_without_code += 1
        elif field[1] == "exitcode" and (code := _CODE.match(field[2])) and self._entries_without_code:
            self._entries_without_code -= 1
            if self._entry.rank is None:
                return True
            is_stop = int(code[1]) == _TERM and not self._is_root_cause
            self._entry = self._entry._replace(place=place, code=int(code[1]), pid=int(code[2]), is_stop=is_stop)
            # A summary has one root cause. A stopped rank under that heading has strayed in from another summary.
            if self._is_root_cause and int(code[1]) != _TERM:
                self._entry = self._entry._replace(reporter=f"torchrun's summary {self._entry.summary_key}")
            self._entry_at = len(exits)
            exits.append(self._entry)
        elif field[1] == "traceback" and field[2].startswith("Traceback") and self._entry.pid is not None:
            self._entry, self._is_in_traceback = self._entry._replace(traceback=(field[2],)), True
        return True

    def _read_others(self, place: int, text: str) -> bool:
        summaries = self._summaries
        if tasks := _TASKS.search(text):
            self._read_srun(place, *tasks.groups())
        elif cancel := _cancel_in(place, text):
            summaries.cancels.append(cancel)
        elif _SHELLS_ERROR.search(text):
            summaries.other_errors.append((place, text))
            return False  # it may be a rank's own shell
        elif _SPAWNS_ERROR.match(text):
            summaries.node_groups.add(self._group)
            return False
        elif _MEMORY_KILL.search(text):
            summaries.memory_kills.append(place)
        elif (killed := _MPI_SIGNAL.search(text)) and killed[3]:
            self._add_exit_of_task(place, -int(killed[3]), int(killed[1]), killed[2], "mpirun")
        elif named := killed or _MPI_PROCESS.search(text):
            self._mpi_rank = int(named[1]), killed[2] if killed else None
        elif ours := _RANKPUMPS_VERDICT.match(text):
            self._add_exit_of_task(place, int(ours[3]), int(ours[1]), ours[2], "rankpump")
        elif code := _DEEPSPEED.search(text):  # the command in that line is the last rank's, whichever has failed
            summaries.exits.append(Exit(place, int(code[1]), self._group, reporter="DeepSpeed"))
            summaries.node_groups.add(self._group)
        elif _SLURMS_ERROR.match(text):
            summaries.other_errors.append((place, text))
        else:
            return text.startswith(("srun: ", "slurmstepd"))
        return True

    def _read_srun(self, place: int, host: str, tasks: str, how: str) -> None:
        signal = next((number for words, number in _SRUN_SIGNALS.items() if how.startswith(words)), 0)
        code = int(exited[1]) if (exited := _SRUN_CODE.match(how)) else -signal
        is_out_of_memory = how.startswith("Out Of Memory")
        for first, last in re.findall(r"(\d{1,6})(?:-(\d{1,6}))?", tasks) if code else ():
            room = _MOST_EXITS - len(self._summaries.exits)
            for task in range(int(first), int(last or first) + 1)[: max(0, room)]:
                exit_ = Exit(place, code, task=task, host=host, is_out_of_memory=is_out_of_memory)
                self._summaries.exits.append(exit_)

    def _add_exit_of_task(self, place: int, code: int, task: int, host: str | None, reporter: str) -> None:
        self._summaries.exits.append(Exit(place, code, task=task, host=host, reporter=reporter))


def _cancel_in(place: int, text: str) -> Cancel | None:
    if node := _NODE_FAILURE.search(text):
        return Cancel(place, f"Slurm ended the job: node failure on {node[1]}", has_reason=True)
    if cancel := _CANCEL.search(text):
        scope = "JOB" if cancel[1].startswith("JOB") else cancel[1]
        if cancel[2] not in (None, "TASK FAILURE"):
            return Cancel(place, f"Slurm ended the job: {cancel[2].lower()}", True, scope)
        return Cancel(place, "the job was cancelled in Slurm" if scope == "JOB" else _STEP_ENDED, False, scope)
    return Cancel(place, _STEP_ENDED) if _STEP_ENDS.search(text) else None
