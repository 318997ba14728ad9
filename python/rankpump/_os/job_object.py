"""Job Objects, which are to Windows what process groups are to Unix."""

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import ctypes
import os
import signal
import subprocess
import weakref
from collections.abc import Collection
from ctypes import wintypes
from typing import Any

from rankpump._os import programs
from rankpump._os.process import Command, ProcessControl
from rankpump._os.windows import checked, function

_BOOL, _DWORD, _HANDLE, _POINTER = wintypes.BOOL, wintypes.DWORD, wintypes.HANDLE, wintypes.LPVOID
_Create = function("CreateJobObjectW", _HANDLE, _POINTER, _POINTER)
_Assign = function("AssignProcessToJobObject", _BOOL, _HANDLE, _HANDLE)
_Terminate = function("TerminateJobObject", _BOOL, _HANDLE, wintypes.UINT)
_Query = function("QueryInformationJobObject", _BOOL, _HANDLE, ctypes.c_int, _POINTER, _DWORD, _POINTER)
_Set = function("SetInformationJobObject", _BOOL, _HANDLE, ctypes.c_int, _POINTER, _DWORD)
_Interrupt = function("GenerateConsoleCtrlEvent", _BOOL, _DWORD, _DWORD)
_ListConsole = function("GetConsoleProcessList", _DWORD, _POINTER, _DWORD)
# Popen closes the handle of the first thread, so ResumeThread cannot be used.
_Resume = function("NtResumeProcess", wintypes.LONG, _HANDLE, library=ctypes.WinDLL("ntdll"))

_CREATE_SUSPENDED = 0x4
_PROCESS_LIST, _EXTENDED_LIMITS = 3, 9
_KILL_ON_JOB_CLOSE = 0x2000
_KILLED = 1  # the exit code that `Popen.kill` gives too


class _ProcessList(ctypes.Structure):
    _fields_ = (("assigned", _DWORD), ("listed", _DWORD), ("pids", ctypes.c_size_t * 256))


class _Limits(ctypes.Structure):
    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", _DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("process_limit", _DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", _DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


class JobObject:
    def __init__(self) -> None:
        self._handle = checked(_Create(None, None))
        weakref.finalize(self, _winapi.CloseHandle, self._handle).atexit = False

    def kill_on_close(self, wanted: bool) -> None:
        # No breakaway is allowed: a virtual environment's python.exe would pass it on to all its descendants.
        limits = _Limits(flags=_KILL_ON_JOB_CLOSE if wanted else 0)
        checked(_Set(self._handle, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)))

    def assign(self, process_handle: int) -> None:
        checked(_Assign(self._handle, process_handle))

    def kill(self) -> None:
        _Terminate(self._handle, _KILLED)

    def is_empty(self) -> bool:
        """Says whether none runs. It asks each process, since the job's own count may include one that has exited."""
        found = _ProcessList()
        _Query(self._handle, _PROCESS_LIST, ctypes.byref(found), ctypes.sizeof(found), None)
        return found.assigned <= found.listed and not any(map(_is_running, found.pids[: found.listed]))


def _is_running(pid: int) -> bool:
    try:
        process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
    except OSError as error:
        return isinstance(error, PermissionError)
    try:
        return _winapi.WaitForSingleObject(process, 0) == _winapi.WAIT_TIMEOUT
    finally:
        _winapi.CloseHandle(process)


class Tree(ProcessControl):
    """A process and its descendants."""

    is_ours = True

    def __init__(self, process: subprocess.Popen[Any], job: JobObject) -> None:
        super().__init__(process)
        self.job = job

    def terminate(self) -> None:
        # Ctrl-Break is the only request to end that a console program can handle. It reaches our own console alone.
        # Not by `os.kill`, which in older Pythons raises SystemError when it fails.
        pid = self.process.pid
        if not (self.process.poll() is None and _shares_console(pid) and _Interrupt(signal.CTRL_BREAK_EVENT, pid)):
            self.kill()

    def kill(self) -> None:
        self.job.kill()

    def let_outlive_us(self) -> None:
        self.job.kill_on_close(False)

    def may_have_survivors(self) -> bool:
        return not self.job.is_empty()


def _shares_console(pid: int) -> bool:
    pids = (_DWORD * (_ListConsole((_DWORD * 1)(), 1) + 64))()
    return pid in pids[: _ListConsole(pids, len(pids))]


def find_running(suspects: Collection[ProcessControl]) -> set[ProcessControl]:
    """Returns them all: Windows has no zombies and no groups, so `may_have_survivors` was right."""
    return set(suspects)


def start_rank(args: Command, options: dict[str, Any]) -> tuple[subprocess.Popen[Any], ProcessControl]:
    """Starts a process that dies with us: Windows closes our handles however we end, the Job Object's too."""
    return start_with_descendants(args, options, dies_with_us=True)


def start_with_descendants(
    args: Command, options: dict[str, Any], dies_with_us: bool = False
) -> tuple[subprocess.Popen[Any], ProcessControl]:
    # Suspended, or it could start a child before it is in the job.
    flags = options.get("creationflags", 0) | subprocess.CREATE_NEW_PROCESS_GROUP | _CREATE_SUSPENDED
    if not (options.get("shell") or options.get("executable")):
        program = args if isinstance(args, str | bytes | os.PathLike) else args[0]
        options = {**options, "executable": programs.find_on_windows(os.fsdecode(program), options.get("env"))}
        if options["executable"] and not isinstance(args, str | bytes | os.PathLike):
            args = [options["executable"], *args[1:]]  # a virtual environment's python.exe goes by this word
    job = JobObject()
    job.kill_on_close(dies_with_us)
    process = subprocess.Popen(args, **{**options, "creationflags": flags})
    with contextlib.ExitStack() as undo:
        undo.enter_context(process)
        undo.callback(process.kill)
        handle = int(process._handle)  # type: ignore[attr-defined]
        job.assign(handle)
        if status := _Resume(handle):
            raise OSError(f"cannot resume the new process: status 0x{status & 0xFFFFFFFF:08X}")
        undo.pop_all()
    return process, Tree(process, job)
