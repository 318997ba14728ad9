"""`Sink`, as results and errors name it. `rankpump._sinks` has the sinks themselves."""


class Sink:
    """The base of all sinks, for annotations. It is not for subclassing: use a `Callback`."""

    __module__ = "rankpump"

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """A sink is pickled as its name, so that a result or an error can go to another process."""
        return str, (repr(self),)
