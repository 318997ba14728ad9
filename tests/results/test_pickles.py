"""What a release has pickled still loads."""

import pickle
from pathlib import Path

import pytest

from rankpump import Error, Line, RankError, Result, SinkError


@pytest.fixture(params=["as released", "pickled again"])
def loaded(request):
    """Version 0.1.0 made these, from a job whose rank 0 printed "fine" and whose rank 1 failed."""
    found = pickle.loads((Path(__file__).parent / "released" / "0.1.0.pickle").read_bytes())
    return found if request.param == "as released" else pickle.loads(pickle.dumps(found))


def test_a_result_loads_and_gives_the_same_report(loaded):
    result = loaded["result"]
    assert type(result) is Result
    assert (result.returncode, result.complete, result[1].stderr.tail) == (3, True, b"why\n")
    assert result.report() == loaded["report"]
    with pytest.raises(RankError):
        result.check()


def test_errors_load(loaded):
    error = loaded["rank_error"]
    assert (type(error), error.returncode, error.stderr, str(error)) == (RankError, 3, b"why\n", loaded["report"])
    assert error.result == loaded["result"]
    assert (type(loaded["sink_error"]), loaded["sink_error"].result.lost) == (SinkError, {"Callback(boom)": 3})
    assert isinstance(loaded["state_error"], Error)
    assert isinstance(loaded["state_error"], RuntimeError)


def test_lines_load(loaded):
    assert [(type(line), line.rank, line.stream, line.text) for line in loaded["lines"]] == [
        (Line, 0, "stdout", "fine"),
        (Line, 1, "stdout", "out"),
        (Line, 1, "stderr", "why"),
    ]
