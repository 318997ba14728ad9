"""The ranks' variables, and launchers that are told their place among several nodes."""

import glob
import json
import os
import time

import pytest

from rankpump import Capture, Job, LogDir, RankError, open_logs, run
from rankpump._logdir.format.paths import RECORDS
from support import both_engines, eventually, py

pytestmark = both_engines

DUMP = py("import json; out(json.dumps(dict(os.environ)))")


def variables(n, **keywords):
    result = run(DUMP, n, sinks=[capture := Capture()], check=True, **keywords)
    return {rank.rank: json.loads(capture.stdout(rank.rank)) for rank in result}


def test_a_rank_on_the_second_of_three_nodes_gets_torchruns_variables(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
    monkeypatch.setenv("MASTER_ADDR", "inherited")
    place = {"nnodes": 3, "master_addr": "first", "master_port": 1234}
    ranks, first = variables(2, node_rank=1, **place), variables(2, node_rank=0, **place)[0]
    expected = """RANK=3 LOCAL_RANK=1 WORLD_SIZE=6 LOCAL_WORLD_SIZE=2 GROUP_RANK=1 GROUP_WORLD_SIZE=3 ROLE_NAME=default
        ROLE_RANK=3 ROLE_WORLD_SIZE=6 MASTER_ADDR=first MASTER_PORT=1234 RANKPUMP_ATTEMPT=0 TORCHELASTIC_MAX_RESTARTS=0
        TORCHELASTIC_RESTART_COUNT=0 TORCHELASTIC_USE_AGENT_STORE=False TORCH_NCCL_ASYNC_ERROR_HANDLING=1"""
    assert list(ranks) == [2, 3]
    assert set(expected.split()) - set(map("=".join, ranks[3].items())) == set()
    assert ranks[3]["TORCHELASTIC_RUN_ID"] == first["TORCHELASTIC_RUN_ID"]


def test_threads_are_set_only_for_several_ranks_and_only_if_the_user_has_not(monkeypatch):
    assert ("OMP_NUM_THREADS" in variables(1)[0]) is False
    assert int(variables(2)[0]["OMP_NUM_THREADS"]) >= 1
    monkeypatch.setenv("OMP_NUM_THREADS", "77")
    assert variables(2)[0]["OMP_NUM_THREADS"] == "77"


def test_a_restart_has_the_next_attempt_and_the_same_run_id_after_the_delay():
    names = "RANKPUMP_ATTEMPT", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS", "TORCHELASTIC_RUN_ID"
    program = py(f"print(time.time(), *map(os.environ.get, {names})); sys.exit(1)")
    run(program, sinks=[capture := Capture()], max_restarts=1, restart_delay=1)
    first, second = (line.split() for line in capture.stdout(0).decode().splitlines())
    assert first[1:4] == ["0", "0", "1"]
    assert second[1:4] == ["1", "1", "1"]
    assert first[4] == second[4]
    assert float(second[0]) - float(first[0]) > 0.9


@pytest.mark.parametrize("ending", ["stop", "reconfigure"])
def test_a_delay_holds_up_neither_a_stop_nor_a_reconfigure(caplog, ending):
    program = py("sys.exit(3 if os.environ['WORLD_SIZE'] == '1' else 0)")
    with Job(program, sinks=[], max_restarts=1, restart_delay=1000) as job:
        job.reconfigure(1)
        eventually(lambda: "starting again in 1000 s: restart 1 of 1" in caplog.text)
        if ending == "stop":
            job.stop()
        else:
            job.reconfigure(2)
            assert job.wait().returncode == 0


def as_node(number, n=1, address="first"):
    run(py("out('hi\\n')"), n, sinks=[LogDir("logs")], nnodes=2, node_rank=number, master_addr=address)


def ranks_in(folder):
    return [rank.rank for rank in open_logs(folder).result()]


@pytest.mark.long
def test_nodes_that_share_a_folder_write_one_run_each_time():
    for order in ((0, 1), (1, 0)):
        for number in order:
            as_node(number)
        assert open_logs("logs").result().returncode == 0
        assert [line.rank for line in open_logs("logs").lines()] == list(order)


@pytest.mark.long
def test_a_node_joins_neither_another_jobs_run_nor_one_that_was_given_up():
    as_node(0, address="other")
    as_node(1)
    assert ranks_in("logs") == [1]
    for path in glob.glob(f"logs/{RECORDS}/**", recursive=True):
        os.utime(path, (time.time() - 3600,) * 2)
    as_node(0)
    assert ranks_in("logs") == [0]
    as_node(0)
    as_node(1)
    assert ranks_in("logs") == [0, 1]


def test_nodes_that_gave_out_the_same_number_are_no_success():
    as_node(0, n=2)
    as_node(1)
    with pytest.raises(RankError, match="the nodes disagree on -n"):
        open_logs("logs").result().check()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"nnodes": 2, "node_rank": 2}, "`node_rank` 2 is out of range"),
        ({"nnodes": 2, "node_rank": 1}, "needs `master_addr`"),
        ({"nnodes": 0}, "at least 1"),
        ({"master_port": 70000}, "at most 65535"),
        ({"master_addr": "a:29500"}, "`master_port`"),
        ({"restart_delay": float("inf")}, "finite"),
        ({"stdin": 1}, "only rank 0"),
        ({"stdin": True}, "stdin must be"),
    ],
)
def test_a_wrong_keyword_is_named_and_starts_nothing(keywords, message):
    with pytest.raises(ValueError, match=message):
        run(py("touch('started')"), **keywords)
    assert not os.path.exists("started")
