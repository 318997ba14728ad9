"""Where something else starts a launcher on each node, each starts its own node's share of the ranks."""

from rankpump._launch.commands import Placement
from rankpump._launch.local import TORCHS_PORT, Launcher
from rankpump._launch.options import JobOptions
from rankpump._model.errors import OptionError
from rankpump._model.node import Node, node_by_master
from rankpump._os import host


class NodeLauncher(Launcher):
    node: Node

    def __init__(self, options: JobOptions, node: Node, host_name: str) -> None:
        super().__init__(options)
        self.node, self._host_name = node, host_name

    def placements(self, n: int | None) -> list[Placement]:
        size, number = n or 1, self.node.number
        return [
            Placement(number * size + local_rank, local_rank, size, self._host_name, number)
            for local_rank in range(size)
        ]

    def world_size(self, placements: list[Placement]) -> int:
        return self.node.total * len(placements)


class PlacedLauncher(NodeLauncher):
    """A launcher that is told its place by `nnodes` and `node_rank`."""

    def __init__(self, options: JobOptions, number: int, total: int) -> None:
        if options.max_restarts:
            raise OptionError(
                f"`max_restarts` cannot be used with `nnodes` {total}, since the nodes cannot restart together: "
                "let the scheduler start the job again, or use torchrun --logs-specs rankpump"
            )
        address = options.master_addr or options.variable("MASTER_ADDR")
        port = options.master_port or options.variable("MASTER_PORT") or TORCHS_PORT
        super().__init__(options, node_by_master(number, total, address or "", port), host.name())
        if address == "":
            raise self._no_master()

    def _master_address(self) -> str:
        raise self._no_master()  # a function for `env` has not given one after all

    def _no_master(self) -> OptionError:
        return OptionError(f"`nnodes` {self.node.total} needs `master_addr`: the name or address of node 0")

    def _master_port(self, attempt: int) -> int:
        return TORCHS_PORT
