"""A launcher for mlx's ring backend on one host. Usage: mlx_ring.py [RANKS]; it needs `pip install 'mlx[cpu]'`."""

import contextlib
import json
import socket
import sys
import tempfile
from pathlib import Path

import rankpump

WORKER = """
import mlx.core as mx
world = mx.distributed.init(backend="ring")
print("sum:", mx.distributed.all_sum(mx.array([world.rank() + 1])).item())
"""

size = int(sys.argv[1]) if len(sys.argv) > 1 else 4
with contextlib.ExitStack() as stack:
    ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(size)]

with tempfile.TemporaryDirectory() as folder:
    hostfile = Path(folder, "ring.json")
    hostfile.write_text(json.dumps([[f"127.0.0.1:{port}"] for port in ports]))
    rankpump.run(
        [sys.executable, "-c", WORKER],
        size,
        env=lambda rank: {"MLX_RANK": str(rank), "MLX_HOSTFILE": str(hostfile)},
        timeout=60,
        check=True,
    )
