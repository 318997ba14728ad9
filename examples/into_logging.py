"""Sends a child's output through `logging`, beside the launcher's own records."""

import logging
import sys

from rankpump import Logging, Pump

BACKUP = r"""
import sys
for percent in (10, 50, 100):
    print(f"\r{percent}% copied", end="")
print()
print("the disk is nearly full", file=sys.stderr)
"""

handler = logging.StreamHandler(sys.stdout)
handler.setFormatter(logging.Formatter("%(levelname)s %(label)s: %(message)s", defaults={"label": "launcher"}))
logging.basicConfig(level=logging.INFO, handlers=[handler])

with Pump(Logging()) as pump:
    pump.spawn([sys.executable, "-c", BACKUP], label="backup")
    code = pump.wait().returncode
logging.info("the backup ended with code %d", code)
