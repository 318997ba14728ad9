"""The one check of a number of seconds."""

from decimal import Decimal
from fractions import Fraction

import pytest

from rankpump._util.checks import seconds
from rankpump._util.waiting import Deadline


@pytest.mark.parametrize(("value", "meant"), [(None, None), (float("inf"), None), (0, 0), (Fraction(1, 2), 0.5)])
@pytest.mark.parametrize("is_time_left", [False, True])
def test_any_kind_of_number_is_taken(value, meant, is_time_left):
    assert seconds("timeout", value, is_time_left) == meant


@pytest.mark.parametrize(
    ("value", "error"), [("5", TypeError), (float("nan"), ValueError), (Decimal("nan"), ValueError)]
)
@pytest.mark.parametrize("check", [Deadline, lambda value: seconds("timeout", value)])
def test_what_is_no_number_is_refused_by_name(value, error, check):
    with pytest.raises(error, match="timeout must be"):
        check(value)


def test_only_a_wait_takes_a_time_that_has_run_out():
    assert Deadline(-1).left() == 0
    with pytest.raises(ValueError, match="0 or more"):
        seconds("grace", -1)
