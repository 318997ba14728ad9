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


def describe_exit(code: int) -> str:
    if code >= 1 << 31:
        return f"exit code 0x{code:08X}" + (f" ({_WINDOWS_CODES[code]})" if code in _WINDOWS_CODES else "")
    if code < 0:
        return f"killed by {signal_name(-code) or f'signal {-code}'}"
    if code > 128 and sys.platform != "win32" and (name := signal_name(code - 128)):
        return f"exit code {code} (a shell's code for {name})"
    return f"exit code {code}"


def signal_name(number: int) -> str | None:
    return next((known.name for known in signal.Signals if known == number), None)
