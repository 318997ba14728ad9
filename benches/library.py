"""What cannot be measured from outside a launcher. `library.py NAME ARGUMENT...` prints one case's figure."""

import asyncio
import collections
import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import baselines
import rankpump

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}


def beside_a_busy_thread(reader, ranks, *command):
    """Seconds from before the first start until the end."""

    def spin():
        while True:
            pass

    run, pump = rankpump.run, rankpump.Pump
    threading.Thread(target=spin, daemon=True).start()
    with tempfile.TemporaryFile("w+") as output, contextlib.redirect_stdout(output):
        console, began = rankpump.Console(), time.monotonic()
        if reader == "tuned":
            baselines.tuned(int(ranks), command)
        elif reader == "run":
            run(command, int(ranks), sinks=[console], check=True)
        else:
            with pump(console) as opened:
                for _ in range(int(ranks)):
                    opened.add(subprocess.Popen(command, **PIPES))
        seconds = time.monotonic() - began
        output.seek(0)
        assert output.buffer.read().count(b"\n") == int(ranks) * int(command[1])
    return seconds


def lines_per_second(reader, ranks, *command):
    """Each way brings every line, with its rank, to one consumer, which counts the lines of each rank."""
    ranks, counts = int(ranks), [0] * int(ranks)

    def count(line):
        counts[line.rank] += 1

    began = time.monotonic()
    if reader == "Lines":
        with rankpump.Job(command, sinks=[lines := rankpump.Lines()]) as job:
            job.reconfigure(ranks)
            for line in lines:
                counts[line.rank] += 1
    elif reader == "Callback":
        rankpump.run(command, ranks, sinks=[rankpump.Callback(count)])
    else:
        _readline_threads(reader, command, counts)
    assert counts == [int(command[1])] * ranks
    return sum(counts) / (time.monotonic() - began)


def _readline_threads(reader, command, counts):
    """A queue gives what `Lines` does, one loop; a lock gives what `Callback` does, one call at a time."""
    waiting, lock = queue.SimpleQueue(), threading.Lock()

    def count(rank, line):
        counts[rank] += 1

    def put(rank, pipe):
        for line in iter(pipe.readline, b""):
            waiting.put((rank, line))
        waiting.put((rank, None))

    def call(rank, pipe):
        for line in iter(pipe.readline, b""):
            with lock:
                count(rank, line)

    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen(command, **PIPES)) for _ in counts]
        pipes = [(rank, pipe) for rank, process in enumerate(processes) for pipe in (process.stdout, process.stderr)]
        threads = [threading.Thread(target=put if reader == "queue" else call, args=pipe) for pipe in pipes]
        for thread in threads:
            thread.start()
            stack.callback(thread.join)
        still_open = len(pipes) if reader == "queue" else 0
        while still_open:
            rank, line = waiting.get()
            if line is None:
                still_open -= 1
            else:
                counts[rank] += 1


def latency(reader, ranks, *command):
    """The 99th percentile, in ms, from a write to its arrival at the reader, while all ranks trickle."""
    probe = "import os, time\nfor _ in range(%d): time.sleep(0.007); os.write(1, b'@%%f\\n' %% time.monotonic())"
    commands = [command] * int(ranks) + [[sys.executable, "-S", "-c", probe % int(command[1])]]
    delays = []

    def note(line):
        if line.data[:1] == b"@":
            delays.append(time.monotonic() - float(line.data[1:]))

    if reader == "Callback":
        rankpump.run(commands.__getitem__, len(commands), sinks=[rankpump.Callback(note)])
    elif reader == "Lines":
        with rankpump.Job(commands.__getitem__, sinks=[lines := rankpump.Lines()]) as job:
            job.reconfigure(len(commands))
            for line in lines:
                note(line)
    else:
        delays = _delays_on_a_console(commands, *(os.openpty() if reader == "terminal" else os.pipe()))
    assert len(delays) == int(command[1])
    return 1000 * sorted(delays)[int(0.99 * len(delays))]


def _delays_on_a_console(commands, read_end, write_end):
    launcher = f"import rankpump; rankpump.run({commands!r}.__getitem__, {len(commands)})"
    delays, rest, env = [], b"", {**os.environ, "TERM": "xterm"}
    with subprocess.Popen([sys.executable, "-c", launcher], stdout=write_end, env=env), contextlib.suppress(OSError):
        os.close(write_end)
        while chunk := os.read(read_end, 1 << 20):  # a terminal gives an error in place of EOF
            now, (whole, _, rest) = time.monotonic(), (rest + chunk).rpartition(b"\n")
            delays += (now - float(part.partition(b"\n")[0]) for part in whole.split(b"@")[1:])
    return delays


