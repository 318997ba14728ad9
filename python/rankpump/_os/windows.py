"""The calls of Win32 that the standard library lacks."""

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
import msvcrt
import os
from ctypes import wintypes
from typing import Any

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)

_FILE_APPEND_DATA, _FILE_READ_ATTRIBUTES = 0x4, 0x80
_FILE_SHARE_ALL = 0x7
_OPEN_ALWAYS = 4
ENABLE_VIRTUAL_TERMINAL_PROCESSING = 0x4


def function(name: str, result: Any, *arguments: Any, library: ctypes.CDLL = _kernel32) -> Any:
    """Looks up a call and sets its types. Without them, ctypes would cut a handle down to 32 bits."""
    found = getattr(library, name)
    found.restype, found.argtypes = result, arguments
    return found


def checked(outcome: int | None) -> int:
    if not outcome:
        raise ctypes.WinError(ctypes.get_last_error())
    return outcome


_BOOL, _DWORD, _HANDLE, _POINTER = wintypes.BOOL, wintypes.DWORD, wintypes.HANDLE, wintypes.LPVOID
_CancelIoEx = function("CancelIoEx", _BOOL, _HANDLE, _POINTER)
_CreateEvent = function("CreateEventW", _HANDLE, _POINTER, _BOOL, _BOOL, _POINTER)
_SetEvent = function("SetEvent", _BOOL, _HANDLE)
_GetConsoleMode = function("GetConsoleMode", _BOOL, _HANDLE, wintypes.LPDWORD)
_SetConsoleMode = function("SetConsoleMode", _BOOL, _HANDLE, _DWORD)
_ReadConsole = function("ReadConsoleW", _BOOL, _HANDLE, _POINTER, _DWORD, wintypes.LPDWORD, _POINTER)
_CreateFile = function("CreateFileW", _HANDLE, wintypes.LPCWSTR, _DWORD, _DWORD, _POINTER, _DWORD, _DWORD, _HANDLE)


def detach_handle(descriptor: int) -> int:
    """Closes a descriptor of the C runtime, and returns a handle to the same file."""
    process = _winapi.GetCurrentProcess()
    try:
        handle = msvcrt.get_osfhandle(descriptor)
        return _winapi.DuplicateHandle(process, handle, process, 0, False, _winapi.DUPLICATE_SAME_ACCESS)
    finally:
        os.close(descriptor)


def cancel_io(handle: int) -> None:
    """Cancels what any thread of ours has pending on the handle. With nothing pending it does nothing."""
    _CancelIoEx(handle, None)


def read_console(handle: int) -> str:
    """Reads one line. No text means Ctrl-C, which Python's own console reader would pass off as EOF."""
    buffer, count = ctypes.create_unicode_buffer(4096), _DWORD()
    checked(_ReadConsole(handle, buffer, len(buffer), ctypes.byref(count), None))
    return ctypes.wstring_at(buffer, count.value)


def _open(path: str, access: int, disposition: int, flags: int) -> int:
    handle = _CreateFile(path, access, _FILE_SHARE_ALL, None, disposition, 0, None)
    if handle == _HANDLE(-1).value:
        code = ctypes.get_last_error()
        raise OSError(0, ctypes.FormatError(code), path, code)
    return msvcrt.open_osfhandle(handle, flags | os.O_NOINHERIT)


def open_shared(path: str) -> int:
    """Opens for reading, and unlike `os.open` lets the writer rename or delete the file meanwhile."""
    return _open(path, _winapi.GENERIC_READ, _winapi.OPEN_EXISTING, os.O_RDONLY)


def open_to_append(path: str) -> int:
    """Opens a handle that itself appends. The engines write to that, and only the C runtime obeys `O_APPEND`."""
    return _open(path, _FILE_APPEND_DATA | _FILE_READ_ATTRIBUTES | _winapi.SYNCHRONIZE, _OPEN_ALWAYS, os.O_WRONLY)


def console_mode(descriptor: int) -> int | None:
    """Gives a console's mode, or None if it is no console. `isatty` will not do: it is true of NUL too."""
    mode = _DWORD()
    return mode.value if _GetConsoleMode(msvcrt.get_osfhandle(descriptor), ctypes.byref(mode)) else None


def set_console_mode(descriptor: int, mode: int) -> bool:
    return bool(_SetConsoleMode(msvcrt.get_osfhandle(descriptor), mode))


class Event:
    """A Win32 event. Once set, it stays set."""

    def __init__(self) -> None:
        self.handle = checked(_CreateEvent(None, True, False, None))

    def set(self) -> None:
        checked(_SetEvent(self.handle))

    def close(self) -> None:
        _winapi.CloseHandle(self.handle)
