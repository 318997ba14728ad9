"""`Result.culprit` and the report, from plain data."""

import pickle

import pytest
import samples
from made_up import at, rank, result, stopped
from samples import ABORTED, PEER_CLOSED, PEER_SILENT, SHAPES, caught, terminate, traceback

from support import unix_only

VICTIM, WAITER, GUILTY = rank(traceback(PEER_CLOSED)), rank(traceback(PEER_SILENT)), rank(traceback(SHAPES))


def culprit(*ranks, **options):
    found = result(*ranks, **options).culprit
    return found and found.rank


def raised(message):
    return rank(traceback(message, prefix="[rank0]: "))


VICTIMS = {
    "gloo, closed": raised(PEER_CLOSED),
    "gloo, reset": raised("RuntimeError: [pair.cc:534] Read error [10.0.0.3]:4411: Connection reset by peer"),
    "gloo, timeout": raised(PEER_SILENT),
    "gloo, pair": raised("RuntimeError: Application timeout caused pair closure"),
    "gloo, abort": rank(terminate("gloo::IoException", "Connection closed by peer [::1]:4411"), ABORTED),
    "NCCL, timeout": rank(samples.NCCL_TIMEOUT, ABORTED),
    "NCCL, remote": raised("DistBackendError: NCCL error: remote process exited or there was a network error"),
    "NCCL, second line": raised("DistBackendError: NCCL error in: NCCLUtils.hpp:268\nncclRemoteError: A call failed"),
    "store, recv": raised("torch.distributed.DistNetworkError: Failed to recv, got 0 bytes."),
    "store, lower case": raised("RuntimeError: failed to recv, got 0 bytes"),
    "store, send": raised("RuntimeError: sendBytes failed on SocketImpl(fd=3): Broken pipe"),
    "store, value": raised("RuntimeError: recvValue failed on SocketImpl(fd=3): Connection reset by peer"),
    "store, socket": raised("DistNetworkError: The client socket has timed out after 600000ms"),
    "store, wait": raised("DistStoreError: wait timeout after 600000ms, keys: /0"),
    "JAX, abort": rank(samples.JAX_ABORT, ABORTED),
    "JAX, polled": raised("XlaRuntimeError: Polled an error from coordination service"),
    "JAX, heartbeat": raised("XlaRuntimeError: UNAVAILABLE: task 2 had a heartbeat timeout"),
    "mlx, lost": raised("RuntimeError: [ring] connection to a peer was lost"),
    "mlx, closed": rank("[ring] Socket 4 was closed by the peer\n"),
    "mlx, errors": rank("[ring] Sending to socket 5 failed with errno 32\n[ring] Too many send/recv errors.\n"),
    "Julia, exited": rank(samples.julia("ProcessExitedException(3)")),
    "Julia, terminated": rank("Worker 37 terminated.\n"),
    "a failure after it has said so": rank(caught(PEER_CLOSED) + traceback(SHAPES)),
    "wrapped": rank(
        traceback(PEER_CLOSED)
        + "\nThe above exception was the direct cause of the following exception:\n\n"
        + traceback("TrainerError: the step failed")
    ),
}

CAUSES = {
    "a CUDA fault in NCCL's words": (rank(samples.CUDA_ASSERT, ABORTED), "CUDA error: device-side assert triggered"),
    "a port that is taken": (raised("DistNetworkError: The server socket has failed to listen on port 1"), "listen"),
    "a panic's next line": (rank(samples.RUST_PANIC, 101), "the shard has 3 rows"),
    "what()": (rank(terminate("std::out_of_range", "9 >= 3"), ABORTED), "what():  9 >= 3"),
    "Julia": (rank(samples.julia("DomainError with -1.0")), "DomainError with -1.0"),
    "a peer's loss that it got over": (rank(caught(PEER_CLOSED) + "step\n" * 50 + traceback(SHAPES)), SHAPES),
    "a peer's words in its source": (rank(traceback('    check("Connection closed by peer")\n' + SHAPES)), SHAPES),
}

