"""The installed Horovod and torchx on their adapters. Neither ships its tests, so these check what they document.

In a checkout of either, `pytest -p horovod_adapter` or `-p torchx_adapter` runs its own tests on the adapter.
Each test is a program of its own, since an adapter's pump stays open until the exit.
"""

import os
import re
import subprocess
import textwrap
import time
from pathlib import Path

import pytest

from support import PATIENCE, both_engines, eventually, is_alive, read_pid, script, started

pytestmark = [both_engines, pytest.mark.timeout(600)]

HOROVOD = """
import io, threading, horovod_adapter
from horovod.runner.common.util.safe_shell_exec import execute
"""
TORCHX = """
import torchx_adapter
from torchx.schedulers.local_scheduler import create_scheduler
from torchx.specs import AppDef, Role
scheduler = create_scheduler("test")
def submit(command, replicas=1):
    role = Role("work", image=".", entrypoint="sh", args=["-c", command], num_replicas=replicas)
    return scheduler.submit(AppDef("app", [role]), {"log_dir": "logs"})
"""


@pytest.fixture(autouse=True)
def _adapters_can_be_imported(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


def output_of(setup, code):
    done = subprocess.run(script(setup + textwrap.dedent(code)), capture_output=True, timeout=PATIENCE, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def test_horovod_keeps_returns_and_a_last_line_behind_a_dated_prefix():
    shown = output_of(HOROVOD, r"""execute("printf 'a\rb\nlast'", index=7, prefix_output_with_timestamp=True)""")
    first, second, third = re.fullmatch(
        r"(.+)\[7]<stdout>:a\r(.+)\[7]<stdout>:b\n(.+)\[7]<stdout>:last", shown
    ).groups()
    assert all(abs(time.mktime(time.strptime(date)) - time.time()) < 2 * PATIENCE for date in (first, second, third))


def test_horovod_gives_each_of_many_threads_its_own_output_and_code():
    code = """
        def work(number):
            stdout, stderr = io.StringIO(), io.StringIO()
            code = execute(f"seq {number}; echo e{number} >&2; exit {number}", stdout=stdout, stderr=stderr)
            return code, len(stdout.getvalue().split()), stderr.getvalue()
        from concurrent.futures import ThreadPoolExecutor
        print(list(ThreadPoolExecutor(32).map(work, range(100))))
    """
    assert output_of(HOROVOD, code) == f"{[(number, number, f'e{number}{chr(10)}') for number in range(100)]}\n"


def test_horovod_stops_a_command_at_an_event():
    code = """
        event = threading.Event()
        threading.Thread(target=lambda: (await_file('up'), event.set())).start()
        print(execute("touch up; exec sleep 100", events=[event]))
    """
    assert output_of(HOROVOD, code) == "143\n"


def test_horovods_command_ends_when_horovod_is_killed():
    with started(script(HOROVOD + "execute('echo $$ >new; mv new pid; exec sleep 100')")) as launcher:
        pid = read_pid("pid")
        launcher.kill()
        eventually(lambda: not is_alive(pid))


def test_torchx_combines_both_streams_in_whole_lines_and_tails_them_to_the_end():
    code = r"""
        app = submit("printf 'half '; echo warning >&2; sleep 0.3; echo done; seq 5000; printf 'bad \\377'", 2)
        print(ascii("".join(scheduler.log_iter(app, "work", k=1))))
    """
    numbers = "".join(f"{number}\n" for number in range(1, 5001))
    assert output_of(TORCHX, code) == ascii(f"warning\nhalf done\n{numbers}bad \ufffd") + "\n"


def test_torchx_gives_a_line_while_its_app_runs():
    code = """
        app = submit("echo first; exec sleep 100")
        lines = iter(scheduler.log_iter(app, "work"))
        print(next(lines), scheduler.describe(app).state.name)
        scheduler.cancel(app)
        print(list(lines))
    """
    assert output_of(TORCHX, code) == "first\n RUNNING\n[]\n"
