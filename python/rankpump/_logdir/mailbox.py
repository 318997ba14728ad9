"""Small files beside a run's record, by which its launchers talk to each other and to `rankpump stacks`.

They matter only while the run goes on. Each is replaced whole, and is opened afresh for each read, which makes NFS
look for changes.
"""

import contextlib
import json
import os
from typing import Literal, NamedTuple, TypeVar

from rankpump._logdir.format import codec, paths
from rankpump._model.evidence import Stack
from rankpump._os import files

_T = TypeVar("_T")

_LONGEST_REQUEST = 64


Stage = Literal["running", "stopping", "done"]
"""A node is "stopping" once it has found a hang, and "done" when its ranks have ended and that is recorded."""


class NodeStatus(NamedTuple):
    size: int  # how many ranks the node has
    idle: float  # the seconds since any of them has shown a sign of life
    stage: Stage


class Stacks(NamedTuple):
    request: str
    by_rank: dict[str, Stack]


class Mailbox:
    def __init__(self, root: str, run: str) -> None:
        self._root, self._run = root, run
        self._request_path = paths.mail_path(root, run, "request", None)

    def ask_for_stacks(self) -> str:
        """Returns the request's id."""
        request = os.urandom(8).hex()
        files.write_atomically(self._request_path, json.dumps(request).encode())
        return request

    def expect_requests(self) -> None:
        """Makes the file of requests, since NFS remembers for a long time that a file is missing."""
        with contextlib.suppress(OSError), open(self._request_path, "ab"):
            pass

    def latest_request(self) -> str:
        with contextlib.suppress(OSError), open(files.open_to_read(self._request_path), "rb") as file:
            return file.read(_LONGEST_REQUEST).decode(errors="replace").strip('"')
        return ""

    def put_stacks(self, node: int | None, stacks: Stacks) -> None:
        by_rank = {rank: codec.to_json(stack) for rank, stack in stacks.by_rank.items()}
        self._put("stacks", node, {"request": stacks.request, "by_rank": by_rank})

    def stacks_of(self, node: int | None) -> Stacks | None:
        return self._get(Stacks, "stacks", node)[0]

    def put_status(self, node: int, status: NodeStatus) -> None:
        self._put("status", node, codec.to_json(status))

    def status_of(self, node: int) -> tuple[NodeStatus | None, float]:
        """Gives it with the time of its writing, by the file server's clock."""
        return self._get(NodeStatus, "status", node)

    def _put(self, name: str, node: int | None, value: object) -> None:
        with contextlib.suppress(OSError):  # whoever waits for it will say that it has not come
            if os.path.isdir(paths.records_path(self._root, self._run)):
                files.write_atomically(paths.mail_path(self._root, self._run, name, node), json.dumps(value).encode())

    def _get(self, kind: type[_T], name: str, node: int | None) -> tuple[_T | None, float]:
        path = paths.mail_path(self._root, self._run, name, node)
        with contextlib.suppress(OSError, ValueError), open(files.open_to_read(path), "rb") as file:
            return codec.from_json(kind, codec.parse(file.read())), os.fstat(file.fileno()).st_mtime
        return None, 0.0