LIKELY_CAUSES = {
    "a reset by a service": (raised("ConnectionResetError: [Errno 104] Connection reset by peer"), "Errno 104"),
    "a store's client": (raised("redis.exceptions.ConnectionError: Connection closed by peer"), "redis"),
    "a service's heartbeat": (raised("TimeoutError: license server heartbeat timeout"), "license"),
    "MPI_ABORT": (rank(samples.MPI_ABORT, 7), "MPI_ABORT was invoked on rank 2"),
    "a barrier of its own threads": (raised("threading.BrokenBarrierError"), "BrokenBarrierError"),
    "a bare abort": (rank(samples.dump(), ABORTED), "Aborted"),
    "a plain exit": (rank("bye\n", 3), "bye"),
    "a peer's loss in its clean-up": (
        rank(
            traceback(SHAPES)
            + "\nDuring handling of the above exception, another exception occurred:\n\n"
            + traceback(PEER_CLOSED)
        ),
        SHAPES,
    ),
}


@pytest.mark.parametrize("kind", VICTIMS)
def test_a_victim_is_never_the_culprit(kind):
    assert culprit(VICTIMS[kind], GUILTY) == 1
    assert culprit(VICTIMS[kind], VICTIMS[kind]) is None


@pytest.mark.parametrize("kind", CAUSES)
def test_a_cause_is_not_taken_for_a_victim(kind):
    guilty, words = CAUSES[kind]
    report = result(VICTIM, VICTIM, guilty).report()
    assert report.startswith("rank 2 caused the failure")
    assert words in report
    assert report.splitlines()[-1] == "ranks 0-1 then lost their connection to it"


@pytest.mark.parametrize("kind", LIKELY_CAUSES)
def test_an_unclear_end_among_victims_is_only_the_likely_cause(kind):
    suspect, words = LIKELY_CAUSES[kind]
    report = result(VICTIM, VICTIM, suspect).report()
    assert report.startswith("rank 2 is the likely cause")
    assert words in report


def test_the_report_leads_with_the_culprit_and_the_code_is_the_culprits():
    failed = result(VICTIM, VICTIM, rank(traceback(SHAPES), code=1, host="node03"), rank(traceback(PEER_CLOSED), 3))
    assert failed.report().splitlines() == [
        "rank 2 on node03 caused the failure: exit code 1",
        *(f"  {line}" for line in traceback(SHAPES).splitlines()),
        "ranks 0-1,3 then lost their connection to it",
    ]
    failed = result(rank(traceback(PEER_CLOSED), 3), GUILTY)
    assert failed.returncode == 1
    assert failed.culprit.rank == 1


def test_nccls_own_number_for_a_rank_is_not_taken_for_the_global_one():
    timed_out = rank(samples.NCCL_TIMEOUT, ABORTED)  # it speaks of "Rank 1"
    assert culprit(timed_out, timed_out, timed_out, stopped()) == 3


def test_a_rank_that_printed_its_error_and_was_then_stopped_is_the_culprit():
    failed = result(VICTIM, stopped(traceback(SHAPES, prefix="[rank1]: ") + "uploading\n" * 99), stopped())
    assert failed.report().startswith("rank 1 caused the failure: it printed this error, and was stopped before")


def test_a_traceback_that_a_try_at_the_top_of_a_script_could_have_printed_is_not_stated_as_the_cause():
    optional_import = traceback("ModuleNotFoundError: No module named 'apex'") + "step\n" * 50
    assert result(VICTIM, stopped(optional_import), stopped()).report().startswith("rank 1 is the likely cause")
    report = result(rank(optional_import + "the loss is NaN\n")).report()
    assert report.endswith("then came 51 more lines, ending with:\n    step\n    step\n    the loss is NaN")


def test_a_victim_that_logs_its_error_and_exits_is_still_a_victim():
    assert culprit(rank(caught(PEER_CLOSED) + "wandb: syncing\n" * 20), GUILTY) == 1


def test_a_likely_cause_comes_with_a_victims_words_to_check_it_by():
    report = result(rank(traceback(PEER_CLOSED) + "ERROR: the loss is NaN\n"), stopped()).report()
    assert f"rank 0 lost its connection to it\n  rank 0 said: {PEER_CLOSED}\n  its last line: ERROR: the" in report


def test_a_hang_with_no_stacks_shows_the_last_lines_with_the_odd_one_first():
    report = result(stopped("reducing\n"), stopped("loading\n"), stopped("reducing\n"), hung_after=9).report()
    assert report.splitlines()[1:4] == [
        "the cause is not known: no single rank stands out",
        "  rank 1: last line: loading",
        "  ranks 0,2: last line: reducing",
    ]


def test_a_traceback_is_no_cause_if_the_stack_shows_that_the_script_went_on():
    failed = result(VICTIM, stopped(traceback(SHAPES), stack=at("step")), stopped())
    assert failed.culprit is None
    assert failed[1].error is None


