"""Lists this process's threads on Windows."""

import ctypes
import os
from ctypes import wintypes


class _Entry(ctypes.Structure):
    _fields_ = tuple((name, wintypes.DWORD) for name in ("size", "usage", "id", "pid", "base", "delta", "flags"))


def count():
    kernel32 = ctypes.WinDLL("kernel32")
    kernel32.CreateToolhelp32Snapshot.restype = wintypes.HANDLE
    snapshot = wintypes.HANDLE(kernel32.CreateToolhelp32Snapshot(0x4, 0))
    entry, found = _Entry(size=ctypes.sizeof(_Entry)), 0
    more = kernel32.Thread32First(snapshot, ctypes.byref(entry))
    while more:
        found += entry.pid == os.getpid()
        more = kernel32.Thread32Next(snapshot, ctypes.byref(entry))
    kernel32.CloseHandle(snapshot)
    assert found
    return found
