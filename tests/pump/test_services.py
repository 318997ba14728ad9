"""What a launcher needs that runs for long: it forgets ranks, names them by label, and does not wait for stops."""

import asyncio
import gc
import io
import logging
import os
import pickle
import random
import threading
import weakref
from unittest import mock

import pytest

import rankpump
from rankpump import Callback, Capture, Console, Handshake, HandshakeError, Lines, Logging, Pump
from rankpump._pump.numbering import Numbering
from rankpump._state.rank_state import RankState
from support import PATIENCE, Background, both_engines, eventually, py, with_descendant


def piped(pump, data=b"", code=None, **options):
    """A rank that has ended."""
    read_end, write_end = os.pipe()
    rank = pump.add_pipes(read_end, **options)
    os.write(write_end, data)
    os.close(write_end)
    rank.finish(code)
    rank.wait(PATIENCE)
    return rank


@both_engines
def test_a_forgotten_rank_leaves_results_and_frees_its_number_and_label():
    with Pump(capture := Capture(), ready := Handshake("up"), lines := Lines()) as pump:
        old, other = piped(pump, b"up 1\n", 3, label="web"), piped(pump, b"up\n", 0, label="db")
        before = pump.wait()
        old.forget()
        old.forget()
        assert [rank.label for rank in pump.wait()] == ["db"]
        assert pump.wait().returncode == 3
        assert before[old].returncode == 3
        assert before.returncode == 3
        assert old.returncode == 3
        assert old.wait() == 3
        assert ready.get(0) is None
        new = piped(pump, b"up 2\n", 0, label="web")
        assert (new.number, capture.stdout("web"), ready.get("web").text, ready.get(new).text) == (
            0,
            b"up 2\n",
            *["up 2"] * 2,
        )
        assert (old in pump.wait()) is False
        assert new in pump.wait()
        assert "web" in pump.wait()
        with pytest.raises(KeyError, match="forgotten"):
            capture.stdout(old)
        assert list(pump.as_completed()) == [other, new]
    assert [(line.label, line.text) for line in lines] == [("web", "up 1"), ("db", "up"), ("web", "up 2")]


@both_engines
def test_only_an_ended_rank_of_a_pump_can_be_forgotten():
    with Pump() as pump:
        rank = pump.spawn(py("hang()"))
        with pytest.raises(RuntimeError, match="has not ended"):
            rank.forget()
        rank.stop()
        rank.forget()
    seen = []
    with rankpump.Job(py(""), sinks=Console(lambda rank: seen.append(rank) or "")) as job:
        job.reconfigure(1)
        job.wait()
        with pytest.raises(RuntimeError, match="reconfigure"):
            seen[0].forget()


@both_engines
def test_nothing_in_the_pump_or_its_sinks_keeps_a_forgotten_rank():
    sinks = [Console(stdout=io.StringIO(), fold=True), Capture(), Handshake("x"), Callback(id), Logging()]
    with Pump(*sinks, rankpump.LogDir("logs"), rankpump.JsonLog("log.json")) as pump:
        gone = []
        for code in (0, 1, 0, 1):
            rank = pump.spawn(py(f"out('x\\n'); sys.exit({code})"))
            pump.wait()
            rank.forget()
            gone.append(weakref.ref(rank))  # its state holds it, so it lives as long as that does
        del rank
        piped(pump).forget()  # the threads' variables may still have the last rank that they saw
        pump.flush()
        eventually(lambda: gc.collect() >= 0 and not any(ref() for ref in gone[:-1]))


@both_engines
def test_a_wait_makes_no_result_twice_and_old_ones_stay_true(monkeypatch):
    made, result = [], RankState.evidence
    monkeypatch.setattr(RankState, "evidence", lambda rank: made.append(rank.number) or result(rank))
    with Pump() as pump:
        ranks, idle = [], 0
        for _ in range(20):
            ranks.append(piped(pump, b"x"))
            idle, earlier = pump.wait()[0].stdout.idle, idle
            assert idle >= earlier
        assert made == list(range(20))
        assert pump.wait()[0].stdout.idle > pump.wait()[19].stdout.idle
        ranks[7].finish(5)
        assert pump.wait().returncode == 5
        ranks[3].finish(6)  # it had exited before rank 7
        for number, code in ((3, 6), (7, 5)):
            assert pump.wait().returncode == code
            assert pump.wait().culprit.rank == number
            ranks[number].forget()
        result = pump.wait()
    assert result.returncode == 6
    assert len(result) == 18
    assert pickle.loads(pickle.dumps(result)) == result
    assert b"ledger" not in pickle.dumps(result)


