"""Exit codes in words."""

import signal
import sys

_WINDOWS_CODES = {
    0xC0000005: "access violation",
    0xC0000017: "out of memory",
    0xC000001D: "illegal instruction",
    0xC0000094: "division by zero",
    0xC00000FD: "stack overflow",
    0xC0000135: "DLL not found",
    0xC000013A: "Ctrl-C or Ctrl-Break",
    0xC0000142: "DLL failed to start",
    0xC0000374: "heap corruption",
    0xC0000409: "abort or stack buffer overrun",
}
_ON_EVERY_UNIX = {1: "HUP", 2: "INT", 3: "QUIT", 4: "ILL", 5: "TRAP", 6: "ABRT", 8: "FPE", 9: "KILL", 11: "SEGV"}
_ON_EVERY_UNIX |= {13: "PIPE", 14: "ALRM", 15: "TERM", 24: "XCPU", 25: "XFSZ"}
_ON_LINUX = _ON_EVERY_UNIX | {7: "BUS", 10: "USR1", 12: "USR2", 31: "SYS"}


def describe_exit(code: int, stored_name: str | None = None) -> str:
    """`stored_name` is as for `signal_behind`."""
    if code >= 1 << 31:
        return f"exit code 0x{code:08X}" + (f" ({_WINDOWS_CODES[code]})" if code in _WINDOWS_CODES else "")
    name = signal_behind(code, stored_name)
    if code < 0:
        return f"killed by {name or f'signal {-code}'}"
    return f"exit code {code} (a shell's code for {name})" if name else f"exit code {code}"


def signal_behind(code: int | None, stored_name: str | None = None) -> str | None:
    """The name of the signal that killed a process, or that a shell says killed its program.

    Systems number their signals differently. So a code from a log folder comes with its name, which is empty if none.
    """
    if stored_name is not None or not code:
        return stored_name or None
    return signal_name(-code) if code < 0 else signal_name(code - 128) if sys.platform != "win32" else None


def signal_in_format_1(code: int | None, is_from_linux: bool) -> str:
    """It stores no names. So unless the system is known, only the numbers that all Unixes share get one."""
    number = 0 if code is None else -code if code < 0 else code - 128
    name = (_ON_LINUX if is_from_linux else _ON_EVERY_UNIX).get(number)
    return f"SIG{name}" if name else ""


def signal_name(number: int) -> str | None:
    return next((known.name for known in signal.Signals if known == number), None)
