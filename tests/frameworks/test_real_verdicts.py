"""Verdicts that need the ranks to be compared or watched, on real torch and JAX. The guilty rank takes turns."""

import os
import shlex
import shutil
import time
from pathlib import Path

import pytest

from rankpump import run
from support import both_engines

pytestmark = [both_engines, pytest.mark.timeout(240)]

PYTHON = str(Path(os.environ["TEST_FRAMEWORKS"], "bin", "python"))
RUNS = range(1, 1 + int(os.environ.get("TEST_VERDICT_RUNS", "1")))


@pytest.fixture(params=RUNS)
def guilty(request, engine, monkeypatch):
    """Half of the runs have py-spy."""
    if (request.param + (engine == "rust")) % 2:
        monkeypatch.setenv("PATH", os.environ["TEST_PY_SPY"], prepend=os.pathsep)
    return request.param % 3


def train(script, fault, guilty, **options):
    shutil.copy(Path(__file__).with_name(script), script)
    args = [PYTHON, script, fault, str(guilty)]
    if "hang_timeout" in options:  # a shell prints until the hang, so that a slow import is not taken for it
        args = ["sh", "-c", f"(until [ -e stuck ]; do echo step; sleep 0.2; done) & {shlex.join(args)}; exit $?"]
    return run(args, 3, sinks=[], **options)


def place_of(code, script="gloo_training.py"):
    return f"{script}:{next(n for n, line in enumerate(Path(script).read_text().splitlines(), 1) if code in line)} in "


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("checkpoint", "OSError: [Errno 5] Input/output error"),
        ("skip", "it alone waited in another collective"),
        ("extra batch", "it alone went on"),
        ("no exit", "caused the failure: it raised an uncaught exception, did not exit"),
    ],
)
def test_on_gloo_the_guilty_rank_is_named(fault, words, guilty):
    result = train("gloo_training.py", fault, guilty)
    assert result.culprit is result[guilty], result.report()
    assert words in result.report()
    assert result.outcome == "failed"


def test_on_gloo_tensors_of_different_sizes_are_a_disagreement(guilty):
    result = train("gloo_training.py", "sizes", guilty)
    assert result.culprit is None, result.report()
    assert result.report().startswith("the ranks disagree on a collective:")
    assert place_of("dist.all_reduce") in result.report()


def test_on_gloo_the_same_error_on_every_rank_points_to_the_code(guilty):
    report = train("gloo_training.py", "everywhere", guilty).report()
    assert "every rank had the same error, which points to the code" in report


@pytest.mark.parametrize(("fault", "code"), [("chatter", "time.sleep(600)"), ("worker", "# the deadlock")])
def test_on_gloo_a_hang_names_the_stuck_line(fault, code, guilty):
    result = train("gloo_training.py", fault, guilty, hang_timeout=4, progress="^step")
    assert result.culprit is result[guilty], result.report()
    assert place_of(code) in result.report().splitlines()[1]


def test_an_exception_ends_a_jax_job_that_would_wait_for_five_minutes(guilty):
    began = time.monotonic()
    result = train("jax_job.py", "exception", guilty)
    assert result.report().startswith(f"rank {guilty} caused the failure")
    assert "TypeError: dot_general" in result.culprit.error
    assert time.monotonic() - began < 200


def test_a_jax_jobs_stuck_rank_is_named(guilty):
    result = train("jax_job.py", "hang", guilty, hang_timeout=4, stop_timeout=2)
    assert result.culprit is result[guilty], result.report()
    assert place_of("time.sleep(600)", "jax_job.py") in result.report().splitlines()[1]
