"""The verdicts on the failed jobs in failures/, whichever rank exits first."""

import itertools
import json
from pathlib import Path

import pytest
from made_up import from_case, result

from rankpump._diagnosis import peer_texts, words

CASES = {
    path.stem: json.loads(path.read_text("utf-8"))
    for path in sorted(Path(__file__).with_name("failures").glob("*.json"))
}


def orders_of_exit(ranks):
    """All of them, or for more than four ranks that exit, each choice of the first two."""
    exiting = [number for number, rank in enumerate(ranks) if rank["exit"] is not None]
    for first in itertools.permutations(exiting, len(exiting) if len(exiting) <= 4 else 2):
        yield [*first, *(number for number in range(len(ranks)) if number not in first)]


def verdicts(case):
    """Yields whether each is right, and its report."""
    for order in orders_of_exit(case["ranks"]):
        failed = result(*map(from_case, case["ranks"]), order=order)
        yield (failed.culprit and failed.culprit.rank) in [case["culprit"], *case["also_right"]], failed.report()


@pytest.fixture
def no_phrases(monkeypatch):
    for meaning in peer_texts.PHRASES:
        monkeypatch.setitem(peer_texts.PHRASES, meaning, ())
    words.signs_in_masked.cache_clear()
    yield
    words.signs_in_masked.cache_clear()


def test_the_cases_are_there():
    assert len(CASES) >= 50


@pytest.mark.parametrize("name", CASES)
def test_the_verdict_is_right_and_shows_the_cause(name):
    for is_right, report in verdicts(CASES[name]):
        assert is_right, report
        assert "caused the failure" in report or not CASES[name].get("is_certain"), report
        assert (CASES[name]["cause"] or "") in report


@pytest.mark.parametrize("name", CASES)
def test_without_any_librarys_phrases_no_verdict_is_wrong_and_certain(name, no_phrases):
    for is_right, report in verdicts(CASES[name]):
        assert is_right or "caused the failure" not in report, report


@pytest.mark.parametrize("name", CASES)
def test_no_rank_is_wrongly_called_the_cause_if_the_stop_came_before_the_others_had_printed(name, no_phrases):
    case = CASES[name]
    for number, entry in enumerate(case["ranks"]):
        if entry["exit"] and number not in [case["culprit"], *case["also_right"]]:
            ranks = [entry if other == number else {"exit": None} for other in range(len(case["ranks"]))]
            assert "caused the failure" not in result(*map(from_case, ranks)).report()
