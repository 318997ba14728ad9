"""Finds the processes that hold a pipe's write end."""

import contextlib
import os
import select
import stat
import sys

from rankpump._os.files import names_in


def find(inodes: set[int]) -> dict[int, list[str]]:
    """Names each pipe's writers. It leaves out the pipes of which it cannot tell: only Linux does, and not of all."""
    writers: dict[int, list[str]] = {}
    if sys.platform == "linux":
        for pid in filter(str.isdecimal, names_in("/proc")):
            for descriptor in names_in(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    target = os.readlink(path := f"/proc/{pid}/fd/{descriptor}")
                    if target.startswith("pipe:[") and (inode := int(target[6:-1])) in inodes:
                        if os.lstat(path).st_mode & stat.S_IWUSR:
                            writers.setdefault(inode, []).append(_describe(pid))
                        elif int(pid) == os.getpid() and _has_no_writer(int(descriptor)):
                            writers[inode] = []
    return writers


def _describe(pid: str) -> str:
    if int(pid) == os.getpid():
        return "the launcher itself"
    with open(f"/proc/{pid}/comm", errors="replace") as name:
        return f"{''.join(filter(str.isprintable, name.read()))} (pid {pid})"


if sys.platform == "linux":

    def _has_no_writer(read_end: int) -> bool:
        poller = select.poll()
        poller.register(read_end, select.POLLHUP)
        return bool(poller.poll(0))