def idle_wakeups(ranks, seconds):
    """Of all the command's threads, once its ranks have all spoken and gone to sleep."""

    def switches():
        statuses = (path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/status"))
        return sum(int(line.split()[1]) for status in statuses for line in status.splitlines() if "ctxt" in line)

    command = [sys.executable, "-m", "rankpump", "run", "-n", ranks, "sh", "-c", "echo up; exec sleep 600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for _ in range(int(ranks)):
            process.stdout.readline()
        time.sleep(float(seconds) / 4)
        before = switches()
        time.sleep(float(seconds))
        count = switches() - before
        process.terminate()
    return count


def idle_files(count, seconds):
    """The share of a core that following idle files takes, with 256 descriptors."""
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    with tempfile.TemporaryDirectory() as folder, rankpump.Pump(lines := rankpump.Lines()) as pump:
        for number in range(int(count)):
            Path(folder, str(number)).write_text("line\n")
            pump.follow(Path(folder, str(number)))
        for _ in zip(range(int(count)), lines, strict=False):
            pass
        before = time.process_time()
        time.sleep(float(seconds))
        return (time.process_time() - before) / float(seconds)


def short_children(reader, count, *command):
    """Eight at a time, each forgotten when it ends. The seconds, and the MiB in use, after each tenth of them."""
    count, marks, began = int(count), [], time.monotonic()

    def note(done):
        if done % (count // 10) == 0:
            marks.append((time.monotonic() - began, _mib_in_use()))

    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as null:
        if reader == "subprocess":
            running = collections.deque()
            for turn in range(count + 8):
                if turn >= 8:
                    running.popleft().communicate()
                    note(turn - 7)
                if turn < count:
                    running.append(subprocess.Popen(command, **PIPES))
            return marks
        logs = [rankpump.LogDir(folder)] if reader == "logs" else []
        with rankpump.Pump(rankpump.Console(stdout=null), *logs) as pump:
            for _ in range(8):
                pump.spawn(command)
            for done, rank in enumerate(pump.as_completed(), 1):
                assert rank.returncode == 0
                rank.forget()
                note(done)
                if done + 8 <= count:
                    pump.spawn(command)
        written = sum(path.stat().st_size for path in Path(folder).glob("*.log"))
        assert written == count * int(command[1]) * int(command[2]) * len(logs)
    return marks


def _mib_in_use():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def children_of_many_threads(count, *command):
    """64 threads share a pump, and each child has a file and `Lines` of its own. What is in use after each fifth."""

    def execute(number):
        path, lines = Path(folder, str(number)), rankpump.Lines()
        rank = pump.spawn(command, sinks=[rankpump.LogFile(path, f"{number} "), lines])
        assert sum(1 for _ in lines) == int(command[1])
        assert rank.wait() == 0
        rank.forget()
        assert [line.split()[0] for line in path.read_text().splitlines()] == [str(number)] * int(command[1])
        path.unlink()

    marks = []
    with tempfile.TemporaryDirectory() as folder, rankpump.Pump() as pump:
        for _ in range(5):
            with ThreadPoolExecutor(64) as pool:
                collections.deque(pool.map(execute, range(int(count) // 5)), maxlen=0)
            time.sleep(0.2)  # for the last sinks' threads to end
            counts = {
                name: len(os.listdir(f"/proc/self/{of}")) for name, of in (("threads", "task"), ("descriptors", "fd"))
            }
            marks.append({**counts, "MiB": _mib_in_use()})
    return marks


def waiters(how, count):
    """The CPU for pipes that end one by one, each with an asyncio task or a thread that waits for it."""

    async def with_tasks():
        waits = [asyncio.create_task(rank.wait_async()) for rank in ranks]
        await asyncio.sleep(0)
        for (_, write_end), wait in zip(pipes, waits, strict=True):
            os.close(write_end)
            await wait

    def with_threads():
        threads = [threading.Thread(target=rank.wait) for rank in ranks]
        for thread in threads:
            thread.start()
        for (_, write_end), thread in zip(pipes, threads, strict=True):
            os.close(write_end)
            thread.join()

    with rankpump.Pump() as pump:
        pipes = [os.pipe() for _ in range(int(count))]
        ranks = [pump.add_pipes(read_end) for read_end, _ in pipes]
        before = time.process_time()
        asyncio.run(with_tasks()) if how == "tasks" else with_threads()
        return time.process_time() - before


def bare_threads(count):
    """The CPU for threads that each wait for a lock, without rankpump. Even that is more than linear."""
    locks = [threading.Lock() for _ in range(int(count))]
    threads = [threading.Thread(target=lock.acquire) for lock in locks]
    before = time.process_time()
    for lock, thread in zip(locks, threads, strict=True):
        lock.acquire()
        thread.start()
    for lock, thread in zip(locks, threads, strict=True):
        lock.release()
        thread.join()
    return time.process_time() - before


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
    os._exit(0)  # a busy thread would slow the interpreter's exit
