"""Verdicts on libraries that nobody has listed, and those that come from comparing ranks or attempts."""

import time

import pytest
import samples
from made_up import at, rank, result, stopped
from samples import ABORTED, PEER_CLOSED, PEER_SILENT, SHAPES, dump, terminate, traceback

from rankpump._model.evidence import StreamTail
from rankpump._model.outcome import Cause
from support import unix_only

VICTIM, GUILTY = rank(traceback(PEER_CLOSED)), rank(traceback(SHAPES))


def in_library(path, function, message):
    return rank(traceback(f'  File "/env/site-packages/{path}", line 5, in {function}\n    handle.run()\n{message}'))


def waited_in(function, message=PEER_SILENT):
    return rank(traceback(message, function))


# No such libraries exist.
MAY_BE_VICTIMS = {
    "a library's own type": in_library("zorp/core.py", "step", "zorp.ZorpError: the group is poisoned"),
    "a collective's name": in_library("zorp/core.py", "allreduce_", "RuntimeError: it did not work"),
    "a module's name": in_library("zorp/comm/engine.py", "step", "ValueError: invalid state"),
    "a short read": in_library("zorp/core.py", "_recv_header", "struct.error: unpack requires a buffer of 4 bytes"),
    "a tag": rank(traceback("RuntimeError: [zorp] operation 7 is void")),
    "a status": rank(traceback("RuntimeError: zorpWait returned status -3")),
    "a deadline": rank(traceback("RuntimeError: the deadline has passed")),
    "a pipe's end": rank(traceback("EOFError")),
    "a queue": in_library("../lib/python3.12/queue.py", "get", "_queue.Empty"),
    "another rank's memory": rank(traceback("RuntimeError: error on rank 7: out of memory")),
    "C++": rank(terminate("zorp::Poisoned", "it is over"), ABORTED),
    "a bare abort": rank(dump(), ABORTED),
    "a silent abort": rank("", ABORTED),
    "Rust": rank(samples.RUST_PANIC.replace("the shard has 3 rows, but 4 were promised", "Err(Disconnected)"), 101),
    "last words": rank("zorp: lost contact with neighbour 3\n", 5),
    "garbage after a timeout": rank("zorp: peer 3 did not answer\n" + traceback("IndexError: list index out of range")),
    "a fault of the GPU after a timeout": rank(
        "zorp: timed out\n" + traceback("RuntimeError: CUDA error: illegal instruction")
    ),
    "a crash in a collective": rank(dump("Segmentation fault").replace("in step", "in all_reduce"), ABORTED),
}

PLAIN_FAILURES = {
    "its own words": rank(traceback("RuntimeError: boom")),
    "a mistake that mentions a timeout": rank(traceback("KeyError: 'timeout'")),
    "a missing module": rank(traceback("ModuleNotFoundError: No module named 'mpi4py'")),
    "torch": in_library("torch/nn/modules/linear.py", "forward", SHAPES),
    "a broadcast of shapes": in_library("torch/functional.py", "broadcast_tensors", "RuntimeError: The sizes differ"),
    "a bad value in any library": in_library("zorp/core.py", "load", "ValueError: no such model"),
    "memory in a collective": in_library(
        "torch/distributed/fsdp/_flat.py", "all_gather", "torch.OutOfMemoryError: CUDA"
    ),
    "after a warning": rank("[W101 socket.cpp:1] [c10d] The client socket has failed to connect\n" + traceback(SHAPES)),
    "after a setting": rank("NCCL timeout is 600 s\n" + traceback(SHAPES)),
    "after a download's retry": rank("Read timed out. Retrying in 1s\n" + traceback(SHAPES)),
    "before noise at exit": rank(traceback(SHAPES) + "[E101 pair.cc:1] Connection closed by peer\n"),
}


@pytest.mark.parametrize("kind", MAY_BE_VICTIMS)
def test_an_end_that_may_be_a_victims_is_never_certain_and_yields_to_a_plain_failure(kind):
    suspect = MAY_BE_VICTIMS[kind]
    for others in ([stopped()], [stopped(), stopped()], [VICTIM, stopped()], [suspect, stopped()]):
        assert "caused the failure" not in result(suspect, *others).report()
    assert result(suspect, GUILTY).report().startswith("rank 1 caused the failure")


@pytest.mark.parametrize("kind", PLAIN_FAILURES)
def test_a_plain_failure_is_certain(kind):
    assert result(VICTIM, PLAIN_FAILURES[kind], stopped()).report().startswith("rank 1 caused the failure")


def test_a_lone_timeout_accuses_nobody_unless_the_stacks_decide():
    suspect, waiting = MAY_BE_VICTIMS["a deadline"], stopped(stack=at("step", inside="barrier"))
    assert result(suspect, stopped()).culprit is None
    assert result(suspect, waiting, waiting).culprit.rank == 0
    assert result(suspect, waiting, stopped(stack=at("load"))).culprit.rank == 2


def test_a_rank_that_the_others_name_is_the_likely_cause():
    accuser = rank(traceback("RuntimeError: [Rank 0]: Ranks 2 failed to pass monitoredBarrier in 500 ms"))
    report = result(accuser, stopped(), stopped(), stopped()).report()
    assert report.startswith("rank 2 is the likely cause of a hang: its peers' errors name it")


def counts(group, entered, completed):
    line = f"[PG ID 1 PG GUID {group} Rank 0] last enqueued work: {entered}, last completed work: {completed}\n"
    return stopped(line) if entered == completed else rank(line + samples.NCCL_TIMEOUT, ABORTED)


