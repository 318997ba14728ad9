"""The cgroup's count of out-of-memory kills, read from files of the tests' own."""

from pathlib import Path

import pytest

from rankpump import Job, run
from rankpump._os import out_of_memory
from support import both_engines, py, unix_only

V1, V2 = "5:cpu:/other\n4:memory:/job/step\n0::/\n", "0::/job/step\n"


@pytest.fixture
def write(monkeypatch, tmp_path):
    monkeypatch.setattr(out_of_memory, "ROOT", str(tmp_path))

    def write_file(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)

    return write_file


@pytest.mark.parametrize(
    ("groups", "file", "count"),
    [
        (V2, "job/step/memory.events", 3),
        (V2, "job/memory.events", 3),
        (V2, "memory.events", 3),
        (V1, "memory/job/step/memory.oom_control", 3),
        (V2, "another/memory.events", None),
        ("nonsense\n", "memory.events", None),
    ],
)
def test_the_count_is_that_of_the_nearest_group(write, groups, file, count):
    write("proc/self/cgroup", groups)
    write(f"sys/fs/cgroup/{file}", "oom 9\noom_kill_disable 0\noom_kill 3\noom_group_kill 0\n")
    assert out_of_memory.count_kills() == count


@both_engines
@unix_only("SIGKILL")
@pytest.mark.parametrize(("after", "words"), [(4, "that was the kernel's out-of-memory"), (3, "the usual cause is")])
def test_a_sigkill_is_put_down_to_memory_only_if_the_count_rose(write, after, words):
    write("proc/self/cgroup", V2)
    write(counter := "sys/fs/cgroup/memory.events", "oom_kill 3\n")
    assert words in run(py(f"touch({counter!r}, 'oom_kill {after}'); os.kill(os.getpid(), 9)"), sinks=[]).report()


@unix_only("SIGKILL")
def test_a_sigkill_of_our_own_is_not_put_down_to_memory():
    with Job(py("hang()"), sinks=[]) as job:
        job.reconfigure(1)
        job.send_signal(9)
        report = job.wait().report()
    assert ("the launcher sent that signal" in report, "memory" in report) == (True, False)
