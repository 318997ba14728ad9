"""A real Windows console, which takes text and not bytes."""

import subprocess
from pathlib import Path

import pytest

from support import PATIENCE, WINDOWS, both_engines, py, script

pytestmark = [both_engines, pytest.mark.skipif(not WINDOWS, reason="only Windows has this kind of console")]


def test_unicode_and_bad_bytes_show_and_the_mode_is_put_back():
    rank = py(r"out('é█Ж'.encode() + b'\xff\r\n')")
    launcher = script(f"""
        import ctypes, msvcrt, rankpump
        from ctypes import wintypes
        kernel32, buffer = ctypes.WinDLL("kernel32"), ctypes.create_unicode_buffer(80)
        with open("CONOUT$", "w", encoding="utf-8") as console:
            handle, number = wintypes.HANDLE(msvcrt.get_osfhandle(console.fileno())), wintypes.DWORD()
            mode = lambda: kernel32.GetConsoleMode(handle, ctypes.byref(number)) and number.value
            before = mode()
            rankpump.run({rank!r}, sinks=[rankpump.Console(stdout=console, color="never")])
            assert before and mode() == before
            kernel32.ReadConsoleOutputCharacterW(handle, buffer, 20, 0, ctypes.byref(number))
        open("screen", "w", encoding="utf-8").write(buffer.value)
    """)
    done = subprocess.run(launcher, creationflags=subprocess.CREATE_NO_WINDOW, capture_output=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    assert Path("screen").read_text("utf-8").rstrip() == "[0] é█Ж\ufffd"
