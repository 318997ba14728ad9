"""Writers that share a destination take turns, whoever they are."""

import json
import subprocess

import pytest

from support import PATIENCE, RANKPUMP, both_engines, lines_by_rank, numbered, py, script, unix_only

WIDE_LINES = py("numbered(300, 9000)")
EXPECTED = numbered(300, 9000).splitlines()


@both_engines
@unix_only("/dev/stdout")
@pytest.mark.parametrize("flag", ["--fold", "--color=always"])
def test_a_console_that_python_writes_and_a_json_log_share_a_pipe(flag):
    args = [*RANKPUMP, "run", flag, "--prefix", "", "--json", "/dev/stdout", *WIDE_LINES]
    lines = subprocess.check_output(args, timeout=PATIENCE).splitlines()
    assert [line for line in lines if line[:1] != b"{"] == EXPECTED
    assert [json.loads(line)["text"].encode() for line in lines if line[:1] == b"{"] == EXPECTED


@pytest.mark.parametrize("has_extension", [True, False])
def test_pumps_on_different_engines_share_a_pipe(engines, has_extension):
    program = script(f"""
        import threading, rankpump
        if not {has_extension}: sys.modules["rankpump._rust"] = None
        engines = {engines!r} if {has_extension} else ["python"]
        def launch(rank):
            with rankpump.Pump(rankpump.Console(), engine=engines[rank % len(engines)]) as pump:
                pump.spawn({WIDE_LINES!r}, rank=rank)
        threads = [threading.Thread(target=launch, args=(rank,)) for rank in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    """)
    found = lines_by_rank(subprocess.check_output(program, timeout=PATIENCE))
    assert found == dict.fromkeys(range(4), EXPECTED)
