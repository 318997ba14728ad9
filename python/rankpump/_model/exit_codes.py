"""Exit codes in words."""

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


def describe_exit(code: int, signal: str) -> str:
    """`signal` is the name of the signal behind the code, or empty. Systems number their signals differently."""
    if code >= 1 << 31:
        return f"exit code 0x{code:08X}" + (f" ({_WINDOWS_CODES[code]})" if code in _WINDOWS_CODES else "")
    if code < 0:
        return f"killed by {signal or f'signal {-code}'}"
    return f"exit code {code} (a shell's code for {signal})" if signal else f"exit code {code}"
