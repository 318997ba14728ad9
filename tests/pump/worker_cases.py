"""Launchers of multiprocessing workers: `python worker_cases.py CASE METHOD`. They are a program of their own, because
a fork must not copy pytest, and a new interpreter imports the main module."""

import atexit
import concurrent.futures
import contextlib
import ctypes
import logging
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import rankpump

WINDOWS = sys.platform == "win32"
PATIENCE = 60

if __name__ == "__mp_main__" and os.environ.get("BREAK_IMPORT"):
    raise ImportError("no module for you")


def write_in_every_way(initializer=None, code=0):
    if initializer:
        initializer(label="worker")
    print("print é")
    sys.stdout.buffer.write(b"buffer\n")
    os.write(1, b"descriptor\n")
    ctypes.CDLL("ucrtbase" if WINDOWS else None).puts(b"C")
    subprocess.run([sys.executable, "-S", "-c", "print('grandchild')"], check=True)
    print("original", file=sys.__stdout__)
    print("error", file=sys.stderr)
    os._exit(code)  # it flushes nothing


def exit_with(code, initializer=None):
    if initializer:
        initializer()
    os._exit(code)


def serve(initializer=None, on_request=None):
    if initializer:
        initializer()
    if on_request:
        signal.signal(signal.SIGTERM, on_request)
    try:
        print("ready")
        time.sleep(PATIENCE)
    except KeyboardInterrupt:
        time.sleep(0.5)
        print("saved")


def square(number):
    print("task", number)
    return number * number


def fail():
    raise ValueError("bad shard")


def call_twice(initializer, rank):
    numbers = initializer(rank), initializer()
    print("numbers", *numbers)


@contextlib.contextmanager
def raises(kind, text):
    try:
        yield
    except kind as error:
        if text not in str(error):
            raise
    else:
        raise AssertionError(f"no {kind}")


def launch(pump, context, how, target, **keywords):
    """Through `start`, or with the initializer."""
    if how == "start":
        pump.start(process := context.Process(target=target, kwargs=keywords))
    else:
        (process := context.Process(target=target, kwargs=keywords | {"initializer": pump.initializer()})).start()
    return process


def every_write(context):
    ctypes.CDLL("ucrtbase" if WINDOWS else None).puts(b"the launcher's own")
    for how in ("start", "initializer"):
        with rankpump.Pump(capture := rankpump.Capture()) as pump:
            process = launch(pump, context, how, write_in_every_way, code=3)
            process.join()
            result = pump.wait()
        expected = ["print é", "buffer", "descriptor", "C", "grandchild", "original"]
        assert capture.stdout(0).decode().splitlines() == expected, capture.stdout(0)
        assert capture.stderr(0).splitlines() == [b"error"]
        assert process.exitcode == 3
        assert result.returncode == 3
        assert result.complete is True
        assert result[0].label == ("0" if how == "start" else "worker")


def exit_codes(context):
    """The launcher asks in each way that it can, while the pump asks too."""

    def poll(process):
        while process.exitcode is None:
            time.sleep(0)

    ways = [lambda process: process.join(), lambda process: process.join(PATIENCE), poll, lambda process: None]
    with rankpump.Pump() as pump:
        for how in ("start", "initializer"):
            for run in range(int(os.environ.get("TEST_WORKER_RUNS", "12"))):
                process = launch(pump, context, how, exit_with, code=run % 200 + 1)
                ways[run % len(ways)](process)
                while not len(pump.snapshot()):  # it has yet to call the initializer
                    time.sleep(0.005)
                (rank,) = pump.as_completed(PATIENCE)
                process.join()
                assert rank.returncode == run % 200 + 1
                assert process.exitcode == run % 200 + 1
                assert rank.pid == process.pid
                rank.forget()
                process.close()


