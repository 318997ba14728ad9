"""`RankResult`: what became of one rank."""

from rankpump._diagnosis.diagnosis import examine
from rankpump._model.evidence import Evidence, Receipt


class View:
    """Shows some data through properties, so that it is read-only. `_shown` names those for `==` and `repr`."""

    _shown: tuple[str, ...]

    def _values(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self._shown}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._values() == other._values()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._values().items())})"


class RankResult(View):
    """One rank's part of a `Result`."""

    __module__ = "rankpump"
    _shown = ("rank", "label", "host", "returncode", "stopped", "killed", "stdout", "stderr")

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence

    @property
    def rank(self) -> int:
        """Its number."""
        return self._evidence.rank

    @property
    def label(self) -> str:
        """The label that it was given, else its number."""
        return self._evidence.label

    @property
    def host(self) -> str | None:
        """Where it ran. None if the job has only this machine."""
        return self._evidence.host

    @property
    def returncode(self) -> int | None:
        """Its exit code, or -N if signal N killed it. None if that is not known."""
        return self._evidence.returncode

    @property
    def stopped(self) -> bool:
        """It was still running when its launcher told it to end. So code 0 does not say that its work is done."""
        return self._evidence.stopped

    @property
    def killed(self) -> bool:
        """It, or a descendant of it, had not ended when the stop's time ran out, and so got SIGKILL."""
        return self._evidence.killed

    @property
    def stdout(self) -> Receipt | None:
        """What was read from its stdout. None if the pump did not get that stream."""
        return self._evidence.stdout

    @property
    def stderr(self) -> Receipt | None:
        """What was read from its stderr. None if the pump did not get that stream, or it was merged into stdout."""
        return self._evidence.stderr

    @property
    def error(self) -> str | None:
        """The error that it ended with, whole: a traceback, a fatal signal's dump, a C++ `terminate`, a Rust panic or a
        Julia error. None if it printed none, succeeded or still runs. For a stopped rank, only an error that it printed
        before the stop counts.
        """
        self._evidence = examine(self._evidence)
        return error.text if (error := self._evidence.ending.error) else None

    @property
    def stack(self) -> str | None:
        """Where it was when a hang or a timeout stopped it, with ">" at the innermost frame of your own code."""
        from rankpump._diagnosis import stacks  # deferred, like the rest of the diagnosis

        return stacks.show(stack) if (stack := self._evidence.stack).frames else None
