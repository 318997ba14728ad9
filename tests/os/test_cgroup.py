"""The cgroup's count of out-of-memory kills and its CPU limit, read from files of the tests' own."""

import math
from pathlib import Path

import pytest

from rankpump import Job, run
from rankpump._os import cgroup, processors
from support import both_engines, linux_only, py, unix_only

V1, V2 = "5:cpu:/other\n4:memory:/job/step\n0::/\n", "0::/job/step\n"


@pytest.fixture
def write(monkeypatch, tmp_path):
    monkeypatch.setattr(cgroup, "ROOT", str(tmp_path))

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
    assert cgroup.count_memory_kills() == count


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
    assert "the launcher sent that signal" in report
    assert ("memory" in report) is False


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        (V2, {"job/step/cpu.max": "max 100000", "job/cpu.max": "250000 100000", "cpu.max": "800000 100000"}, 2.5),
        (V1, {"cpu/other/cpu.cfs_quota_us": "50000", "cpu/other/cpu.cfs_period_us": "100000"}, 0.5),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        (V2, {"cpu.max": ""}, math.inf),
    ],
)
def test_the_cpu_limit_is_the_lowest_of_the_groups_above(write, groups, files, quota):
    write("proc/self/cgroup", groups)
    for name, text in files.items():
        write(f"sys/fs/cgroup/{name}", text)
    assert cgroup.cpu_quota() == quota


@linux_only
@pytest.mark.parametrize(("limit", "ranks", "threads"), [("max", 3, b"21"), ("1250000", 3, b"4"), ("50000", 2, b"1")])
def test_ranks_share_the_cores_that_a_container_allows(write, monkeypatch, limit, ranks, threads):
    write("proc/self/cgroup", V2)
    write("sys/fs/cgroup/cpu.max", f"{limit} 100000")
    monkeypatch.setattr(processors.os, "sched_getaffinity", lambda pid: set(range(64)))
    result = run(["printenv", "OMP_NUM_THREADS"], ranks, sinks=[])
    assert {rank.stdout.tail.strip() for rank in result} == {threads}
