"""Workers whose output goes to files, as under a scheduler, announce their ports and are then connected to."""

import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from rankpump import Console, Handshake, Pump

WORKER = """
import socket, rankpump
with socket.create_server(("127.0.0.1", 0)) as server:
    rankpump.announce(f"listening on {server.getsockname()[1]}")
    print("got", server.accept()[0].recv(100).decode())
"""


def submit(output):
    """Stands for qsub or sbatch."""
    with open(output, "w") as file:
        return subprocess.Popen([sys.executable, "-c", WORKER], stdout=file)


ready = Handshake("listening on ", hide=True)
with tempfile.TemporaryDirectory() as folder, Pump(Console(), ready) as pump:
    outputs = [Path(folder, f"worker-{number}.out") for number in range(3)]
    workers = {pump.follow(output): submit(output) for output in outputs}
    for line in ready.as_completed(timeout=60):
        with socket.create_connection(("127.0.0.1", int(line.text.split()[-1]))) as connection:
            connection.sendall(b"task %d" % line.rank)
    for rank, worker in workers.items():
        rank.finish(worker.wait())
    pump.wait().check(complete=True)
