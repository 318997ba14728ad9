"""The failed jobs in results/failures/, written as other launchers would, with the ranks' lines interleaved."""

import json
import random
import re
from pathlib import Path

import pytest

from rankpump._otherlogs.report import LogReport
from support import ROOT

CASES = {path.stem: json.loads(path.read_text("utf-8")) for path in sorted(ROOT.glob("tests/results/failures/*.json"))}
PREFIXES = {
    "srun": "{rank:2}: ",
    "rankpump": "[{rank}] ",
    "tee": "[default{rank}]:",
    "mpirun": "[1,{rank}]<{stream}>:",
    "mpirun 5": "[prterun-h-77@1,{rank}]<{stream}>: ",
    "srun and tee": "0: [default{rank}]:",
    "pdsh and tee": "node1: [default{rank}]:",
    "kubectl and tee": "[pod/job-0/main] [default{rank}]:",
    "vLLM": "\x1b[36m(Worker_TP{rank} pid=7{rank})\x1b[0m ",
}
# Their ranks print nothing, or nothing that a rank which went on could not also have printed.
UNCLEAR_WITHOUT_EXIT_CODES = [
    name for name in CASES if name.startswith(("10", "16", "40", "42", "43", "45", "plain-c-a"))
]
SRUN_WORDS = {-11: "Segmentation fault", -6: "Aborted (core dumped)", -9: "Killed", -15: "Terminated"}


def interleaved(case, prefix, seed):
    queues = [
        [
            prefix.format(rank=number, stream=stream) + re.sub(r"^\[rank\d+\]", f"[rank{number}]", line)
            for stream in ("stdout", "stderr")
            for line in rank.get(stream, "").removesuffix("\n").split("\n")
            if stream in rank
        ]
        for number, rank in enumerate(case["ranks"])
    ]
    turns = [number for number, lines in enumerate(queues) for _ in lines]
    random.Random(seed).shuffle(turns)
    started = [prefix.format(rank=number, stream="stdout") + "started" for number in range(len(queues))]
    return started + [queues[number].pop(0) for number in turns]


def srun_summary(case):
    exits = [(number, rank["exit"]) for number, rank in enumerate(case["ranks"])]
    lines = [
        f"srun: error: n1: task {number}: {SRUN_WORDS.get(code, f'Exited with exit code {code}')}"
        for number, code in exits
        if code
    ]
    stopped = [f"srun: error: n1: task {number}: Terminated" for number, code in exits if code is None]
    return [*lines, "srun: Terminating StepId=7.0", *stopped]


def judge(case, lines):
    Path("job.out").write_text("\n".join(lines) + "\n", "utf-8")
    log_report = LogReport(["job.out"])
    culprit = log_report.diagnosis.culprit
    return (culprit and culprit.rank) in [case["culprit"], *case["also_right"]], log_report.text()


def needs_an_exit_code(name):
    """A rank that was killed, or left without an error, has printed nothing that tells of its end."""
    case = CASES[name]
    guilty = case["ranks"][case["culprit"] or 0]
    is_silent = case["culprit"] is not None and guilty["exit"] in (0, -9, 137, -11, 139, -15)
    return is_silent or name in UNCLEAR_WITHOUT_EXIT_CODES


@pytest.mark.parametrize("name", CASES)
def test_with_sruns_exit_codes_the_verdict_is_the_live_one(name):
    case = CASES[name]
    is_right, report = judge(case, interleaved(case, PREFIXES["srun"], name) + srun_summary(case))
    assert is_right, report
    assert (case["cause"] or "") in report


@pytest.mark.parametrize("name", CASES)
def test_behind_each_prefix_the_verdict_is_the_live_one_unless_it_needs_an_exit_code(name):
    case = CASES[name]
    for kind, prefix in PREFIXES.items():
        is_right, report = judge(case, interleaved(case, prefix, name + kind))
        assert is_right or "caused the failure" not in report, f"{kind}:\n{report}"
        if not needs_an_exit_code(name):
            assert is_right, f"{kind}:\n{report}"
            assert (case["cause"] or "") in report, f"{kind}:\n{report}"