def test_counts_of_collectives_are_compared_within_a_process_group():
    assert result(counts(3, 9, 7), counts(3, 7, 7), stopped()).culprit.rank == 1
    assert result(counts(3, 9, 7), counts(4, 7, 7), stopped()).culprit is None
    assert result(counts(3, 9, 7), counts(3, 8, 8), stopped()).culprit is None


def test_ranks_that_waited_in_different_places_are_shown_with_their_lines():
    failed = result(waited_in("step"), waited_in("evaluate"), waited_in("step", PEER_CLOSED))
    assert failed.report().splitlines()[:5] == [
        "rank 1 is the likely cause of a hang: it alone waited in another collective than the rest",
        "the ranks seem to disagree on a collective:",
        "  rank 1, at train.py:19 in evaluate",
        "    loss = model(batch)",
        "  ranks 0,2, at train.py:19 in step",
    ]
    assert result(waited_in("step"), waited_in("evaluate")).culprit is None
    assert result(*(waited_in(place, PEER_CLOSED) for place in ("step", "step", "evaluate"))).culprit is None


def test_nccl_calls_that_differ_are_a_disagreement():
    usual, odd = (rank(samples.NCCL_TIMEOUT.replace("ALLREDUCE", kind), ABORTED) for kind in ("ALLREDUCE", "BROADCAST"))
    failed = result(usual, usual, odd)
    assert failed.culprit.rank == 2
    assert "  rank 2, at train.py:19 in step, in SeqNum=81, OpType=BROADCAST" in failed.report()


def test_in_a_hang_the_one_rank_that_is_elsewhere_stands_out():
    usual = stopped(stack=at("step", inside="all_reduce"))
    assert result(usual, stopped(stack=at("save", inside="barrier")), usual, hung_after=9).culprit.rank == 1
    assert result(*(stopped(stack=at(place)) for place in ("step", "step", "load")), hung_after=9).culprit.rank == 2


def test_a_rank_that_alone_went_on_is_named_and_so_is_one_that_alone_finished():
    assert result(rank(code=0), VICTIM, rank(code=0)).culprit.rank == 1
    assert result(VICTIM, rank(code=0), stopped()).culprit.rank == 1


def test_the_report_says_whether_to_suspect_the_code_or_a_host():
    def on(host, made):
        return made._replace(host=host)

    assert "points to the code" in result(on("a", GUILTY), on("b", stopped(traceback(SHAPES)))).report()
    assert "all the ranks on a failed" in result(on("a", GUILTY), on("a", GUILTY), on("b", VICTIM)).report()
    assert "points to" not in result(on("a", GUILTY), on("a", VICTIM), on("b", GUILTY)).report()
    assert "points to" not in result(VICTIM, VICTIM).report()

    ranks, same = (on("a", GUILTY), on("b", VICTIM)), result(GUILTY)._diagnosis.cause.error
    assert "the last 2 attempts failed on a, which" in result(*ranks, earlier_causes=(Cause("other", "a"),)).report()
    assert "same error, on different hosts" in result(*ranks, earlier_causes=(Cause(same, "b"),)).report()
    assert "attempts" not in result(*ranks, earlier_causes=(Cause(same, "a"), Cause())).report()


@unix_only("signals")
def test_a_job_that_was_ended_from_outside_says_that_first():
    report = result(VICTIM, rank(code=-15), rank(code=143)).report()
    assert report.startswith("the job was ended from outside: ranks 1-2 died of SIGTERM")
    assert result(GUILTY, rank(code=-15), rank(code=-15)).culprit.rank == 0


def test_a_crash_during_the_stop_is_shown_and_is_not_the_cause():
    def crashed(text):
        return rank(code=1, stopped=True, outputs={"stderr": StreamTail(b"", after_stop=text.encode())})

    failed = result(crashed(traceback("OSError: the disk is full")), GUILTY)
    assert failed.culprit.rank == 1
    assert failed.report().splitlines()[-2:] == [
        "rank 0 crashed during the stop, so a checkpoint from then may be broken",
        "  rank 0: OSError: the disk is full",
    ]
    assert "crashed" not in result(crashed(traceback("KeyboardInterrupt")), GUILTY).report()


@pytest.mark.parametrize("prefix", ["", "[rank0]: "])
def test_a_traceback_whose_beginning_was_not_kept_is_still_the_error(prefix):
    frames = "".join(f'  File "deep.py", line {n}, in level{n}\n    level{n + 1}()\n' for n in range(500))
    failed = result(rank(traceback(frames + "RecursionError: too deep", prefix=prefix)[-8000:]), VICTIM)
    assert failed.report().startswith("rank 0 caused the failure: exit code 1\n  Traceback")
    assert failed.culprit.error.endswith("RecursionError: too deep")


def test_1000_victims_with_long_logs_fit_two_screens():
    log = "".join(f"step {step}: the loss is 0.{step}, and no time was lost\n" for step in range(400))
    victims = (rank(log + samples.NCCL_TIMEOUT.replace("Rank 1", f"Rank {n}"), ABORTED) for n in range(999))
    failed, began = result(*victims, stopped(log)), time.process_time()
    assert sum(-(-len(line) // 80) for line in failed.report().splitlines()) <= 48
    assert failed.culprit.rank == 999
    assert time.process_time() - began < 20
