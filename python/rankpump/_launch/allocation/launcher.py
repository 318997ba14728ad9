"""Starts a job's ranks on all the nodes of the Slurm allocation that we are in. Each attempt is one step."""

import errno
import itertools
import math
import os
import sys
from collections.abc import Callable

from rankpump._launch import descriptors
from rankpump._launch.allocation import srun
from rankpump._launch.allocation.messages import Greet, Invocation, Order, Prepare, Start, Started
from rankpump._launch.allocation.relayed_rank import RelayNode
from rankpump._launch.allocation.step import Step
from rankpump._launch.commands import Placement, RankCommand, StartRequest, commands_for
from rankpump._launch.hosts import expand
from rankpump._launch.local import Launcher
from rankpump._launch.options import JobOptions
from rankpump._model.errors import BAD_USAGE, HostUnreachableError, OptionError, ProgramNotFoundError, StartError
from rankpump._os import host, slurm_step
from rankpump._os.files import folder_as_typed
from rankpump._pump.intake import Sources
from rankpump._pump.parts import PumpParts
from rankpump._state.pump_loop import Forked
from rankpump._util.waiting import Deadline

_ANSWER_TIMEOUT = 600.0  # for each round of a start; a container's image may have to be fetched first
_NOTICE_EVERY = 30.0
_RETRY_DELAYS = (2.0, 10.0)
_STARTING_TIME = 3.0  # a stop waits so long to hear which ranks have started, since only those can be told to end
_CANCEL_CHECK = 0.05
_MOST_NAMED = 3


