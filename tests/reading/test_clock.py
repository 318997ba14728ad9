"""The system's clock is set back an hour, as the test's own launchers and readers see it."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from folders import events_of, record_of, stored, texts
from rankpump import open_logs
from support import PATIENCE, both_engines, command, eventually, linux_only, py, script, started

pytestmark = [both_engines, linux_only, pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")]

SHIM = """
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *now) {
    int outcome = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME && access("set back", F_OK) == 0) now->tv_sec -= 3600;
    return outcome;
}
"""


@pytest.fixture(autouse=True)
def _clock_that_a_file_sets_back(monkeypatch):
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", "clock.so"], input=SHIM.encode(), check=True)
    monkeypatch.setenv("LD_PRELOAD", os.path.abspath("clock.so"))


def test_lines_and_events_keep_their_order_and_since_finds_what_the_console_showed():
    program = py("""
        out('before\\n'); touch('set back'); time.sleep(0.05)
        out(f'after {time.time()}\\n'); time.sleep(0.05); out('last\\n')
    """)
    began = time.time()
    shown = command("run", "--log-dir", "logs", "--prefix", "{time} ", *program).stdout.splitlines()
    clock, _, ranks_time = shown[1].split()
    assert float(ranks_time) < began - 3000
    times = [event["time"] for event in events_of()]
    assert began < times[0] <= times[-2] <= times[-1] < time.time()
    assert command("logs", "logs", "--since", clock, "--prefix", "").stdout == f"after {ranks_time}\nlast\n"
    assert 0.1 <= float(re.search(r"\(([\d.]+) s\)", command("report", "logs").stdout)[1]) < PATIENCE


@pytest.mark.parametrize("path", ["logs", "logs/{run}"])
def test_the_latest_run_is_still_the_latest(path):
    command("run", "--log-dir", path, *py("out('first'); touch('set back')"))
    command("run", "--log-dir", path, *py("out('second'); os._exit(3)"))
    assert texts() == ["second"]
    assert stored(Path(path.replace("{run}", "latest"), "result.json"))["returncode"] == 3


def test_lines_and_events_agree_if_the_clock_was_set_back_before_the_first_pump():
    program = f"""
        from rankpump import LogDir, Pump
        touch('set back')
        with Pump(LogDir('logs')) as pump: pump.spawn({py("print('a', flush=True); time.sleep(0.05); print('b')")!r})
    """
    subprocess.run(script(program), check=True)
    first, second = open_logs("logs").lines()
    assert events_of()[0]["time"] - 0.02 < first.time < second.time < events_of()[-1]["time"]


def test_since_counts_back_from_now_in_a_run_that_goes_on():
    launcher = f"""
        import rankpump._logdir.writing.event_writer as record
        from rankpump import LogDir, run
        record.SIGN_OF_LIFE = 0.01
        run({py("out('early' + chr(10)); touch('set back'); await_file('go')")!r}, sinks=[LogDir('logs')])
    """
    with started(script(launcher)) as process:
        eventually(lambda: os.path.exists("set back") and texts())
        sign = record_of().with_name("alive.txt")
        eventually(lambda: float(sign.read_text().split()[1]) < time.time() - 3000)
        process.send_signal(signal.SIGSTOP)  # so that the folder gets no later time
        time.sleep(0.5)
        recent = [command("logs", "logs", "--since", since).stdout for since in ("0.4s", "5m")]
        Path("go").touch()
    assert recent == ["", "[0] early\n"]
