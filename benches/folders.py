"""What a log folder's record and index cost to write, and how fast it is read. Each row is as `run.row` takes it."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from launchers import WORK, Work, command_lines
from measure import Paired, measure

RANKPUMP = str(Path(sys.executable).with_name("rankpump"))
GIGABYTE = Work(64, 200_000)
NOISE = 1.1

# The command as it is, except that it keeps no index and no record.
WITHOUT_THEM = """
import sys
from rankpump._cli import main
from rankpump._logdir.writing.recorder import EventRecorder
from rankpump._logdir.writing.event_writer import EventWriter
from rankpump._logdir.writing.sink import LogDir
from rankpump._sinks.queue import SinkQueue
nothing = lambda *args: None
SinkQueue.keep_index = EventWriter.add = EventRecorder.result_known = LogDir._on_added = LogDir._on_ended = nothing
sys.exit(main())
"""


def writing(sized, rounds):
    for name in ("bulk", "trickle", "wide"):
        ours = command_lines(sized(WORK[name]), "--log-dir", "logs")["rust"]
        bare = [sys.executable, "-c", WITHOUT_THEM, *ours[1:]]
        # In both orders, since a run that follows another finds the kernel's free pages changed.
        paired = Paired({"ours": ours, "bare": bare, "bare again": bare, "ours again": ours}, rounds)
        ratio = paired.ratio("ours", "bare", "bare again") + paired.ratio("ours again", "bare", "bare again")
        yield f"The index and the record, in {name}", f"{ratio:.2f}", "1.05 of `--log-dir` without them", ratio <= 1.05


def reading(sized, rounds):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as other:
        logs = write(folder, work := sized(GIGABYTE))
        yield against_sort("`logs`: 64 ranks, 1 GB", logs, work, rounds)
        sizes = {"small": logs, "large": write(other, sized(GIGABYTE._replace(lines=10 * GIGABYTE.lines)))}
        for words in ("logs --tail 20", "report"):
            paired = Paired({size: [RANKPUMP, *words.split(), path] for size, path in sizes.items()}, rounds * 4)
            seconds, growth = paired.median("small", "wall"), paired.ratio("large", "small", field="wall")
            measured = f"{seconds:.2f} s on 1 GB; {growth:.2f} of that on 10 GB"
            yield f"`{words}`", measured, "0.5 s, and no longer", seconds < 0.5 and growth <= NOISE
    with tempfile.TemporaryDirectory() as folder:
        # With two logs for each, the launcher would need more open files than many systems allow.
        logs = write(folder, work := sized(Work(4096, 3000, lines_per_write=100)), "--merge-stderr")
        cost = measure(["sh", "-c", 'ulimit -n 1024; exec "$@"', "sh", RANKPUMP, "logs", logs], "pipe")
        assert cost.lines == work.ranks * work.lines
        yield "`logs`: 4,096 ranks, 1 GB", f"{cost.wall:.1f} s, {cost.mib:.0f} MiB", "within 1,024 open files", True


def line_by_line(sized, rounds):
    """Logs that came as training logs do. The larger takes five minutes to write."""
    for lines, size in ((3000, "15 MB"), (30_000, "150 MB")):
        with tempfile.TemporaryDirectory() as folder:
            logs = write(folder, work := sized(Work(64, lines, lines_per_write=1, microseconds_between=10_000)))
            yield against_sort(f"`logs`: 64 ranks, {size}, a write for each line", logs, work, rounds, least=1)


def write(folder, work, *flags):
    logs = os.path.join(folder, "logs")
    assert measure(command_lines(work, "--log-dir", logs, *flags)["rust"], limit=900), "the disk is too slow"
    return logs


def against_sort(what, logs, work, rounds, least=3):
    """sort gets each rank's lines with their times before them, in the locale in which it is fastest."""
    timed = [f"{logs}.{rank}" for rank in range(work.ranks)]
    for rank, path in enumerate(timed):
        with open(path, "wb") as file:
            args = [RANKPUMP, "logs", logs, "--ranks", str(rank), "--prefix", "{time} [{rank}] "]
            subprocess.run(args, stdout=file, stderr=subprocess.DEVNULL, check=True)
    lines = {"logs": [RANKPUMP, "logs", logs], "sort": ["env", "LC_ALL=C", "sort", "-m", *timed]}
    assert {measure(line, "pipe").lines for line in lines.values()} == {work.ranks * work.lines}
    paired = Paired(lines, rounds)
    faster, mib = paired.ratio("sort", "logs", field="wall"), paired.median("logs", "mib")
    measured = f"{faster:.2f} times as fast ({paired.median('logs', 'wall'):.2f} s), {mib:.0f} MiB"
    return what, measured, f"{least} times as fast as `sort -m`, 64 MiB", faster >= least and mib < 64
