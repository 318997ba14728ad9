"""Reads what torchrun, srun, mpirun and DeepSpeed say of their ranks' ends."""

import re
from collections.abc import Iterable
from typing import NamedTuple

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
    is_out_of_memory: bool = False
    traceback: tuple[str, ...] = ()  # what torch's `@record` has kept


class Summaries:
    """Each list is in the order of its launcher's lines."""

    def __init__(self) -> None:
        self.exits: list[Exit] = []
        self.signalled: list[tuple[int, Group, int]] = []  # the place, the group and the pid that torchrun has stopped
        self.cancels: list[tuple[int, str]] = []  # with Slurm's own reason, if it had one
        self.memory_kills: list[int] = []
        self.starts: list[int] = []  # where torchrun began
        self.torchrun_ends: list[tuple[int, Group]] = []  # where it printed a frame of its own traceback
        self.shell_reports: list[tuple[int, str]] = []  # a shell's lines about a child that died of a signal
        self.last_reports: list[int] = []  # for each file, where it last reports an exit or a cancel
        self.torchrun_groups: set[Group] = set()

    def add(self, of_file: "Summaries", after: int) -> None:
        """Adds what one file says after a place."""
        self.exits += (exit_ for exit_ in of_file.exits if exit_.place > after)
        self.signalled += (signalled for signalled in of_file.signalled if signalled[0] > after)
        self.cancels += (cancel for cancel in of_file.cancels if cancel[0] > after)
        self.shell_reports += (report for report in of_file.shell_reports if report[0] > after)
        self.memory_kills += (kill for kill in of_file.memory_kills if kill > after)
        self.torchrun_groups |= of_file.torchrun_groups
        if reports := [exit_.place for exit_ in of_file.exits] + [place for place, _ in of_file.cancels]:
            self.last_reports.append(max(reports))


_HINT = re.compile(
    r"exitcode|closing signal|srun: |CANCELLED AT|oom[-_]kill|Process name: |process rank |return code = "
    r"|ChildFailedError|OMP_NUM_THREADS environment|slurmstepd|torch/distributed/(?:run|elastic)|  rank      : "
    r"|/bin/torchrun|: line \d|^rankpump: rank "
)
_FIRST_FAILURE = re.compile(r"failed \(exitcode: (-?\d{1,10})\) local_rank: (\d{1,6}) \(pid: (\d{1,9})\)")
_SIGNALLED = re.compile(r"Sending process (\d{1,9}) closing signal")
_FIELD = re.compile(r" *(host|rank|exitcode|traceback) *: (.*)")
_RANK = re.compile(r"(\d{1,6}) \(local_rank: (\d{1,6})\)")
_CODE = re.compile(r"(-?\d{1,10}) \(pid: (\d{1,9})\)")
_TORCHRUNS_LOG = re.compile(
    r"[IWE]\d{4} [\d:.]+ \d+ (?:\d+ )?\S*torch/distributed/(?:run|launch|elastic/\S+)\.py:\d+\]"
)
_TASKS = re.compile(r"srun: error: (\S{1,255}): tasks? (\d[-,\d]{0,999}): (.*)")
_CANCEL = re.compile(r"\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT \S+(?: DUE TO ([A-Z]+(?: [A-Z]+){0,3}))?")
_MEMORY_KILL = re.compile(r"Detected \d+ oom[-_]kill event")
_MPI_SIGNAL = re.compile(r"process rank (\d{1,6}) with PID \d+ on node (\S{1,255}) exited on(?: signal (\d{1,2}))?")
_MPI_PROCESS = re.compile(r"Process name: \[\S{1,120},(\d{1,6})\]")
_MPI_CODE = re.compile(r"Exit code: +(\d{1,3})|^signal (\d{1,2})")
_DEEPSPEED = re.compile(r"exits with return code = (-?\d{1,3})")
_SHELL_REPORT = re.compile(r": line \d{1,9}: +\d{1,9} (?:Killed|Segmentation fault|Aborted|Bus error|Illegal|Floating)")
_OURS = re.compile(r"^rankpump: rank (\d{1,6})(?: on (\S{1,255}))? [a-z ]{1,30}: exit code (\d{1,3})")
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


