"""`Sink`, the public base of all sinks. It is in this layer because `Result.lost` is keyed by sinks."""


class Sink:
    """The base of all sinks, for annotations. A sink serves one pump, one job or one rank.

    Do not subclass it: give your own code to a `Callback`. Sinks share the keywords below, and each one's signature
    shows which of them it takes.

    - `ranks`: takes only these ranks' output. Give "all", or one or several numbers, labels or `Rank`s. A `Rank` stands
      for its number, and so also for a later rank that reuses the number.
    - `streams`: takes only "stdout" or only "stderr". By default it takes both.
    - `contains`, `exclude`: keeps, or leaves out, each line that has any of these. Give one or several plain substrings
      or compiled patterns. The prefix and the line's colours are not searched. Patterns are slower, since Python
      searches for them.
    - `transform`: a function that gets each `Line` that is kept. It returns the line's new text, or None to drop it.
      It runs on the sink's own thread. If it raises, that sink fails, as with a `Callback`, and the others go on.
    - `encoding`: that of the ranks' text. It must be compatible with ASCII. Bad bytes are replaced.
    - `overflow`: what happens when the sink falls behind. With "spill" the backlog goes to disk, with "block" the ranks
      wait, and with "drop" lines are dropped and counted in `Result.lost`.
    - `spill_limit`: how many bytes may go to disk, by default 1 GiB. After that the ranks wait. Like every size, it
      may be text such as "500M" or "2GiB".
    """

    __module__ = "rankpump"

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """A sink is pickled as its name, so that a result or an error can go to another process."""
        return str, (repr(self),)