def test_the_lowest_free_number_is_handed_out():
    chance, numbering, owners = random.Random(1), Numbering(), {}
    for _ in range(3000):
        owner = object()
        if chance.random() < 0.3:
            number = numbering.claim_lowest_free(owner)
            assert number == min(set(range(len(owners) + 1)) - owners.keys())
        elif (number := chance.choice([*owners, *range(40)])) in owners:
            numbering.free(number, owners.pop(number))
            continue
        else:
            assert numbering.try_to_claim(number, owner)
        owners[number] = owner


@both_engines
def test_as_completed_goes_on_while_ranks_are_forgotten_and_added():
    with Pump() as pump:
        waiting, codes = list(range(3, 9)), []
        for code in range(3):
            piped(pump, code=code)
        for rank in pump.as_completed(PATIENCE):
            codes.append(rank.returncode)
            rank.forget()
            if waiting:
                assert piped(pump, code=waiting.pop(0)).number < 3
    assert codes == list(range(9))


@both_engines
def test_labels_choose_ranks_for_sinks_and_results():
    lines, ready, capture = Lines(ranks=["web", 2]), Handshake("up", ranks="web"), Capture(ranks="db")
    with Pump(lines, ready, capture) as pump:
        reading, waiting = Background(lambda: [line.label for line in lines]), Background(ready.wait)
        for label in ("db", "web", None, "twin", "twin"):
            piped(pump, b"up\n", label=label)
        assert reading.result() == ["web", "2"]
        assert list(waiting.result()) == [1]
        assert capture.stdout("db") == b"up\n"
        assert pump.wait()["db"].rank == 0
        assert pump.wait()["2"].rank == 2
        for lookup in (capture.stdout, pump.wait().__getitem__):
            with pytest.raises(KeyError, match="ranks 3-4 have the label 'twin'"):
                lookup("twin")
            with pytest.raises(KeyError, match="nobody"):
                lookup("nobody")


@both_engines
def test_a_handshake_names_a_label_that_never_came():
    with Pump(ready := Handshake("up", ranks="web")), pytest.raises(HandshakeError, match="the label 'web'"):
        ready.wait(0)


@both_engines
def test_lines_until_close_outlive_idle_moments():
    with Pump(lines := Lines(until="close")) as pump:
        seen = []
        reading = Background(lambda: [seen.append(line.text) for line in lines])
        for count in (1, 2):
            piped(pump, b"x\n").forget()
            eventually(lambda count=count: len(seen) == count)
        piped(pump, b"last")
    reading.result()
    assert seen == ["x", "x", "last"]


@both_engines
def test_a_stop_need_not_be_waited_for():
    with Pump() as pump:
        may_end = threading.Event()
        process = pump.spawn(py("hang()")).process
        read_end, write_end = os.pipe()
        rank = pump.add_pipes(read_end, terminate=lambda: may_end.wait(PATIENCE) and os.close(write_end))
        rank.stop(None, wait=False)
        pump.stop(None, wait=False)
        may_end.set()
        assert [rank.stopped for rank in pump.wait(PATIENCE)] == [True, True]
        assert pump.snapshot()[0].returncode == process.returncode
        assert rank.pid is None
    with rankpump.Job(py("hang()")) as job:
        job.reconfigure(1)
        job.stop(wait=False)
        assert job.wait(PATIENCE)[0].stopped


@both_engines
def test_an_exit_is_seen_while_a_descendant_holds_the_pipe():
    with Pump(capture := Capture(), grace=None) as pump:
        rank = pump.spawn(with_descendant("await_file('go'); out('late')", "sys.exit(4)"))
        assert list(pump.as_completed(PATIENCE, until="exit")) == [rank]
        assert rank.wait(PATIENCE, until="exit") == 4
        assert asyncio.run(rank.wait_async(PATIENCE, until="exit")) == 4
        with pytest.raises(TimeoutError):
            rank.wait(0)
        open("go", "w").close()
    assert capture.stdout(rank) == b"late"


