"""The table of ranks on its own, with no process, engine or thread."""

import pytest

from rankpump._os.process import ProcessControl
from rankpump._results import Result
from rankpump._state.rank_state import RankState, StreamFacts, StreamState
from rankpump._state.table import RankTable


class FakeProcess:
    pid, args = 1234, ["train"]


@pytest.fixture
def events():
    return []


@pytest.fixture
def table(events):
    return RankTable(lambda event: events.append(type(event).__name__), lambda rank: None, "open")


def add(table, number, has_process=True, streams=("stdout", "stderr")):
    rank = RankState(table.attempt.number, number, None, key=2 * number + 100 * table.attempt.number)
    rank.handle, rank.control = None, ProcessControl(FakeProcess()) if has_process else None
    for name in streams:
        facts = StreamFacts(rank.stream_key(name), name, rank.facts())
        rank.streams[name] = StreamState(facts, lambda key, limit, forget: (3, 0.5, b"abc"))
    table.add(rank)
    return rank


@pytest.mark.parametrize("exit_comes", [0, 1, 2], ids=["first", "between", "last"])
def test_a_rank_ends_when_it_has_exited_and_both_streams_have_ended(table, events, exit_comes):
    rank = add(table, 0)
    steps = [lambda: table.end_stream(0, "eof"), lambda: table.end_stream(1, "eof")]
    steps.insert(exit_comes, lambda: table.record_exit(rank, 0, 1))
    for step in steps:
        assert not rank.ended
        step()
    assert rank.ended is True
    assert events == ["RankAdded", "RankExited", "RankEnded"]
    assert table.attempt.running_processes == 0
    assert Result(table.attempt.diagnosis()).complete is True


def test_a_rank_without_a_process_ends_with_its_stream_and_never_exits(table, events):
    rank = add(table, 0, has_process=False, streams=["stderr"])
    table.record_exit(rank, 4, 1)
    assert rank.is_running
    table.end_stream(1, "eof")
    assert events == ["RankAdded", "RankEnded"]
    assert Result(table.attempt.diagnosis()).returncode == 4


def test_a_hold_keeps_a_rank_from_ending(table):
    rank = add(table, 0, has_process=False, streams=["stdout"])
    table.hold(0)
    table.end_stream(0, "eof")
    assert not rank.ended
    table.release(0)
    assert list(table.attempt.ended) == [0]


def test_cleanups_run_once_before_the_end_is_published(table, events):
    rank = add(table, 0, has_process=False, streams=["stdout"])
    rank.cleanups.append(lambda: events.append("cleanup"))
    table.end_stream(0, "eof")
    table.end_all()
    assert events == ["RankAdded", "cleanup", "RankEnded"]


@pytest.mark.parametrize(
    ("exits", "blamed"),
    [
        ([(2, 7, False), (0, 5, False)], 7),
        ([(0, -15, True), (1, 3, False)], 3),
        ([(0, -15, True), (1, 0, False), (2, 0, False)], 0),
        ([(0, 0, False)], None),
        ([(0, 0, False), (1, 0, False), (2, 0, False)], 0),
    ],
)
def test_the_code_is_that_of_the_first_failure_that_we_did_not_cause(table, exits, blamed):
    ranks = [add(table, number) for number in range(3)]
    for order, (number, code, stopped) in enumerate(exits, 1):
        ranks[number].stopped = stopped
        table.record_exit(ranks[number], code, order)
    assert Result(table.attempt.diagnosis()).returncode == blamed


def test_a_close_ends_what_still_runs_and_a_later_exit_still_counts(table):
    rank = add(table, 0)
    table.end_stream(0, "eof")
    table.end_all()
    assert table.end_stream(1, "eof") is None
    result = Result(table.attempt.diagnosis())
    assert rank.ended is True
    assert result.returncode is None
    assert result.complete is False
    assert result[0].stdout.reason == "eof"
    assert result[0].stderr.reason == "closed"
    assert result[0].stderr.tail == b"abc"
    table.record_exit(rank, 9, 1)
    assert Result(table.attempt.diagnosis()).returncode == 9
    assert list(table.attempt.ended) == [0]


def test_a_new_attempt_starts_empty_and_leaves_the_old_one_readable(table, events):
    add(table, 0, has_process=False, streams=[])
    earlier = table.attempt
    table.replace_attempt()
    assert table.attempt.number == 1
    assert table.attempt.stage == "filling"
    assert table.ranks() == []
    assert list(earlier.ranks) == [0]
    assert events[-1] == "AttemptReplaced"
