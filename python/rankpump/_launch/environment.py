"""The variables that a rank gets, wherever and however it is started."""

import os
import sys
from collections.abc import Callable

from rankpump._launch.plan import Order

DEFAULTS = {"PYTHONUNBUFFERED": "1"}
"""Each applies only if the rank's host has not set that variable."""

if sys.platform == "win32":
    DEFAULTS["PYTHONIOENCODING"] = "utf-8"  # on a pipe, Python would write the ANSI code page


class Environment:
    """For one attempt. The master's address and port are only worked out if the user has not set them."""

    def __init__(self, world_size: int, master_address: Callable[[], str], master_port: Callable[[], int]) -> None:
        self._inherited = {**DEFAULTS, **os.environ}
        self._shared = {
            "WORLD_SIZE": str(world_size),
            "MASTER_ADDR": os.environ.get("MASTER_ADDR") or master_address(),
            "MASTER_PORT": os.environ.get("MASTER_PORT") or str(master_port()),
        }

    def additions(self, order: Order) -> dict[str, str]:
        """What the rank gets on top of its host's own environment."""
        seat = order.seat
        place = {"RANK": str(seat.rank), "LOCAL_RANK": str(seat.local_rank), "LOCAL_WORLD_SIZE": str(seat.local_size)}
        return {**self._shared, **place, **order.env}

    def on_this_host(self, order: Order) -> dict[str, str]:
        return self._inherited | self.additions(order)

    def search_path(self, order: Order) -> str:
        return order.env.get("PATH", self._inherited.get("PATH", os.defpath))
