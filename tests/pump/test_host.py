"""The launcher's own process is left alone."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from rankpump import Callback, Capture, Console, Error, Lines, LogDir, Pump, run
from rankpump._util.cached import cached_property
from support import (
    FREE_THREADED,
    PATIENCE,
    ROOMY,
    SLOW,
    THREAD_READER,
    Background,
    both_engines,
    command,
    eventually,
    is_alive,
    lines_by_rank,
    linux_only,
    py,
    read_pid,
    script,
    send_in_reads,
    unix_only,
    with_descendant,
)

pytestmark = both_engines


def output_of(code, **options):
    done = subprocess.run(script(code), capture_output=True, text=True, timeout=100 * ROOMY, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@unix_only("fork")
def test_a_forked_child_gets_an_error_and_the_parent_is_unharmed():
    assert output_of("""
        import subprocess, warnings, rankpump
        warnings.simplefilter("ignore")
        with rankpump.Pump(rankpump.Console()) as pump:
            pump.spawn(["cat"], stdin=subprocess.PIPE)
            if (child := os.fork()) == 0:
                try: pump.wait()
                except rankpump.Error as error: out(f"{error}\\n")
                rankpump.run(["echo", "its own"])
                touch("child is done"); await_file("cat has ended"); sys.exit(0)
            await_file("child is done")
            pump.broadcast(b"hi\\n"); pump.close_stdin()
            pump.wait().check(complete=True)
            touch("cat has ended")
            assert os.waitpid(child, 0)[1] == 0
    """).splitlines() == [
        "this pump belongs to the parent process: a forked child must make its own",
        "[0] its own",
        "[0] hi",
    ]


@unix_only("fork")
def test_a_forked_child_can_import_what_a_thread_of_the_pump_was_importing():
    Path("slow").mkdir()
    Path("slow/part.py").write_text("VALUE = 'whole'\n")
    Path("slow/__init__.py").write_text("import slow.part, __main__\n__main__.hold()\nVALUE = part.VALUE\n")
    assert (
        output_of("""
        import warnings, rankpump
        warnings.simplefilter("ignore")
        parent = os.getpid()
        def hold():
            if os.getpid() == parent: touch("importing"); await_file("child is done")
        sys.path.insert(0, "")
        with rankpump.Pump(rankpump.Callback(lambda line: __import__("slow"))) as pump:
            pump.spawn(["echo"])
            await_file("importing")
            if (child := os.fork()) == 0:
                import slow
                rankpump.run(["echo", slow.VALUE]); os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            touch("child is done")
    """)
        == "[0] whole\n"
    )


@unix_only("fork")
def test_a_forked_child_keeps_what_a_thread_of_the_program_was_importing():
    Path("slow.py").write_text("import __main__\nVALUE = 'kept'\n__main__.hold()\n")
    assert (
        output_of("""
        import threading, warnings
        from rankpump import Pump
        warnings.simplefilter("ignore")
        def hold():
            touch("importing"); await_file("child is done")
        sys.path.insert(0, "")
        threading.Thread(target=lambda: __import__("slow")).start()
        await_file("importing")
        if (child := os.fork()) == 0:
            out(sys.modules["slow"].VALUE if "slow" in sys.modules else "forgotten"); os._exit(0)
        os.waitpid(child, 0)
        touch("child is done")
    """)
        == "kept"
    )


def test_a_cached_property_does_not_wait_for_that_of_another_object():
    inside, done = threading.Event(), threading.Event()

    class Lazy:
        def __init__(self, work):
            self.work = work

        @cached_property
        def value(self):
            return self.work()

    slow, quick = Lazy(lambda: inside.set() or done.wait(PATIENCE)), Lazy(object)
    thread = threading.Thread(target=lambda: slow.value)
    thread.start()
    inside.wait()
    assert quick.value is quick.value
    done.set()
    thread.join()
    assert slow.value is True


@unix_only("fork")
def test_a_fork_inside_an_import_lets_both_processes_finish_it():
    Path("forking.py").write_text("import os\nCHILD = os.fork()\n")
    assert (
        output_of("""
        from rankpump import Pump
        sys.path.insert(0, "")
        import forking
        assert sys.modules["forking"] is forking
        out(str(os.waitpid(forking.CHILD, 0)[1]) if forking.CHILD else "child ")
    """)
        == "child 0"
    )


def test_an_open_pump_is_flushed_at_exit():
    assert (
        output_of(f"""
        import rankpump
        pump = rankpump.Pump(rankpump.Console(), rankpump.Callback(lambda line: time.sleep(0.1) or touch("called")))
        pump.spawn({py("out('unfinished'); touch('said'); await_file('end')")!r})
        await_file("said")
    """)
        == "[0] unfinished\n"
    )
    assert os.path.exists("called")
    Path("end").touch()


@unix_only("limit on descriptors")
def test_the_command_raises_the_soft_limit_or_says_what_it_needs():
    import resource

    def limits(hard):
        return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard))

    args = "run", "-n", 100, "--log-dir", "logs", "sh", "-c", "echo; touch started"
    done = command(*args, preexec_fn=limits(64))
    assert done.returncode == 2
    assert os.path.exists("started") is False
    needed = int(done.stderr.split("needs ")[1].split()[0])
    if not THREAD_READER:  # which on Unix has descriptors of its own
        done = command(*args, preexec_fn=limits(needed))
        assert done.returncode == 0
        assert done.stdout.count("\n") == 100


@unix_only("limit on descriptors")
def test_a_spawn_past_the_limit_names_it():
    assert "`ulimit -n` is 64" in output_of("""
        import resource, rankpump
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        try:
            with rankpump.Pump() as pump:
                while True: pump.spawn(["sleep", "100"])
        except OSError as error: print(error)
        assert all(rank.returncode for rank in pump.snapshot())
    """)


@unix_only("flags on descriptors")
def test_handlers_stdio_flags_and_other_children_are_left_alone():
    assert (
        output_of(
            """
        import signal, subprocess, rankpump
        state = lambda: ([signal.getsignal(n) for n in range(1, 32)], [os.get_blocking(n) for n in range(3)])
        before, stranger = state(), subprocess.Popen(["sh", "-c", "exit 5"])
        with rankpump.Pump(rankpump.Console()) as pump:
            pump.add_pipes(os.dup(0)).wait()
            pump.spawn(["true"]).wait()
            assert state() == before
        assert stranger.wait() == 5
        """,
            input="from stdin",
        )
        == "[0] from stdin\n"
    )


def test_many_pumps_on_many_threads_tear_no_line_in_one_pipe():
    output = output_of(f"""
        import threading, rankpump
        def launch(rank):
            with rankpump.Pump(rankpump.Console()) as pump:
                pump.spawn({py("numbered(300, 4000)")!r}, rank=rank)
        threads = [threading.Thread(target=launch, args=(rank,)) for rank in range(6)]
        [thread.start() for thread in threads]
    """)
    found = {rank: list(map(int, lines)) for rank, lines in lines_by_rank(output.encode()).items()}
    assert found == {rank: list(range(300)) for rank in range(6)}


def test_one_pump_serves_many_threads():
    def work(number):
        rank = send_in_reads(pump, [b"%d" % number])
        pump.wait(PATIENCE)
        return capture.stdout(rank.number)

    with Pump(capture := Capture(), Console(), LogDir("logs")) as pump:
        workers = [Background(lambda number=number: work(number)) for number in range(16)]
        assert [worker.result() for worker in workers] == [b"%d" % number for number in range(16)]


@linux_only
@pytest.mark.timeout(120 * ROOMY)  # without the GIL, threads are slow to start and end on busy cores
@pytest.mark.long
def test_1000_pumps_leave_nothing_behind():
    output_of("""
        import gc, subprocess, rankpump as r
        def counts():
            gc.collect()
            children = "".join(open(f"/proc/self/task/{t}/children").read() for t in [os.getpid()])
            return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")), children
        def memory(): return int(open("/proc/self/statm").read().split()[1]) * 4096
        def cycle(count):
            for number in range(count):
                with r.Pump(r.Console(stdout=null), r.Lines(), r.Callback(len, raw=True, ranks=9), r.Capture()) as pump:
                    kept.append(pump) if number % 100 == 0 else None
                    if number % 10 == 0:
                        pump.spawn(["echo", "hi"], stdin=subprocess.PIPE, pty=number % 20 == 0)
                    else:
                        read_end, write_end = os.pipe(); os.write(write_end, b"hi"); os.close(write_end)
                        pump.add_pipes(read_end)
        null, kept = open(os.devnull, "w"), []
        before = counts()
        cycle(200); settled = memory(); cycle(800)
        while counts()[1] != before[1]: time.sleep(0.01)  # a joined thread takes a moment to leave /proc
        assert counts() == before, (counts(), before)
        assert memory() - settled < 9e6, (memory(), settled)
    """)


def test_close_returns_while_a_silent_grandchild_holds_the_pipe():
    """Each round has a pipe of its own, and one holder has them all, since a process for each would take minutes."""
    pipes = [os.pipe() for _ in range(100 if sys.platform == "darwin" else 500)]  # macOS allows 256 descriptors
    write_ends = [write_end for _, write_end in pipes]
    if sys.platform == "win32":
        import msvcrt

        handles = [msvcrt.get_osfhandle(descriptor) for descriptor in write_ends]
        [os.set_handle_inheritable(handle, True) for handle in handles]
        options = {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})}
    else:
        options = {"pass_fds": write_ends}
    threads = thread_count()
    with subprocess.Popen(py("await_file('end')"), **options):
        [os.close(descriptor) for descriptor in write_ends]
        try:
            for read_end, _ in pipes:
                pump = Pump(Lines())
                pump.add_pipes(read_end)
                pump.close()
                assert pump.snapshot()[0].stdout.reason == "closed"
            eventually(lambda: thread_count() <= threads)
        finally:
            Path("end").touch()


def thread_count():
    """The system's, which includes the Rust engine's."""
    if sys.platform == "win32":
        import windows_threads

        return windows_threads.count()
    return len(os.listdir("/proc/self/task")) if sys.platform == "linux" else threading.active_count()


@linux_only
@pytest.mark.skipif(THREAD_READER, reason="the thread reader has a thread a pipe, and on Linux polls for exits")
def test_idle_ranks_add_no_threads_and_cause_no_wakeups():
    def switches():
        statuses = (Path(f"/proc/self/task/{task}/status").read_text() for task in tasks)
        return [line for status in statuses for line in status.splitlines() if "ctxt_switches" in line]

    def is_quiet():
        before = switches()
        time.sleep(0.5)  # the absence of events has no event
        return switches() == before

    gc.collect()
    others = set(os.listdir("/proc/self/task"))
    with Pump(Console(), LogDir("logs"), Callback(len, raw=True, ranks=999)) as pump:
        for _ in range(50):
            pump.spawn(["sh", "-c", "echo up; exec sleep 100"], stdin=subprocess.PIPE)
        tasks = set(os.listdir("/proc/self/task")) - others
        assert len(tasks) < 10
        eventually(is_quiet)
        pump.stop()


def test_a_crash_of_ours_wakes_every_waiter():
    with pytest.raises(Error, match=r"bug in it.*ZeroDivisionError"), Pump() as pump:
        read_end, write_end = os.pipe()
        waiter = Background(pump.add_pipes(read_end).wait)
        pump._parts.loop.post(lambda: 1 / 0)
        with pytest.raises(Error):
            waiter.result()
    os.close(write_end)


@unix_only("SIGUSR1")
def test_a_signal_handler_may_stop_the_pump():
    previous = signal.signal(signal.SIGUSR1, lambda *_: pump.stop())
    try:
        with Pump() as pump:
            pump.spawn(py("await_file('go'); import signal; os.kill(os.getppid(), signal.SIGUSR1); hang()"))
            Path("go").touch()
            assert pump.wait(PATIENCE)[0].stopped
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_a_stuck_log_handler_delays_no_timeout():
    import logging

    released = threading.Event()
    handler = logging.Handler()
    handler.emit = lambda record: released.wait(PATIENCE)
    logging.getLogger("rankpump").addHandler(handler)
    args = [with_descendant("await_file('end')"), py("touch('pid', os.getpid()); hang()")]
    try:
        job = Background(lambda: run(args.__getitem__, 2, sinks=[], grace=0, timeout=4 * SLOW))
        pid = read_pid("pid")
        eventually(lambda: not is_alive(pid))
    finally:
        released.set()
        Path("end").touch()
        logging.getLogger("rankpump").removeHandler(handler)
    assert job.result().timed_out


@pytest.mark.skipif(not FREE_THREADED, reason="this Python has a GIL")
def test_the_gil_stays_off():
    assert output_of("import rankpump; rankpump.Pump().close(); print(sys._is_gil_enabled())") == "False\n"


def test_the_close_at_exit_works_though_a_ctrl_c_has_leaked_the_import_lock():
    """Python imports `traceback` to show the first Ctrl-C. A second one can land just after it has taken that lock."""
    launcher = script(f"""
        import _imp, rankpump
        pump = rankpump.Pump(rankpump.LogDir("logs"), rankpump.Callback(lambda line: hang()))
        pump.spawn({py("numbered(100_000); sys.exit(3)")!r}).wait()
        pump._parts.closer.hurry()
        _imp.acquire_lock()
    """)
    done = subprocess.run(launcher, capture_output=True, timeout=PATIENCE, check=True)
    assert b"it had not taken them when the pump closed" in done.stderr
    assert '"returncode": 3' in Path("logs/result.json").read_text()
