"""What versions 0.1.0 and 0.2.0 have stored opens whole, also after a new run in the same folder."""

import json
import shutil
from pathlib import Path

import pytest

from folders import runs_in, stored, texts
from rankpump import JsonLog, LogDir, open_logs, run
from support import both_engines, command, py

STORED = Path(__file__).parent / "stored"
OUTCOMES = {
    "0.1.0/finished": "succeeded",
    "0.1.0/restarted": "failed",
    "0.1.0/two-nodes": "succeeded",
    "0.2.0/blamed": "failed",
    "0.2.0/hung": "timed out",
    "0.2.0/killed": "unknown",
    "0.2.0/restarted": "succeeded",
    "0.2.0/trimmed": "succeeded",
    "0.2.0/two-nodes": "succeeded",
    "0.2.0/two-runs": "succeeded",
}


def runs_of(folder):
    return runs_in(folder) or ["unrecorded"]


def read_back(folder, runs):
    logs = {}
    for line in (line for run_id in runs for line in open_logs(folder, run_id).lines()):
        name = Path(f"attempt-{line.attempt}" if line.attempt else "", f"rank-{line.rank}.{line.stream}.log")
        logs[name] = logs.get(name, b"") + line.data + line.end.encode()
    return logs


def on_disk(folder):
    """Each log with its parts."""
    logs = {log.relative_to(folder): sorted(log.parent.glob(f"{log.name}*")) for log in folder.rglob("*.log")}
    joined = {name: b"".join(map(Path.read_bytes, parts)) for name, parts in logs.items()}
    return {name: data.replace(b"\r\n", b"\n") for name, data in joined.items() if data}


@pytest.mark.parametrize("name", OUTCOMES)
def test_a_stored_folder_opens_whole(name, caplog):
    folder = STORED / name
    assert read_back(folder, runs_of(folder)) == on_disk(folder)
    assert open_logs(folder).result().outcome == OUTCOMES[name]
    assert caplog.text == ""
    assert json.loads(command("report", folder, "--json", "--html", "page").stdout)["outcome"] == OUTCOMES[name]


@pytest.mark.parametrize("name", [name for name in OUTCOMES if name != "0.2.0/two-runs"])
def test_a_stored_folder_opens_without_its_record(name):
    shutil.copytree(STORED / name, "logs", copy_function=shutil.copyfile, ignore=shutil.ignore_patterns(".rankpump"))
    assert read_back("logs", [None]) == on_disk(STORED / name)
    assert open_logs("logs").result().outcome == OUTCOMES[name]


@both_engines
@pytest.mark.parametrize("name", OUTCOMES)
def test_a_stored_folder_opens_whole_after_a_new_run_in_it(name, caplog):
    folder = STORED / name
    shutil.copytree(folder, "logs", copy_function=shutil.copyfile)
    run(py("out('new\\n'); os._exit(9)"), sinks=[LogDir("logs")])
    assert texts() == ["new"]
    assert open_logs("logs").result().returncode == stored()["returncode"] == 9
    assert read_back("logs", runs_of(folder)) == on_disk(folder)
    if name.startswith("0.2.0"):
        assert open_logs("logs", runs_of(folder)[-1]).result().outcome == OUTCOMES[name]
    assert caplog.text == ""


@both_engines
@pytest.mark.parametrize("name", ["0.1.0/finished.jsonl", "0.2.0/restarted.jsonl"])
def test_a_stored_json_log_goes_on_with_the_same_fields(name):
    shutil.copyfile(STORED / name, "log")
    run(py("out('new\\n')"), sinks=[JsonLog("log")])
    *old, new = map(json.loads, Path("log").read_bytes().splitlines())
    assert old == list(map(json.loads, (STORED / name).read_bytes().splitlines()))
    assert new["text"] == "new"
    assert all(entry.keys() == new.keys() for entry in old)
