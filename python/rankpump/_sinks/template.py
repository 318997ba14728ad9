"""Templates such as "[{rank}] ", checked when they are given and filled when a rank is added."""

import string

from rankpump._os import host
from rankpump._state.rank_state import StreamFacts

_MOST_DIGITS = 6
_SAMPLE: dict[str, object] = {"rank": 0, "local_rank": 0, "host": "", "label": "", "stream": "", "pid": 0}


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
            if conversion or (field == "time" and spec):
                raise ValueError(
                    f"{what} {text!r}: {{{field}}} takes no {'conversion' if conversion else 'format spec'}"
                )
            try:
                if sum(map(str.isdigit, spec or "")) > _MOST_DIGITS:
                    raise ValueError("it is too wide")
                format(_SAMPLE.get(field, ""), spec or "")
            except ValueError as error:
                raise ValueError(f"{what} {text!r} has a bad format spec for {{{field}}}: {error}") from None

    def fill(self, stream: StreamFacts) -> tuple[str, ...]:
        """The text, split wherever the time of day belongs."""
        parts = [""]
        for literal, field, spec in self._pieces:
            parts[-1] += literal
            if field == "time":
                parts.append("")
            elif field == "pid" and stream.rank.pid is None:
                parts[-1] += "-".rjust(len(format(0, spec)))
            elif field:
                parts[-1] += format(_value(stream, field), spec)
        return tuple(parts)


def _value(stream: StreamFacts, field: str) -> object:
    if field == "rank":
        return stream.rank.number
    if field == "host":
        return stream.rank.host or host.name()
    return stream.name if field == "stream" else getattr(stream.rank, field)