class SummaryReader:
    """Reads those of a group's lines that have no rank's prefix, since the launchers' lines are among them."""

    def __init__(self, summaries: Summaries, group: Group) -> None:
        self._summaries, self._group = summaries, group
        self._is_in_summary = self._is_root_cause = self._is_step_ending = False
        self._entry = Exit(0, 0, group)  # of torchrun's summary, as far as it has been read
        self._entry_at, self._is_in_traceback = 0, False  # where it is among the exits, and which field is being read
        self._mpi_rank: tuple[int, str | None] | None = (
            None  # the rank and host that mpirun has named, before their code
        )

    def take_launchers_lines(self, lines: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
        """Records what the launchers say, and returns the lines that are not theirs."""
        return [(place, text) for place, text in lines if not self._read(place, text)]

    def _read(self, place: int, text: str) -> bool:
        if self._is_in_summary and self._read_summary(place, text):
            return True
        if self._mpi_rank and (code := _MPI_CODE.search(text)):
            (task, host), self._mpi_rank = self._mpi_rank, None
            self._add_exit_of_task(place, int(code[1]) if code[1] else -int(code[2]), task, host)
            return True
        if text.startswith(("Root Cause (first", "Failures:")):  # the lines before these may have been cut off
            self._is_in_summary, self._is_root_cause = True, text.startswith("Root")
            self._summaries.torchrun_groups.add(self._group)
            return True
        return bool(_HINT.search(text)) and (self._read_torchrun(place, text) or self._read_others(place, text))

    def _read_torchrun(self, place: int, text: str) -> bool:
        summaries, group = self._summaries, self._group
        if failure := _FIRST_FAILURE.search(text):
            summaries.exits.append(Exit(place, int(failure[1]), group, local=int(failure[2]), pid=int(failure[3])))
        elif signalled := _SIGNALLED.search(text):
            summaries.signalled.append((place, group, int(signalled[1])))
        elif "Setting OMP_NUM_THREADS environment variable for each process" in text:
            summaries.starts.append(place)
        elif not _TORCHRUNS_LOG.search(text):
            if "ChildFailedError" in text or text.startswith('  File "'):
                summaries.torchrun_ends.append((place, group))
            return False
        summaries.torchrun_groups.add(group)
        return True

    def _read_summary(self, place: int, text: str) -> bool:
        """False for a line that is no part of it, such as another node's."""
        exits = self._summaries.exits
        if self._is_in_traceback and (text.startswith("  ") or not text):
            exits[self._entry_at] = exits[self._entry_at]._replace(traceback=(*self._entry.traceback, text[2:])[-200:])
            self._entry = exits[self._entry_at]
            return True
        self._is_in_traceback = False
        if not (field := _FIELD.match(text)):
            self._is_in_summary = not (self._is_root_cause and text.startswith("====="))
            self._is_root_cause |= text.startswith("Root Cause (first")
            return (
                text.startswith(("=====", "-----", "Root Cause", "  time ", "  error_file", "  <NO_"))
                or text[-2:] == "]:"
            )
        if field[1] == "host":
            self._entry = Exit(place, 0, self._group, host=field[2].strip())
        elif field[1] == "rank" and (rank := _RANK.match(field[2])):
            self._entry = self._entry._replace(rank=int(rank[1]), local=int(rank[2]), traceback=())
        elif field[1] == "exitcode" and (code := _CODE.match(field[2])) and self._entry.rank is not None:
            is_stop = int(code[1]) == _TERM and not self._is_root_cause
            self._entry = self._entry._replace(place=place, code=int(code[1]), pid=int(code[2]), is_stop=is_stop)
            self._entry_at = len(exits)
            exits.append(self._entry)
        elif field[1] == "traceback" and field[2].startswith("Traceback") and self._entry.pid is not None:
            self._entry, self._is_in_traceback = self._entry._replace(traceback=(field[2],)), True
        return True

    def _read_others(self, place: int, text: str) -> bool:
        summaries = self._summaries
        if tasks := _TASKS.search(text):
            self._read_srun(place, *tasks.groups())
        elif cancel := _CANCEL.search(text):
            summaries.cancels.append((place, "" if cancel[1] == "TASK FAILURE" else cancel[1] or ""))
        elif "srun: error: Node failure on " in text:
            summaries.cancels.append((place, "NODE FAILURE"))
        elif _SHELL_REPORT.search(text):
            summaries.shell_reports.append((place, text))
            return False  # it may be a rank's own shell
        elif _MEMORY_KILL.search(text):
            summaries.memory_kills.append(place)
        elif (killed := _MPI_SIGNAL.search(text)) and killed[3]:
            self._add_exit_of_task(place, -int(killed[3]), int(killed[1]), killed[2])
        elif named := killed or _MPI_PROCESS.search(text):
            self._mpi_rank = int(named[1]), killed[2] if killed else None
        elif ours := _OURS.match(text):
            self._add_exit_of_task(place, int(ours[3]), int(ours[1]), ours[2])
        elif code := _DEEPSPEED.search(text):  # the command in that line is the last rank's, whichever has failed
            summaries.exits.append(Exit(place, int(code[1]), self._group))
        else:
            self._is_step_ending |= "srun: " in text and ("Terminating" in text or "Job step aborted" in text)
            return text.startswith(("srun: ", "slurmstepd"))
        return True

    def _read_srun(self, place: int, host: str, tasks: str, how: str) -> None:
        signal = next((number for words, number in _SRUN_SIGNALS.items() if how.startswith(words)), 0)
        code = int(exited[1]) if (exited := _SRUN_CODE.match(how)) else -signal
        is_out_of_memory = how.startswith("Out Of Memory")
        is_stop = self._is_step_ending and code in (_KILL, _TERM, 128 - _KILL, 128 - _TERM) and not is_out_of_memory
        for first, last in re.findall(r"(\d{1,6})(?:-(\d{1,6}))?", tasks) if code else ():
            room = _MOST_EXITS - len(self._summaries.exits)
            for task in range(int(first), int(last or first) + 1)[: max(0, room)]:
                exit_ = Exit(place, code, task=task, host=host, is_stop=is_stop, is_out_of_memory=is_out_of_memory)
                self._summaries.exits.append(exit_)

    def _add_exit_of_task(self, place: int, code: int, task: int, host: str | None) -> None:
        self._summaries.exits.append(Exit(place, code, task=task, host=host))