def test_the_only_rank_that_never_failed_is_the_likely_cause():
    assert result(VICTIM, VICTIM, stopped()).report().startswith("rank 2 is the likely cause: it never failed")
    assert result(VICTIM, rank(code=0)).report().startswith("rank 1 is the likely cause: it ended without failing")
    lines = result(WAITER, stopped(stack=at("load")), WAITER).report().splitlines()
    assert lines[0] == "rank 1 is the likely cause of a hang: it was stuck at train.py:19 in load"
    assert {"ranks 0,2 timed out waiting for it", '  > File "train.py", line 19, in load'} <= set(lines)


@pytest.mark.parametrize(
    "others",
    [
        [VICTIM],
        [stopped(), stopped()],
        [stopped(traceback(SHAPES)), stopped(traceback("KeyError: 1"))],
        [rank(running=True)],
        [stopped(stack=at("load")), stopped(stack=at("save"))],
    ],
    ids=["all are victims", "two never failed", "two printed errors", "one still runs", "two are stuck"],
)
def test_where_the_evidence_does_not_decide_there_is_no_culprit(others):
    failed = result(VICTIM, *others)
    assert failed.culprit is None
    assert failed.report().startswith("the cause of the failure is not known")
    assert f"rank 0 said: {PEER_CLOSED}" in failed.report()


def test_a_job_that_succeeded_or_was_stopped_has_no_culprit():
    assert culprit(rank(code=0), rank(code=0)) is culprit(stopped(), stopped(traceback(SHAPES))) is None


@unix_only("signals")
def test_a_signal_that_several_ranks_got_from_outside_is_no_ranks_fault():
    assert culprit(rank(code=-15), rank(code=-15)) is None
    assert culprit(rank(code=-15), VICTIM) == 0


def test_a_launcher_that_sees_one_node_says_that_the_cause_may_be_on_another():
    failed = result(VICTIM, stopped(), has_other_nodes=True)
    assert failed.culprit is None
    assert "the cause may be on another" in failed.report()
    assert "another" not in result(VICTIM, GUILTY, has_other_nodes=True).report()


def test_in_a_hang_the_culprit_is_the_only_rank_that_waits_for_no_other():
    waiting, stuck = stopped(stack=at("step", inside="all_reduce")), stopped(stack=at("load", 7))
    assert culprit(waiting, stuck, waiting, hung_after=9) == 1
    assert culprit(waiting, rank(code=0), waiting, hung_after=9) == 1
    assert culprit(waiting, waiting, hung_after=9) is None
    assert culprit(waiting, stuck, stuck, hung_after=9) is None
    assert culprit(stopped(), stopped(), hung_after=9) is None


def test_equal_stacks_are_grouped_and_the_smallest_set_that_is_not_waiting_comes_first():
    places = [at("a", inside="barrier"), *[at("b", inside="all_reduce")] * 3, at("c"), at("c"), at("d")]
    report = result(*(stopped(stack=place) for place in places), hung_after=9).report()
    assert [line for line in report.splitlines() if " at train.py" in line] == [
        "rank 6 at train.py:19 in d:",
        "ranks 4-5 at train.py:19 in c:",
        "rank 0 at train.py:19 in a, waiting in barrier:",
        "ranks 1-3 at train.py:19 in b",
    ]


def test_other_errors_are_grouped_whatever_addresses_and_pids_differ():
    others = [rank(traceback(f"OSError: worker {900 + n} cannot map 0x7f{n:02x}ab", "load")) for n in range(5)]
    assert result(GUILTY, *others, GUILTY).report().splitlines()[-4:] == [
        "ranks 1-5 also failed: exit code 1",
        "  OSError: worker 900 cannot map 0x7f00ab",
        "  at train.py:19 in load",
        "rank 6 also failed: exit code 1, with the same error",
    ]


def test_1000_ranks_that_all_differ_fit_two_screens():
    names = ["".join(chr(97 + int(digit)) for digit in str(n)) for n in range(1000)]
    failed = result(*(rank(traceback(f"KeyError: '{name}'", name)) for name in names))
    hung = result(*(stopped(stack=at(name)) for name in names), hung_after=9)
    for report in (failed.report(), hung.report()):
        assert sum(-(-len(line) // 80) for line in report.splitlines()) <= 48


def test_a_diagnosis_survives_a_pickle():
    failed = result(WAITER, stopped(stack=at("load")))
    report, stored = failed.report(), pickle.dumps(failed)
    assert pickle.loads(stored).report() == report
    assert pickle.loads(stored).culprit.stack == failed[1].stack
