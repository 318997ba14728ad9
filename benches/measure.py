"""Runs one launcher once, and measures it alone: its own CPU and memory, with its ranks left out. Linux only."""

import contextlib
import fcntl
import os
import select
import signal
import statistics
import struct
import subprocess
import tempfile
import termios
import time
import tty
from pathlib import Path
from typing import NamedTuple

_MEMORY_CHECK = 0.02


class Cost(NamedTuple):
    cpu: float
    wall: float
    mib: float
    lines: int | None


def _cpu_clock(pid):
    """What clock_getcpuclockid gives. It has all threads, to the nanosecond, and works until the process is reaped."""
    return (~pid << 3) | 2


def _peak_mib(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM")), 0)


@contextlib.contextmanager
def _terminal():
    """One that takes output as fast as a program can."""
    master, slave = os.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 50, 120, 0, 0))
    tty.setraw(slave)
    with subprocess.Popen(["cat"], stdin=master, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        os.close(master)
        try:
            yield slave
        finally:
            os.close(slave)


def measure(argv, into="null", limit=120):
    """`into` is "null", "terminal", "file" or "pipe"; the last two count the lines.

    None if it takes over `limit` seconds."""
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        stdout, counter = subprocess.DEVNULL, None
        if into == "file":
            stdout = stack.enter_context(tempfile.TemporaryFile())
        elif into == "pipe":
            counter = stack.enter_context(subprocess.Popen(["wc", "-l"], stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            stdout = counter.stdin
        elif into == "terminal":
            stdout = stack.enter_context(_terminal())
        began, peak = time.monotonic(), 0
        quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        env = {**os.environ, "TERM": "xterm-256color"}
        process = subprocess.Popen(argv, cwd=scratch, stdout=stdout, env=env, start_new_session=True, **quiet)
        stack.callback(os.close, exited := os.pidfd_open(process.pid))
        while not select.select([exited], [], [], _MEMORY_CHECK)[0]:
            peak = max(peak, _peak_mib(process.pid))
            if time.monotonic() - began > limit:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                return None
        wall, cpu = time.monotonic() - began, time.clock_gettime(_cpu_clock(process.pid))
        if process.wait():
            raise RuntimeError(f"{argv[:8]} ended with status {process.returncode}")
        if into == "file":
            stdout.seek(0)
            return Cost(cpu, wall, peak, sum(block.count(b"\n") for block in iter(lambda: stdout.read(1 << 22), b"")))
        return Cost(cpu, wall, peak, int(counter.communicate()[0]) if counter else None)


class Paired:
    """Several launchers run in turn, round after round, so that each round's ratios share the machine's mood."""

    def __init__(self, command_lines, rounds, into="null"):
        self._rounds = [{name: measure(line, into) for name, line in command_lines.items()} for _ in range(rounds)]

    def median(self, name, field="cpu"):
        return statistics.median(getattr(costs[name], field) for costs in self._rounds)

    def ratio(self, name, *peers, field="cpu"):
        """To the sum of the peers."""
        return statistics.median(
            getattr(costs[name], field) / sum(getattr(costs[peer], field) for peer in peers) for costs in self._rounds
        )

    def line_counts(self, *names):
        """Of these launchers, or of all."""
        return {costs[name].lines for costs in self._rounds for name in names or costs}
