"""The pieces that the tests put other launchers' logs together from."""

from pathlib import Path

from rankpump._otherlogs.report import LogReport

GONE = "RuntimeError: [pair.cc:534] Connection closed by peer [10.0.0.1]:1"


def traceback(error, prefix=""):
    lines = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "    step()", error]
    return "".join(f"{prefix}{line}\n" for line in lines)


def summary(first, *stopped, offset=0):
    """What torchrun prints at its end. The numbers are local ranks."""

    def entry(local, code):
        rank, exit_code = f"{local + offset} (local_rank: {local})", f"{code} (pid: {100 + local})"
        return f"[0]:\n  host      : n1\n  rank      : {rank}\n  exitcode  : {exit_code}\n  traceback : To enable\n"

    return (
        f"E0101 05:00:00.1 7 torch/distributed/elastic/api.py:8] failed (exitcode: 1) local_rank: {first}"
        f" (pid: {100 + first}) of binary: python\n"
        + traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
        + "==========\ntrain.py FAILED\n----------\nFailures:\n"
        + "".join(entry(local, -15) for local in stopped)
        + f"----------\nRoot Cause (first observed failure):\n{entry(first, 1)}==========\n"
    )


def report(*paths, **files):
    for name, content in files.items():
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return LogReport([*paths, *files]).text()
