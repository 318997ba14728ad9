"""Workers of multiprocessing as ranks. worker_cases.py has the launchers, with most of the assertions."""

import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import PATIENCE, both_engines, linux_only, started, unix_only

CASES = [sys.executable, str(Path(__file__).with_name("worker_cases.py"))]
every_method = pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
pytestmark = both_engines


def run_case(case, method):
    timeout = PATIENCE + int(os.environ.get("TEST_WORKER_RUNS", "0"))
    done = subprocess.run([*CASES, case, method], capture_output=True, text=True, timeout=timeout, check=False)
    assert done.returncode == 0, done.stderr
    return done


@every_method
def test_every_kind_of_write_in_a_worker_arrives_unbuffered_and_in_order(method):
    assert run_case("every_write", method).stdout == "the launcher's own\n"


@pytest.mark.long
@every_method
def test_the_pump_and_join_both_get_a_workers_exit_code(method):
    run_case("exit_codes", method)


@pytest.mark.long
@every_method
@pytest.mark.parametrize("case", ["stop", "exception_stops_workers", "traceback_is_reported", "pools"])
def test_a_worker_is_a_rank_like_any_other(case, method):
    run_case(case, method)


@every_method
def test_a_worker_that_never_starts_hangs_nothing(method):
    run_case("never_starts", method)


@pytest.mark.long
@every_method
def test_mistakes_with_workers_are_named_and_leave_nothing_running(method):
    errors = run_case("mistakes", method).stderr
    assert "ValueError: rank 7 has been added already" in errors
    assert "is not a rank: the pump is closed" in errors


def test_any_program_with_the_initializer_can_join_and_no_other():
    run_case("stranger", "spawn")


@pytest.mark.long
@every_method
def test_a_launcher_that_just_ends_still_reads_its_workers(method):
    assert run_case("no_with_block", method).stdout == "[0] late\n"


@pytest.mark.long
@unix_only("fork")
def test_a_fork_while_a_sink_prints_does_not_hang_the_worker():
    run_case("fork_beside_a_printing_sink", "fork")


@pytest.mark.long
@unix_only("fork server")
def test_a_code_that_the_fork_server_never_sent_is_unknown():
    run_case("server_is_killed", "forkserver")


@pytest.mark.long
@unix_only("process groups")
@every_method
def test_ctrl_c_lets_a_worker_save(method):
    with started([*CASES, "interrupted", method], start_new_session=True) as launcher:
        assert launcher.stdout.readline() == b"[0] ready\n"
        os.killpg(launcher.pid, signal.SIGINT)
        assert launcher.communicate(timeout=PATIENCE)[0] == b"[0] saved\n"


@pytest.mark.long
def test_a_pump_does_not_move_the_exit_of_multiprocessing_before_the_users_handlers():
    assert run_case("exit_handlers_keep_their_order", "spawn").stdout == "saved\n"


@pytest.mark.long
@unix_only("fork")
def test_workers_that_are_forked_at_once_do_not_hold_each_others_pipes():
    run_case("started_by_many_threads", "fork")


@linux_only
def test_a_workers_child_ends_with_a_stop():
    run_case("stop_reaches_children", "fork")