@both_engines
def test_children_of_asyncio_get_a_stop_and_a_code():
    async def run(pump, code):
        read_end, write_end = os.pipe()
        child = await asyncio.create_subprocess_exec(*py(code), stdout=write_end)
        os.close(write_end)
        loop = asyncio.get_running_loop()
        rank = pump.add_pipes(read_end, terminate=lambda: loop.call_soon_threadsafe(child.terminate))
        return rank, child

    async def main():
        async with Pump() as pump:
            children = [await run(pump, "await_file('up'); sys.exit(3)"), await run(pump, "touch('up'); hang()")]
            async for rank in pump.as_completed_async(PATIENCE):
                rank.finish(await children[rank.number][1].wait())
                pump.stop(wait=False)
            return await pump.wait_async()

    result = asyncio.run(main())
    assert result.returncode == 3
    assert result[0].stopped is False
    assert result[1].stopped is True
    assert result[1].returncode not in (0, None)


@both_engines
def test_pipes_with_no_code_never_succeed():
    with Pump() as pump:
        piped(pump)
        piped(pump, code=0)
        assert pump.wait().report().splitlines()[1:] == ["rank 0: output ended, exit unknown", "rank 1: succeeded"]


@both_engines
def test_pipes_that_stay_open_end_after_a_finish_or_a_stop_that_fails(caplog):
    (first, held), (second, also_held) = os.pipe(), os.pipe()
    with Pump(grace=0.1) as pump:
        pump.add_pipes(first).finish(0)
        pump.add_pipes(second, terminate=lambda: 1 / 0).stop(0.1)
        assert [rank.stdout.reason for rank in pump.wait(PATIENCE)] == ["grace", "grace"]
    os.close(held)
    os.close(also_held)
    assert "ZeroDivisionError" in caplog.text
    assert "rank 1 did not end within 0.1 s of the stop" in caplog.text


@both_engines
def test_a_finish_does_not_cut_a_file_short(tmp_path):
    (tmp_path / "big").write_bytes(bytes(20 << 20))
    with Pump(grace=0) as pump:
        pump.add_pipes(os.open("big", os.O_RDONLY)).finish(0)
        assert pump.wait()[0].stdout.bytes_read == 20 << 20


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda pump: Pump(Console), r"Console\(...\)"),
        (lambda pump: Pump([Console()]), r"Pump\(\*sinks\)"),
        (lambda pump: Pump(print), r"Callback\(function\)"),
        (lambda pump: Pump(io.StringIO()), r"Console\(stdout=file"),
        (lambda pump: Pump(logging.getLogger()), r"Logging\(logger\)"),
        (lambda pump: pump.add(["ls"]), r"spawn\(\)"),
        (lambda pump: pump.add(3), r"add_pipes\(\)"),
        (lambda pump: pump.add(asyncio.subprocess.Process.__new__(Child)), r"os.pipe\(\)"),
        (lambda pump: pump.add_pipes(asyncio.StreamReader(loop=mock.Mock())), r"os.pipe\(\)"),
        (lambda pump: pump.add_pipes(0, terminate="now"), "function of no arguments"),
        (lambda pump: pump.start(["ls"]), r"spawn\(\)"),
        (lambda pump: pump.as_completed(until="death"), "'end', 'exit'"),
        (lambda pump: Lines(until="forever"), "'end', 'close'"),
        (lambda pump: Lines(ranks="0-3"), r"range\(4\)"),
        (lambda pump: Lines(ranks=b"web"), "whole number"),
        (lambda pump: Pump("logs"), r"LogDir\('logs'\)"),
        (lambda pump: pump.spawn(["ls"], rank="web"), "label='web'"),
        (lambda pump: pickle.dumps(pump.initializer), "with the parentheses"),
    ],
)
def test_a_wrong_argument_is_told_what_to_write(mistake, advice):
    with Pump() as pump, pytest.raises((TypeError, ValueError), match=advice):
        mistake(pump)


@both_engines
def test_a_cancelled_wait_for_the_next_rank_loses_none():
    async def main():
        async with Pump() as pump:
            rank, ranks = pump.spawn(py("await_file('go')")), pump.as_completed_async()
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(anext(ranks), 0.01)
            open("go", "w").close()
            assert [ended async for ended in ranks] == [rank]

    asyncio.run(main())


class Child(asyncio.subprocess.Process):
    __repr__ = object.__repr__