class AllocationLauncher(Launcher):
    is_remote = True

    def __init__(self, options: JobOptions) -> None:
        super().__init__(options)
        self._command, self._job = srun.words_of(options.srun), os.environ.get("SLURM_JOB_ID", "")
        self._allocated = expand(os.environ.get("SLURM_JOB_NODELIST", ""))
        if "SLURM_HET_SIZE" in os.environ:
            raise OptionError("`slurm` cannot span a heterogeneous job: let srun start a launcher on each node")
        if not (self._job and self._allocated):
            raise OptionError("`slurm` needs an allocation: use it in a script for sbatch, or under salloc")
        is_one_of_many = os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1" and slurm_step.is_task()
        if is_one_of_many and not slurm_step.is_typed_in_a_shell():
            raise OptionError("`slurm` calls srun itself, so each task would start the whole job: leave srun out")
        if (options.nnodes or 0) > len(self._allocated):
            raise OptionError(f"`nnodes` is {options.nnodes}, but the allocation has only {len(self._allocated)}")
        self._step: Step | None = None
        self._leftovers: dict[str, list[int]] = {}
        self._hears_of_forks = False

    def connect(self, n: int | str | None, parts: PumpParts, is_cancelled: Callable[[], bool]) -> bool:
        if not self._hears_of_forks:
            self._hears_of_forks = True
            parts.loop.subscribe(Forked, lambda _: self._step.leave_to_parent() if self._step else None)
        greeting = Greet(n if isinstance(n, str) else "", {} if callable(self.options.env) else self.options.env)
        for delay in _RETRY_DELAYS:
            try:
                return self._greet(greeting, parts, is_cancelled)
            except HostUnreachableError as error:  # a busy controller may refuse a step
                if error.errno == errno.ETIMEDOUT or (self._step and self._step.complaints) or self.why_no_restart():
                    raise
                parts.loop.warn(f"{error.strerror}; trying again in {delay:g} s")
            self.end_attempt(parts.loop.warn, is_cancelled)
            parts.loop.wait_until(is_cancelled, Deadline(delay))
        return self._greet(greeting, parts, is_cancelled)

    def _greet(self, greeting: Greet, parts: PumpParts, is_cancelled: Callable[[], bool]) -> bool:
        if is_cancelled():
            return False
        self._step = Step(parts, self._command, self._allocated[: self.options.nnodes], self._job)
        return self._ask(greeting, parts, is_cancelled)

    def placements(self, n: int | None) -> list[Placement]:
        sizes = [(node, (node.hello and node.hello.rank_count) or n or 1) for node in self._nodes()]
        local = [(local_rank, size, node.host, node.number) for node, size in sizes for local_rank in range(size)]
        return [Placement(rank, *place) for rank, place in enumerate(local)]

    def start(self, placements: list[Placement], request: StartRequest) -> None:
        assert self._step
        commands, step = commands_for(placements, self.options, request.is_stdin_inherited), self._step
        descriptors.refuse_unusable(commands, self.is_remote, request.attempt)
        files = sum(outlet.files_per_stream for outlet in request.parts.sinks.outlets.values())
        for_input = 2 * sum(command.stdin == "pipe" for command in commands)
        host.make_room(files * len(self.options.streams) * len(commands) + for_input, request.may_raise_limit)
        by_node = [list(alike) for _, alike in itertools.groupby(commands, lambda command: command.placement.node)]
        if not self._ask(self._preparation(commands, by_node, request), request.parts, request.is_cancelled):
            return
        self._leftovers = {}
        if not request.may_start_more():
            return
        inputs: dict[int, int] = {}
        try:
            deadline = Deadline(_STARTING_TIME)
            self._ask(Start(), request.parts, lambda: request.is_cancelled() and deadline.has_passed())
        finally:
            try:
                for node, own in zip(step.nodes, by_node, strict=True):
                    for command, pid in zip(
                        own, node.answer.pids if isinstance(node.answer, Started) else (), strict=False
                    ):
                        self._add(node, command, pid, request, inputs)
            finally:
                if inputs:
                    step.orders.forward_input(inputs)
            step.let_output_flow()

    def flush_signals(self) -> None:
        if self._step:
            self._step.orders.flush()

    def why_no_restart(self) -> str | None:
        if not any(node.why_lost for node in self._nodes()):
            return None
        state, count = srun.state_of(self._job) or ("RUNNING", len(self._allocated))
        if state not in ("RUNNING", "SUSPENDED"):
            return f"Slurm job {self._job} has ended"
        has_all = count >= len(self._allocated)
        return None if has_all else f"Slurm job {self._job} has only {count} of its {len(self._allocated)} nodes"

    def end_attempt(self, warn: Callable[[str], None], is_cancelled: Callable[[], bool] | None) -> None:
        for node in self._nodes():
            if lost := [rank.group for rank in node.ranks if rank.is_lost]:
                self._leftovers[node.host] = lost
        if step := self._step:
            self._step = None
            step.end()

    def _nodes(self) -> list[RelayNode]:
        return self._step.nodes if self._step else []

    def _preparation(
        self, commands: list[RankCommand], by_node: list[list[RankCommand]], request: StartRequest
    ) -> Prepare:
        assert self._step
        options, first, stop_timeout = self.options, self._step.nodes[0].hello, request.parts.stopper.timeout()
        assert first
        do_ranks_differ = callable(options.args) or callable(options.env)
        return Prepare(
            sizes=list(map(len, by_node)),
            programs=[Invocation(one.args, dict(one.env)) for one in (commands if do_ranks_differ else commands[:1])],
            python=sys.executable,
            attempt=request.attempt,
            run_id=self._run_id,
            address=first.address,
            port=first.port,
            window=self._step.window,
            leftovers=self._leftovers,
            variables=srun.variables_for_ranks(),
            cwd=folder_as_typed(options.cwd),
            stdin=options.stdin,
            pty=options.pty,
            merge_stderr=options.merge_stderr,
            grace=options.grace,
            stop_timeout=None if stop_timeout == math.inf else stop_timeout,
            max_restarts=options.max_restarts,
            master_addr=options.master_addr,
            master_port=options.master_port,
        )

    def _add(
        self, node: RelayNode, command: RankCommand, pid: int, request: StartRequest, inputs: dict[int, int]
    ) -> None:
        """Adds a rank that has started. If it takes input, the pipe that the pump writes that to goes into `inputs`."""
        assert self._step
        rank = request.reserve(command)
        rank.control = control = self._step.new_control(node, rank.number, command.args, pid)
        rank.is_watched, rank.has_pty = True, self.options.pty  # its relay reports its exit

        def take() -> Sources:
            sources: Sources = dict.fromkeys(self.options.streams, (None, b""))
            if command.stdin == "pipe":
                read_end, write_end = os.pipe()
                inputs[read_end], sources["stdin"] = rank.number, (write_end, b"")
            return sources

        request.parts.intake.admit(rank, [*self.options.streams, *["stdin"] * (command.stdin == "pipe")], take)
        self._step.add(rank, control)

    def _ask(self, order: Order, parts: PumpParts, is_cancelled: Callable[[], bool]) -> bool:
        """Sends an order, and waits for all nodes to answer. False if the start is cancelled."""
        assert self._step
        step, end, notice = self._step, Deadline(_ANSWER_TIMEOUT), Deadline(_NOTICE_EVERY)
        step.ask(order)
        has_begun = isinstance(order, Start)
        while waiting := [node for node in step.nodes if node.answer is None and not node.why_lost]:
            if is_cancelled():
                return False
            if end.has_passed() or (not has_begun and any(node.refusal or node.why_lost for node in step.nodes)):
                break
            if notice.has_passed():
                parts.loop.warn(f"waiting{end.describe_left()} for the rankpump on {_named(waiting)} to answer")
                notice = Deadline(_NOTICE_EVERY)
            step.changed.wait(_CANCEL_CHECK)
            step.changed.clear()
        if error := _why_not_started(step, waiting):
            raise error
        return True


def _why_not_started(step: Step, silent: list[RelayNode]) -> Exception | None:
    if refusing := [node for node in step.nodes if node.refusal]:
        assert refusing[0].refusal
        status, text = refusing[0].refusal
        text = f"cannot start on {refusing[0].host}: {text}"
        kind = ProgramNotFoundError if status == 127 else StartError
        return ValueError(text) if status == BAD_USAGE else kind(errno.ENOENT if status == 127 else errno.EINVAL, text)
    if lost := [node for node in step.nodes if node.why_lost and node.answer is None]:
        return HostUnreachableError(
            errno.EHOSTUNREACH, f"cannot start: {'; '.join(step.complaints) or lost[0].why_lost}"
        )
    text = f"cannot start: the rankpump on {_named(silent)} has not answered within {_ANSWER_TIMEOUT:g} s"
    return HostUnreachableError(errno.ETIMEDOUT, text) if silent else None


def _named(nodes: list[RelayNode]) -> str:
    more = f" and {len(nodes) - _MOST_NAMED} more" if nodes[_MOST_NAMED:] else ""
    return ", ".join(node.host for node in nodes[:_MOST_NAMED]) + more
