"""The moment at which a wait gives up."""

import math
import time

from rankpump._util import checks


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        timeout = checks.seconds("timeout", timeout, is_time_left=True)
        self.at = math.inf if timeout is None else time.monotonic() + timeout

    def left(self) -> float | None:
        return None if self.at == math.inf else self.left_within(math.inf)

    def left_within(self, most: float) -> float:
        return min(max(0.0, self.at - time.monotonic()), most)

    def has_passed(self) -> bool:
        return time.monotonic() >= self.at


NEVER = Deadline(None)
