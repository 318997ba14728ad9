"""The loop that owns a pump's state, and that nothing a user supplies can block it."""

import subprocess
import threading

import pytest

from rankpump import Console, Error, Pump, run
from rankpump._os.threads import Parker
from rankpump._state.loop import Loop
from rankpump._util.waiting import Deadline, Until
from support import PATIENCE, Background, await_files, both_engines, eventually, py, unix_only


@pytest.fixture
def loop():
    parker = Parker()
    made = Loop(parker.park, parker.unpark)
    thread = Background(made.serve)
    yield made
    made.end()
    thread.result()


def waiting_for(flags, name, then=None, timeout=None):
    holds = yield Until(lambda: name in flags, Deadline(timeout))
    flags.add(then)
    return holds


def test_commands_run_in_order_on_one_thread(loop):
    seen = []
    for number in range(100):
        loop.post(lambda number=number: seen.append((number, threading.get_ident())))
    owner = loop.call(threading.get_ident)
    assert seen == [(number, owner) for number in range(100)]
    assert owner != threading.get_ident()
    with pytest.raises(ZeroDivisionError):
        loop.call(lambda: 1 / 0)
    assert loop.crash is None


def test_one_tasks_step_wakes_an_earlier_task_and_a_deadline_ends_a_wait(loop):
    flags = set()
    last = loop.start_task(waiting_for(flags, "second"))
    loop.start_task(waiting_for(flags, "first", then="second"))
    assert loop.run(waiting_for(flags, "never", then="first", timeout=0.01)) is False
    assert last.get() is True


def test_after_the_end_calls_still_work_and_no_wait_lasts(loop):
    pending = loop.start_task(waiting_for(set(), "never"))
    loop.end()
    assert pending.get() is False
    assert loop.run(waiting_for(set(), "never")) is False
    assert loop.call(threading.get_ident) != threading.get_ident()


def test_a_bug_in_background_steps_fails_every_waiter(loop):
    def buggy():
        yield Until(lambda: 1 / 0)

    pending = loop.start_task(waiting_for(set(), "never"))
    loop.run_in_background(buggy())
    for call in (pending.get, lambda: loop.call(int)):
        with pytest.raises(Error, match=r"bug in it.*ZeroDivisionError"):
            call()


def test_a_wait_that_arrives_just_after_a_crash_gets_the_crash(loop, monkeypatch):
    def crash_after_the_check():
        loop.post(lambda: 1 / 0)
        eventually(lambda: loop.crash)

    monkeypatch.setattr(loop, "check", crash_after_the_check)
    with pytest.raises(Error, match=r"bug in it.*ZeroDivisionError"):
        loop.run(waiting_for(set(), "never"))


@both_engines
@pytest.mark.parametrize("method", ["terminate", "kill", pytest.param("send_signal", marks=unix_only("signal 0"))])
def test_a_popen_that_is_slow_to_signal_delays_no_other_call(method):
    entered, released = threading.Event(), threading.Event()

    def slow(self, *arguments):
        entered.set()
        assert released.wait(PATIENCE)
        getattr(subprocess.Popen, method)(self, *arguments)

    overrides = {method: slow} | ({"terminate": lambda self: None} if method == "kill" else {})
    process = type("SlowPopen", (subprocess.Popen,), overrides)(py("hang()"), stdout=subprocess.PIPE)
    with Pump() as pump:
        pump.add(process)
        signalling = Background(lambda: pump.send_signal(0) if method == "send_signal" else pump.stop(0.01))
        assert entered.wait(PATIENCE)
        assert pump.spawn(py("pass")).wait(PATIENCE) == 0
        released.set()
        signalling.result()
        process.kill()


@both_engines
@unix_only("/proc to scan")
def test_a_scan_for_descendants_that_hangs_delays_no_other_call(monkeypatch):
    entered, released = threading.Event(), threading.Event()
    monkeypatch.setattr(
        "rankpump._os.descendants.find_running", lambda _: (entered.set(), released.wait(PATIENCE), set())[2]
    )
    with Pump() as pump:
        rank = pump.spawn(["sh", "-c", "(trap '' TERM; touch ready; sleep 100) & wait"])
        await_files("ready")
        stopping = Background(lambda: rank.stop(1))
        assert entered.wait(PATIENCE)
        assert pump.spawn(["true"]).wait(PATIENCE) == 0
        eventually(lambda: pump.snapshot()[0].stdout.reason == "eof")  # the kill comes on time too
        released.set()
        stopping.result()


@both_engines
def test_a_prefix_function_that_is_not_implemented_starts_no_rank_twice():
    def prefix(rank):
        calls.append(rank.number)
        raise NotImplementedError

    calls = []
    with pytest.raises(NotImplementedError):
        run(py("hang()"), sinks=[Console(prefix)])
    assert calls == [0]
