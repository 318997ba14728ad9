"""`RankError`, apart from the other exceptions because its base class is slow to import."""

from __future__ import annotations

from subprocess import CalledProcessError
from typing import TYPE_CHECKING

from rankpump._results.errors import Error

if TYPE_CHECKING:
    from rankpump._results.result import Result


class RankError(Error, CalledProcessError):
    """A rank failed. `output` and `stderr` are the tails of the one that failed first."""

    __module__ = "rankpump"

    def __init__(self, result: Result) -> None:
        blamed = result._blamed
        tails = [receipt.tail if receipt else None for receipt in (blamed.stdout, blamed.stderr)] if blamed else []
        CalledProcessError.__init__(self, result.returncode or 0, blamed._command if blamed else "", *tails)
        self.result = result

    def __str__(self) -> str:
        return self.result.report()
