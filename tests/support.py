"""What the tests share. Ranks are Python programs wherever a shell is not the point, so that they run on Windows."""

import contextlib
import os
import re
import subprocess
import sys
import sysconfig
import textwrap
import threading
import time
from pathlib import Path

import pytest

from rankpump._os.files import open_to_read

ROOT = Path(__file__).resolve().parent.parent
WINDOWS = sys.platform == "win32"
PATIENCE = 60
RANKPUMP = [sys.executable, "-m", "rankpump"]
THREAD_READER = WINDOWS or os.environ.get("_RANKPUMP_THREAD_READER") == "1"
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
SLOW = 4 if WINDOWS else 1
"""Scales a time limit within which a rank must start: under Wine on a busy machine, Python can take seconds."""
ROOMY = 3 if FREE_THREADED else 1
"""Scales a memory test's output and bound alike: without the GIL, a busy Python keeps 100 MiB or more that is free."""

both_engines = pytest.mark.usefixtures("engine")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc or devices")


def unix_only(needs):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {needs}")


_PRELUDE = """\
import os, sys, time
RANK = int(os.environ.get("RANK", 0))
def out(data, descriptor=1):
    data = memoryview(data.encode() if isinstance(data, str) else data)
    while data: data = data[os.write(descriptor, data[:1 << 16]):]
def err(data): out(data, 2)
def touch(name, text=None):
    # An empty file needs no rename, which could clash with another rank's, or on Windows with a test's look at it.
    if text is None: return open(name, "w").close()
    with open(name + ".new", "w") as file: file.write(str(text))
    os.replace(name + ".new", name)
def await_file(name):
    while not os.path.exists(name): time.sleep(0.005)
def hang():
    for _ in range(2000): time.sleep(0.05)
def numbered(count, width=100):
    for start in range(0, count, 500):
        out(b"".join(b"%0*d\\n" % (width - 1, n) for n in range(start, min(start + 500, count))))
"""


def py(code):
    """A rank that runs `code`, with the prelude's functions."""
    return [sys.executable, "-S", "-c", _PRELUDE + textwrap.dedent(code)]


def script(code):
    """The same for a program that imports packages."""
    return [sys.executable, "-c", _PRELUDE + textwrap.dedent(code)]


def fast_clock(rate):
    """A line for a launcher's program, after which its deadlines come `rate` times sooner."""
    return f"from rankpump._util.clock import CLOCK; CLOCK.set_rate({rate})\n"


def fast_rankpump(rate, before=""):
    """The command, with such a clock."""
    return script(fast_clock(rate) + before + "from rankpump._cli import main; sys.exit(main())")


def with_descendant(code, then=""):
    """A rank that starts `code` as a process with the same pipes, and does not wait for it."""
    return py(f"import subprocess\nchild = subprocess.Popen({py(code)!r}, stdout=1, stderr=2)\n{textwrap.dedent(then)}")


SAVING_FOR_TEN_SECONDS = py("""
    import signal
    def save(*_): signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(10); out('saved\\n'); os._exit(0)
    signal.signal(signal.SIGTERM, save); touch(f'up{RANK}'); hang()
""")


def numbered(count, width=100):
    return b"".join(b"%0*d\n" % (width - 1, n) for n in range(count))


def popen(args, **options):
    return subprocess.Popen(args, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options})


# A rank's traceback follows its label or torch's "[rank0]: ", or is indented in the report.
_LAUNCHERS_TRACEBACK = re.compile(r"(?<!\] )(?<!\]: )(?<!  )Traceback")


def command(*args, **options):
    """Runs the command to its end."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, **options}
    if "input" in options:
        del options["stdin"]
    done = subprocess.run([*RANKPUMP, *map(str, args)], encoding="utf-8", timeout=PATIENCE, check=False, **options)
    assert not _LAUNCHERS_TRACEBACK.search(done.stderr or ""), done.stderr
    return done


@contextlib.contextmanager
def started(args, **options):
    """A process that does not outlive the test."""
    with popen(args, **{"stdin": subprocess.DEVNULL, **options}) as process:
        try:
            yield process
        finally:
            process.kill()


def eventually(condition, what=None):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting: {what() if what else condition}"
        time.sleep(0.005)
    return value


def await_files(*names):
    eventually(lambda: all(map(os.path.exists, names)), lambda: names)


def read_replaced_file(path):
    """On Windows a plain `open` fails until the rename that put the file there has returned."""
    with open(open_to_read(os.fspath(path)), encoding="utf-8") as file:
        return file.read()


def read_pid(name):
    await_files(name)
    return int(read_replaced_file(name))


def is_alive(pid):
    if WINDOWS:
        import _winapi

        try:
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        except OSError:
            return False
        alive = _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_TIMEOUT
        _winapi.CloseHandle(handle)
        return alive
    return process_state(pid) not in ("", "Z")


def process_state(pid):
    if sys.platform != "linux":
        return subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True, text=True).stdout[:1].strip()
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return ""


def peak_mib(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def send_in_reads(pump, chunks, **options):
    """Adds a rank whose stdout is read in exactly these chunks, and then ends."""
    read_end, write_end = os.pipe()
    rank, total = pump.add_pipes(read_end, **options), 0
    for chunk in chunks:
        total += os.write(write_end, chunk)
        eventually(lambda: pump.snapshot()[rank.number].stdout.bytes_read == total)  # noqa: B023
    os.close(write_end)
    return rank


def lines_by_rank(output):
    """From a console's bytes."""
    found = {}
    for line in output.splitlines():
        prefix, _, text = line.partition(b"] ")
        found.setdefault(int(prefix[1:]), []).append(text)
    return found


class Gate:
    """A function for a raw `Callback` that is stuck until it is opened."""

    def __init__(self):
        self.data = bytearray()
        self.entered, self._opened = threading.Event(), threading.Event()
        self.open = self._opened.set

    def __call__(self, chunk):
        self.entered.set()
        self.data += chunk.data
        assert self._opened.wait(PATIENCE)


def await_pause(pump):
    """Until a sink's queue is full for good."""
    eventually(lambda: any(queue.is_blocked() for queue in pump._parts.sinks.queues))


def has_waiter(pump):
    """Some thread is blocked in a wait for the pump's ranks."""
    return bool(pump._parts.loop.waiting_for_output())


class Background(threading.Thread):
    def __init__(self, work):
        super().__init__(daemon=True)
        self._work, self._value, self._error = work, None, None
        self.start()

    def run(self):
        try:
            self._value = self._work()
        except BaseException as error:
            self._error = error

    def result(self):
        self.join(PATIENCE)
        assert not self.is_alive()
        if self._error:
            raise self._error
        return self._value


def command_lines():
    """Those of all processes, by pid. It uses no glob, which raises if a process ends at the wrong moment."""
    found = {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            found[int(pid)] = Path(f"/proc/{pid}/cmdline").read_bytes()
    return found
