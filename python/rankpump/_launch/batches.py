"""Has the engine start local ranks, many to a call. With thousands, `Popen` would cost more than their output does."""

from rankpump._engine.interface import ProcessSpec, StartOptions
from rankpump._launch.commands import RankCommand, StartRequest
from rankpump._launch.environment import Environment, own_variables
from rankpump._launch.options import JobOptions
from rankpump._model.errors import cannot_start
from rankpump._os import programs
from rankpump._os.abilities import ENGINE_STARTS_RANKS
from rankpump._os.descendants import adopt_session
from rankpump._os.process import Child
from rankpump._os.watchdog import WATCHDOG

_AT_ONCE = 64


class BatchStarter:
    def __init__(
        self, options: JobOptions, commands: list[RankCommand], environment: Environment, request: StartRequest
    ) -> None:
        self._options, self._commands, self._environment, self._request = options, commands, environment, request
        try:
            self._programs = {key: programs.find(*key, options.cwd) for key in set(map(self._program_key, commands))}
        except OSError as error:
            raise cannot_start(error, error.filename) from None

    def start_all(self) -> bool:
        """Starts the ranks. It returns False, with none started, if they need `Popen`."""
        if not ENGINE_STARTS_RANKS or self._options.pty:
            return False
        options = self._options
        common = StartOptions(self._environment.shared, options.cwd, options.merge_stderr, WATCHDOG.descriptor())
        for first in range(0, len(self._commands), _AT_ONCE):
            commands = self._commands[first : first + _AT_ONCE]
            if self._request.may_start_more() and not self._start_batch(common, commands):
                return False
        return True

    def _start_batch(self, common: StartOptions, commands: list[RankCommand]) -> bool:
        """Starts them all and then adds them all, which is faster: each start empties the CPU's caches."""
        request = self._request
        ranks = list(map(request.reserve, commands))
        starts = [
            ProcessSpec(
                rank.key,
                self._programs[self._program_key(command)],
                command.args,
                own_variables(command),
                command.stdin,
            )
            for rank, command in zip(ranks, commands, strict=True)
        ]
        started, error = request.parts.engine.start(common, starts)
        for rank in ranks[len(started) :]:
            request.parts.intake.withdraw(rank)
        # Even after an error, each rank that has started is added, so that its output is not lost.
        failures: list[BaseException] = []
        for rank, command, (pid, is_watched, pipes) in zip(ranks, commands, started, strict=False):
            rank.control = adopt_session(Child(command.args, pid, request.parts.engine.reap))
            rank.is_watched = is_watched
            try:
                request.parts.processes.admit_started(rank, pipes)
            except BaseException as failure:
                failures.append(failure)
        if isinstance(error, OSError):
            programs.add_cause(error, *self._program_key(command := commands[len(started)]), common.cwd)
            error = cannot_start(error, command.args[0])
        if failures or (error and not isinstance(error, NotImplementedError)):
            raise error or failures[0]
        return not error

    def _program_key(self, command: RankCommand) -> tuple[str, str]:
        return command.args[0], self._environment.search_path(command)
