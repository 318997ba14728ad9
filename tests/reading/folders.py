"""Log folders for the tests: written by a real pump, or made up with chosen times."""

import json
import os
from pathlib import Path

from rankpump import LogDir, Pump, open_logs
from rankpump._logdir.format import paths
from rankpump._model.time_index import IndexEntries
from support import read_replaced_file, send_in_reads

START, RUN = 1_767_225_600, "20260101-000000-000000"


def texts(path="logs", run=None, **choice):
    return [line.text for line in open_logs(path, run).lines(**choice)]


def write(*chunks, path="logs", **options):
    """A run of one rank, whose stdout is read in these chunks."""
    with Pump(LogDir(path, **options)) as pump:
        send_in_reads(pump, chunks)


def stored(path="logs/result.json"):
    return json.loads(read_replaced_file(path))


def runs_in(path="logs"):
    return sorted(record.name for record in Path(path).glob(".rankpump/[0-9]*"))


def record_of(path="logs"):
    return max(Path(path).glob(".rankpump/*/events*.jsonl"))


def index_of(path="logs"):
    return max(Path(path).glob(".rankpump/*/times*.bin"))


def events_of(path="logs"):
    return [json.loads(line) for line in record_of(path).read_bytes().splitlines()]


def make_up(reads, node=None, nodes=1, has_ended=True):
    """One launcher's part of a run in "logs". Each read is the seconds since `START`, a rank and its stdout's bytes."""
    entries, sizes = IndexEntries(START), dict.fromkeys(sorted(rank for _, rank, _ in reads), 0)
    os.makedirs(f"logs/.rankpump/{RUN}", exist_ok=True)
    for seconds, rank, data in reads:
        entries.add(START + seconds + 0.001, 2 * rank + 2, sizes[rank], len(data))
        with open(f"logs/rank-{rank}.stdout.log", "ab") as file:
            sizes[rank] += file.write(data)
    header = {"format": 1, "run": RUN, "version": "0", "host": "far", "pid": 1, "process": None, "limit": None}
    events = [("run", 0, header | {"nodes": nodes, "start": START})]
    for rank in sizes:
        log = {"stream": "stdout", "number": 2 * rank + 2, "path": f"rank-{rank}.stdout.log", "offset": 0}
        facts = {"attempt": 0, "rank": rank, "local_rank": 0, "label": str(rank), "host": None, "pid": None}
        events.append(("rank", 0, facts | {"logs": [log]}))
    events += [("end", reads[-1][0] + 0.01, {})] * has_ended
    lines = (json.dumps({"time": START + seconds, "event": name, **fields}) + "\n" for name, seconds, fields in events)
    Path(paths.events_path("logs", RUN, node)).write_bytes("".join(lines).encode())
    Path(paths.index_path("logs", RUN, node)).write_bytes(entries.unwritten)