def stop(context):
    for how in ("start", "initializer"):
        with rankpump.Pump(ready := rankpump.Handshake("ready", ranks=[0, 1])) as pump:
            processes = [launch(pump, context, how, serve, on_request=action) for action in (None, signal.SIG_IGN)]
            ready.wait(PATIENCE)
            pump.stop(0.5)
            result = pump.wait()
        codes = [-15, -15] if WINDOWS else [-15, -9]
        assert [process.exitcode for process in processes] == codes
        assert sorted(rank.returncode for rank in result) == sorted(codes)
        assert all(rank.stopped for rank in result)


def serve_with_a_child():
    print(subprocess.Popen(["sleep", "100"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid)
    signal.pause()


def stop_reaches_children(context):
    with rankpump.Pump(ready := rankpump.Handshake("")) as pump:
        launch(pump, context, "start", serve_with_a_child)
        child = int(ready.wait(PATIENCE)[0].text)
        pump.stop()
    assert not os.path.exists(f"/proc/{child}/fd/1")


def exception_stops_workers(context):
    with raises(KeyError, "mine"), rankpump.Pump(ready := rankpump.Handshake("ready")) as pump:
        process = launch(pump, context, "start", serve)
        ready.wait(PATIENCE)
        raise KeyError("mine")
    assert process.exitcode == -15


def traceback_is_reported(context):
    with rankpump.Pump() as pump:
        pump.start(context.Process(target=fail), rank=4, label="shard")
        result = pump.wait()
    assert result.culprit.label == "shard"
    assert result["shard"].error.endswith("ValueError: bad shard")


def pools(context):
    with rankpump.Pump(lines := rankpump.Lines(streams="stdout")) as pump:
        with concurrent.futures.ProcessPoolExecutor(2, context, pump.initializer()) as executor:
            assert list(executor.map(square, range(10))) == [number * number for number in range(10)]
        pool = context.Pool(2, pump.initializer(), maxtasksperchild=3)
        assert pool.map(square, range(10, 20), 1) == [number * number for number in range(10, 20)]
        pool.close()
        pool.join()
        result = pump.wait()
    assert sorted(line.text for line in lines) == sorted(f"task {number}" for number in range(20))
    assert {rank.returncode for rank in result} == {0}
    assert "unknown" not in result.report()


def never_starts(context):
    """Neither a worker that dies before it reads its work, nor one that cannot be sent, nor one that never calls."""
    with rankpump.Pump() as pump:
        if context.get_start_method() != "fork":
            with raises((TypeError, pickle.PicklingError), "pickle"):
                pump.start(context.Process(target=print, args=[threading.Lock()]))
        if context.get_start_method() == "spawn":
            os.environ["BREAK_IMPORT"] = "1"
            rank = pump.start(process := context.Process(target=print, args=[bytes(10**7)]))
            assert rank.number == 0
            assert rank.wait(PATIENCE) == 1
            assert process.exitcode == 1
            assert pump.snapshot()[rank].error.endswith("no module for you")
            rank.forget()
            del os.environ["BREAK_IMPORT"]
        (process := context.Process(target=id, args=[pump.initializer()])).start()
        process.join()
        assert len(pump.wait(PATIENCE)) == 0


def mistakes(context):
    with rankpump.Pump(capture := rankpump.Capture(), rankpump.LogDir("logs", "{label}.{stream}")) as pump:
        initializer = pickle.loads(pickle.dumps(pump.initializer()))
        with raises(RuntimeError, "in a child process"):
            initializer()
        with raises(TypeError, "pump.start(process)"):
            pump.add(process := context.Process(target=call_twice, args=[initializer, 9]))
        pump.start(process, rank=5, label="twin").wait()
        assert capture.stdout(5).split() == [b"numbers", b"5", b"5"]
        with raises(ValueError, "started already"):
            pump.start(process)
        with raises(ValueError, "rank 5 has been added"):
            pump.start(process := context.Process(target=serve), rank=5)
        assert process.pid is None
        with raises(ValueError, "would share the log"):
            pump.start(process, label="twin")
        assert not process.is_alive()
        for number, code in ((7, 0), (7, 1)):
            (process := context.Process(target=call_twice, args=[initializer, number])).start()
            process.join()
            assert process.exitcode == code
        assert [rank.rank for rank in pump.wait()] == [5, 7]
    (process := context.Process(target=call_twice, args=[initializer, 0])).start()
    process.join()
    assert process.exitcode == 0


def fork_beside_a_printing_sink(context):
    """The sink's thread holds the lock of `sys.stdout` at some of the forks."""
    with rankpump.Pump(rankpump.Callback(lambda line: print(end=" " * 5000, flush=True), ranks=0)) as pump:
        flood = pump.spawn([sys.executable, "-c", "while True: print('x' * 100000)"])
        for _ in range(30):
            assert pump.start(context.Process(target=square, args=[2])).wait(PATIENCE) == 0
        flood.stop()


def server_is_killed(context):
    with rankpump.Pump(ready := rankpump.Handshake("ready")) as pump:
        rank = pump.start(context.Process(target=serve))
        ready.wait(PATIENCE)
        os.kill(multiprocessing.forkserver._forkserver._forkserver_pid, signal.SIGKILL)
        os.kill(rank.pid, signal.SIGKILL)
        assert pump.wait(PATIENCE).outcome == "unknown"


def interrupted(context):
    with rankpump.Pump(rankpump.Console()) as pump:
        launch(pump, context, "start", serve)


def late(_):
    time.sleep(0.5)
    print("late")


def no_with_block(context):
    rankpump.Pump(rankpump.Console()).start(context.Process(target=late, args=[0]))


def exit_handlers_keep_their_order(context):
    shared = context.Manager().dict(state="saved")
    atexit.register(lambda: print(shared["state"]))
    with rankpump.Pump() as pump:
        pump.start(context.Process(target=check_streams))
    assert pump.wait().returncode == 0


def check_streams():
    assert sys.stdout.name == "<stdout>"
    assert sys.stdout.mode == "w"
    assert sys.stderr.name == "<stderr>"


def started_by_many_threads(context):
    """Each short worker must end while the long ones run, which it cannot if they have inherited its pipes."""
    done = context.Event()
    processes = [context.Process(target=done.wait if number % 2 else int) for number in range(16)]
    with rankpump.Pump(grace=None) as pump:
        for process in processes:
            threading.Thread(target=pump.start, args=[process]).start()
        while len(pump.snapshot()) < len(processes):
            time.sleep(0.005)
        ended = pump.as_completed(PATIENCE / 2)
        assert [next(ended).returncode for _ in range(8)] == [0] * 8
        done.set()


def stranger(_):
    """A program that `multiprocessing` has not started."""
    with rankpump.Pump(ready := rankpump.Handshake("ready", ranks="guest")) as pump:
        Path("ticket").write_bytes(pickle.dumps(ticket := pump.initializer()))
        ticket._secret = "wrong"
        Path("forged").write_bytes(pickle.dumps(ticket))
        program = "import pickle, sys, time; n = pickle.load(open(sys.argv[1], 'rb'))(label='guest'); print('ready', n)"
        refused = subprocess.run([sys.executable, "-c", program, "forged"], capture_output=True, text=True, check=True)
        assert refused.stdout == "ready None\n"
        assert len(pump.snapshot()) == 0
        assert "is not a rank" in refused.stderr
        if not WINDOWS:
            assert os.stat(os.path.dirname(ticket._address)).st_mode & 0o777 == 0o700
        with subprocess.Popen([sys.executable, "-c", f"{program}; time.sleep(60)", "ticket"]) as process:
            assert ready.wait(PATIENCE)[0].text == "ready 0"
            pump.stop()
        assert process.returncode in (-15, 15)
        assert pump.wait()["guest"].stopped is True
        assert pump.wait()["guest"].returncode is None
    assert WINDOWS or not os.path.exists(os.path.dirname(ticket._address))
    assert [thread.name for thread in threading.enumerate()] == ["MainThread"]


if __name__ == "__main__":
    logging.basicConfig()
    globals()[sys.argv[1]](multiprocessing.get_context(sys.argv[2]))
