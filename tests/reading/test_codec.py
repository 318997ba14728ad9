"""The one codec of the stored form: what is written reads back, and damage is named."""

import json
from typing import get_args

import pytest

from rankpump._logdir.format import events
from rankpump._logdir.format.codec import map_texts
from rankpump._logdir.format.events import decode_event, encode_event
from rankpump._logdir.format.ranks import LastLines, StoredEvidence, StoredRank, StoredReceipt
from rankpump._logdir.format.result_file import StoredOutcome
from rankpump._model.events import LauncherFailed, Message, SchedulerSaid, Signalled, StopBegan
from rankpump._model.evidence import FinalError, Stack

NOW = 1.8e9
RANK = StoredRank(3, "w", "n2", -9, False, StoredReceipt(5, 0.5, "eof", 2), None, True, NOW, "SIGKILL")
DIAGNOSIS = StoredEvidence(
    error=FinalError("traceback", "Traceback\nKeyError: 1", "KeyError: 1", "surely"),
    last_lines_after=("bye",),
    peer="went away",
    last_lines=LastLines("out", "err"),
    stack=Stack((("a.py", 1, "<module>"),), (("worker", (("b.py", 2, "run"),)),), "f()"),
)
SAMPLES = [
    Message("caf\xe9 \udcff"),
    Signalled("SIGTERM", "launcher", 15, 0),
    StopBegan([0, 2]),
    SchedulerSaid(0, "Slurm job 7 was cancelled"),
    LauncherFailed(1, "no such program", 127),
    events.RunBegan(2, "20270115-080000-000000", "0.2.0", "n2", 7, None, 1, NOW, None),
    events.AttemptBegan(0, ["train.py"]),
    events.RankStarted(0, 3, 1, "w", None, 8, [events.LogEntry("stdout", 2, "rank-3.stdout.log", 0)]),
    events.RankStarted(0, 3, 1, "w", None, None, [], command=None),
    events.WriteRefused(2, 10, 20, "No space left on device"),
    events.LogEmptied(2, 10, 0),
    events.LogRemade(2),
    events.RankFinished(0, RANK, 1, DIAGNOSIS),
    events.RankDropped(0, 3),
    events.AttemptEnded(0, StoredOutcome(1, False, True, {"Console()": 4}, "failed"), None, "rank 3 failed"),
    events.RunEnded(),
]


def changed(event, /, **fields):
    return json.dumps(json.loads(encode_event(event._replace(time=NOW))) | fields).encode()


def test_every_kind_of_event_has_a_sample():
    assert set(map(type, SAMPLES)) == set(get_args(events.StoredEvent))


@pytest.mark.parametrize("event", SAMPLES, ids=lambda event: event.event)
def test_an_event_reads_back_as_it_was_written(event):
    read = decode_event(changed(event))
    assert type(read) is type(event)
    assert read == event._replace(time=NOW)


def test_fields_and_events_of_a_later_release_are_ignored():
    assert decode_event(changed(StopBegan([1]), why="new")) == StopBegan([1], time=NOW)
    assert decode_event(changed(StopBegan([1]), event="new")) is None


@pytest.mark.parametrize(
    ("fields", "name"),
    [({"order": "1"}, "order"), ({"order": -1}, "order"), ({"rank": True}, "rank"), ({"time": 0}, "time")],
)
def test_a_wrong_field_is_named(fields, name):
    with pytest.raises(ValueError, match=f"its field '{name}' is missing or wrong"):
        decode_event(changed(events.RankFinished(0, RANK, 1, None), **fields))


def test_damage_to_a_diagnosis_costs_only_that_field():
    read = decode_event(changed(events.RankFinished(0, RANK, 1, None), diagnosis={"error": 5, "remark": "kept"}))
    assert read.end == RANK
    assert read.diagnosis == StoredEvidence(remark="kept")


def test_masking_changes_every_text_of_an_event_but_not_its_kind():
    assert map_texts(str.upper, Signalled("sigterm", "launcher")) == Signalled("SIGTERM", "launcher")
    assert map_texts(str.upper, DIAGNOSIS).stack.threads == (("WORKER", (("B.PY", 2, "RUN"),)),)
