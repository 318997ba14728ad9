"""Templates such as "[{rank}] ", checked when they are given and filled when a rank is added."""

import re
import string
from collections.abc import Callable

from rankpump._model.rank import Rank
from rankpump._os import host
from rankpump._state.rank_state import StreamFacts

DEFAULT_PREFIX = "[{rank}] "

_MOST_DIGITS = 6
_SAMPLE: dict[str, object] = {"rank": 0, "local_rank": 0, "host": "", "label": "", "stream": "", "pid": 0}

_TIME_OF_DAY = "%H:%M:%S.%3f"
_TIME_CODES = "aAbBcCdDeFgGhHIjmMprRSTuUVwWxXyYzZ"  # those that `strftime` knows on all systems
# A fraction of a second, or a few codes that one call of `strftime` can fill in.
_TIME_PART = re.compile(rf"(%%|%3?f|%[{_TIME_CODES}](?:[-/: T]?%[{_TIME_CODES}]){{0,5}})")


class Template:
    def __init__(self, what: str, text: str, with_time: bool) -> None:
        known = [*_SAMPLE, "time"] if with_time else list(_SAMPLE)
        try:
            parsed = list(string.Formatter().parse(text))
        except ValueError as error:
            raise ValueError(f"{what} {text!r} is no template ({error}): write a literal brace twice") from None
        self._pieces = [(literal, field, spec or "") for literal, field, spec, _ in parsed]
        for _, field, spec, conversion in parsed:
            if field is None:
                continue
            if field not in known:
                names = ", ".join(f"{{{name}}}" for name in known)
                raise ValueError(f"{what} {text!r} has the unknown field {{{field}}}: the fields are {names}")
            if conversion:
                raise ValueError(f"{what} {text!r}: {{{field}}} takes no conversion")
            try:
                if field == "time":
                    _time_parts(spec or "")
                elif sum(map(str.isdigit, spec or "")) > _MOST_DIGITS:
                    raise ValueError("it is too wide")
                else:
                    format(_SAMPLE[field], spec or "")
            except ValueError as error:
                raise ValueError(f"{what} {text!r} has a bad format spec for {{{field}}}: {error}") from None

    def fill(self, stream: StreamFacts) -> tuple[str, ...]:
        """Fills in all but the time. Texts and formats alternate: "{time:%H}h {rank}" gives ("", "%H", "h 0")."""
        parts = [""]
        for literal, field, spec in self._pieces:
            parts[-1] += literal
            if field == "time":
                first, *rest = _time_parts(spec)
                parts[-1:] = parts[-1] + first, *rest
            elif field == "pid" and stream.rank.pid is None:
                parts[-1] += "-".rjust(len(format(0, spec)))
            elif field:
                parts[-1] += format(_value(stream, field), spec)
        return tuple(parts)


class Prefix:
    """A sink's argument `prefix`: a template, or a function of the rank."""

    def __init__(self, given: str | Callable[[Rank], str]) -> None:
        if not isinstance(given, str) and not callable(given):
            raise TypeError(f"prefix must be a template or a function of the rank, not {given!r}")
        self._source = Template("prefix", given, with_time=True) if isinstance(given, str) else given
        self.is_template = isinstance(given, str)

    def fill(self, stream: StreamFacts) -> tuple[str, ...]:
        if isinstance(self._source, Template):
            return self._source.fill(stream)
        if not isinstance(text := self._source(stream.rank.handle), str):
            raise TypeError(f"the prefix function must return a string, not {text!r}")
        return (text,)


def _time_parts(spec: str) -> list[str]:
    """Splits a format for the time into texts, with codes between each two."""
    parts = [""]
    for at, part in enumerate(_TIME_PART.split(spec or _TIME_OF_DAY)):
        if at % 2 and part != "%%":
            parts += part, ""
        elif "%" in part and not at % 2:
            code, known = part[part.index("%") :][:2], " ".join(f"%{letter}" for letter in (*_TIME_CODES, "f", "3f"))
            raise ValueError(f"{code} is not one of the codes {known}")
        else:
            parts[-1] += part.replace("%%", "%")
    if not parts[1:]:
        raise ValueError("it has no code, such as %H")
    return parts


def _value(stream: StreamFacts, field: str) -> object:
    if field == "rank":
        return stream.rank.number
    if field == "host":
        return stream.rank.host or host.name()
    return stream.name if field == "stream" else getattr(stream.rank, field)
