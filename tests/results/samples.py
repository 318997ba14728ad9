"""Errors in the shapes that libraries print them. These were written for the tests: no GPU, JAX or Julia ran."""

import sys

ABORTED = 0xC0000409 if sys.platform == "win32" else -6


def traceback(message, function="step", prefix=""):
    lines = [
        "Traceback (most recent call last):",
        '  File "train.py", line 40, in <module>',
        "    main()",
        f'  File "train.py", line 19, in {function}',
        "    loss = model(batch)",
        *message.split("\n"),
    ]
    return "".join(f"{prefix}{line}\n" for line in lines)


def caught(message):
    """As `logging.exception` prints it: without the frames outside of the `try`."""
    head = "ERROR:root:the step failed\nTraceback (most recent call last):\n"
    return f'{head}  File "data.py", line 7, in fetch\n    get(url)\n{message}\n'


def terminate(kind, what):
    return f"terminate called after throwing an instance of '{kind}'\n  what():  {what}\n"


def native_frames(count):
    frames = (f"frame #{n}: c10::step{n}() + 0x{n:x} (0x7f00{n:04x} in /lib/libc10.so)\n" for n in range(count))
    return "Exception raised from check at /src/Check.cpp:44 (most recent call first):\n" + "".join(frames)


def dump(what="Aborted"):
    return (
        f"Fatal Python error: {what}\n\n"
        "Thread 0x00007f01 (most recent call first):\n"
        '  File "/env/lib/python3.12/threading.py", line 355 in wait\n\n'
        "Current thread 0x00007f02 (most recent call first):\n"
        '  File "train.py", line 19 in step\n'
        '  File "train.py", line 40 in <module>\n'
    )


SHAPES = "RuntimeError: mat1 and mat2 shapes cannot be multiplied (32x512 and 1024x768)"
PEER_CLOSED = "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.3]:4411"
PEER_SILENT = "RuntimeError: [unbound_buffer.cc:78] Timed out waiting 7000ms for recv operation to complete"

_WATCHDOG = "[PG ID 2 PG GUID 9 Rank 1] Process group watchdog thread terminated with exception: "
_NCCL_TIMEOUT = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=81, OpType=ALLREDUCE)"
NCCL_TIMEOUT = (
    f"[rank5]:[E101 03:00:00.1 ProcessGroupNCCL.cpp:629] {_NCCL_TIMEOUT}\n"
    "[rank5]:[E101 03:00:00.2 ProcessGroupNCCL.cpp:681] [Rank 1] Some NCCL operations have failed or timed out.\n"
    + terminate("c10::DistBackendError", _WATCHDOG + _NCCL_TIMEOUT)
    + native_frames(7)
    + "\n"
    + dump()
)
CUDA_ASSERT = (
    "[rank2]:[E101 03:00:00.2 ProcessGroupNCCL.cpp:681] [Rank 1] Some NCCL operations have failed or timed out.\n"
    + terminate("c10::DistBackendError", _WATCHDOG + "CUDA error: device-side assert triggered")
    + "CUDA kernel errors might be asynchronously reported at some other API call.\n"
    + "For debugging consider passing CUDA_LAUNCH_BLOCKING=1\n\n"
    + native_frames(60)
)
JAX_ABORT = (
    "F0101 03:00:00.5 4242 client.h:77] Terminating process because the JAX distributed service detected fatal errors. "
    "UNAVAILABLE: some tasks are unhealthy\n"
    "*** Check failure stack trace: ***\n"
    + "".join(f"    @     0x7f00{n:04x}  (unknown)\n" for n in range(20))
    + dump()
)
RUST_PANIC = (
    "thread 'main' (4242) panicked at src/main.rs:8:5:\n"
    "the shard has 3 rows, but 4 were promised\n"
    "note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace\n"
)


def julia(message):
    return (
        f"ERROR: LoadError: {message}\nStacktrace:\n [1] solve(n::Int64)\n   @ Main ~/solve.jl:4\n"
        " [2] top-level scope\n   @ ~/solve.jl:9\nin expression starting at /home/solve.jl:9\n"
    )


JULIA_ON_SIGTERM = (
    "\n[4242] signal 15: Terminated\nin expression starting at /home/solve.jl:9\n"
    "epoll_wait at /lib/libc.so.6 (unknown line)\nwait at ./task.jl:1021\n"
    "Allocations: 2997 (Pool: 2985; Big: 12); GC: 0\n"
)
MPI_ABORT = (
    f"{'-' * 74}\nMPI_ABORT was invoked on rank 2 in communicator MPI_COMM_WORLD\nwith errorcode 7.\n\n"
    f"NOTE: all of the job's processes will now end.\n{'-' * 74}\n"
)
