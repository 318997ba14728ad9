"""What only Windows has: a console that takes and gives text, Job Objects, and renames that lock a file."""

import contextlib
import subprocess
from pathlib import Path

import pytest

from rankpump import Pump
from support import PATIENCE, WINDOWS, both_engines, command, eventually, py, read_pid, script, with_descendant

pytestmark = [both_engines, pytest.mark.skipif(not WINDOWS, reason="only Windows has these")]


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


def test_what_is_typed_is_forwarded_until_ctrl_z():
    launcher = script(f"""
        import ctypes, msvcrt, struct, rankpump
        def type_in(text):
            keys = b"".join(struct.pack("H2xiHHHHI", 1, 1, 1, 13 * (key == "\\r"), 0, ord(key), 0) for key in text)
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(console.fileno()))
            assert ctypes.WinDLL("kernel32").WriteConsoleInputW(handle, keys, len(text), ctypes.byref(ctypes.c_ulong()))
        with open("CONIN$", "r+b", buffering=0) as console, rankpump.Pump(capture := rankpump.Capture()) as pump:
            pump.spawn({py("out(sys.stdin.buffer.readline()); touch('got'); out(sys.stdin.buffer.read())")!r}, stdin=-1)
            pump.forward_stdin(console.fileno())
            type_in("h\\u00e9\\u0416\\r")
            await_file("got")
            type_in("\\x1a\\r")
        out(capture.stdout(0))
    """)
    done = subprocess.run(launcher, creationflags=subprocess.CREATE_NO_WINDOW, capture_output=True, timeout=PATIENCE)
    assert done.returncode == 0
    assert done.stderr == b""
    assert done.stdout.decode() == "héЖ\r\n"


def test_a_job_has_survivors_only_while_one_runs():
    with Pump(grace=0) as pump:
        rank = pump.spawn(with_descendant("touch('up'); await_file('end')", then="await_file('up')"))
        rank.wait(PATIENCE)
        assert rank._state.control.may_have_survivors()
        Path("end").touch()
        eventually(lambda: not rank._state.control.may_have_survivors())


@contextlib.contextmanager
def held_as_by_a_rename(paths):
    """A rename has the file open with the right to delete it, for an instant after the new name has appeared."""
    import _winapi

    delete, share_all = 0x10000, 0x7
    with contextlib.ExitStack() as handles:
        for path in paths:
            handle = _winapi.CreateFile(str(path), delete, share_all, 0, _winapi.OPEN_EXISTING, 0, 0)
            handles.callback(_winapi.CloseHandle, handle)
            with pytest.raises(PermissionError):
                Path(path).read_bytes()
        yield


def test_a_log_folder_is_read_while_its_files_are_being_replaced():
    command("run", "--log-dir", "logs", *py("out('last words\\n'); sys.exit(3)"))
    with held_as_by_a_rename(filter(Path.is_file, Path("logs").rglob("*"))):
        shown, report = command("logs", "logs"), command("report", "logs")
    assert "exit code 3" in report.stdout
    assert report.stderr == ""
    assert shown.returncode == 0
    assert "[0] last words" in shown.stdout
    assert ("denied" in shown.stderr) is False


def test_a_pid_is_read_in_the_instant_that_it_appears():
    Path("pid").write_text("7")
    with held_as_by_a_rename(["pid"]):
        assert read_pid("pid") == 7
