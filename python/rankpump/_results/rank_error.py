"""`RankError`, apart from the other exceptions because its base class is slow to import."""

from subprocess import CalledProcessError
from typing import Any

from rankpump._model.errors import Error


class RankError(Error, CalledProcessError):
    """The job did not succeed, and the message is the report. It is also a `subprocess.CalledProcessError`.

    Its `returncode` is the result's, or 1 if that has none. `cmd` is that of the rank that failed, `output` and
    `stderr` are the last 4 KiB of that rank's streams, and `result` is the whole `Result`.
    """

    __module__ = "rankpump"

    def __init__(self, result: Any) -> None:
        # `Result` imports this class, so the package's `__init__` declares the type of `result`.
        blamed = result._blamed
        tails = [receipt.tail if receipt else None for receipt in (blamed.stdout, blamed.stderr)] if blamed else []
        CalledProcessError.__init__(
            self, 1 if result.returncode is None else result.returncode, blamed._command if blamed else "", *tails
        )
        self.result = result

    def __str__(self) -> str:
        return str(self.result.report())
