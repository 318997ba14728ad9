"""Which lines a sink wants, and in what encoding."""

import codecs
from collections.abc import Iterable

from rankpump._engine.interface import Route

Texts = str | Iterable[str] | None

_ASCII = bytes(range(128)) + rb"\u0041 +AEE- ~{" + b"\x1b$B"  # and what some encodings take for an escape


class Selection:
    def __init__(self, encoding: str, contains: Texts, exclude: Texts, raw: bool = False) -> None:
        if not is_ascii_compatible(encoding):
            raise ValueError(f"encoding {encoding!r} is not ASCII-compatible, so its lines cannot be found")
        self.encoding = codecs.lookup(encoding).name
        self.contains, self.exclude = texts("contains", contains), texts("exclude", exclude)
        if raw and (self.contains or self.exclude):
            raise ValueError("contains and exclude choose lines, so they cannot be used with raw=True")
        codec = self.encoding.removesuffix("-sig")
        self._contains_bytes = tuple(text.encode(codec, "surrogateescape") for text in self.contains)
        self._exclude_bytes = tuple(text.encode(codec, "surrogateescape") for text in self.exclude)

    def route(
        self,
        queue: int,
        tag: int,
        form: str,
        prefix: tuple[bytes, ...] = (),
        newline: bytes = b"\n",
        throttle: bool = False,
    ) -> Route:
        """A route on which the engine does the choosing."""
        return Route(queue, tag, form, prefix, newline, self._contains_bytes, self._exclude_bytes, throttle)

    def wants(self, line: str) -> bool:
        is_named = not self.contains or any(text in line for text in self.contains)
        return is_named and not any(text in line for text in self.exclude)


def texts(name: str, value: Texts) -> tuple[str, ...]:
    """Checks an argument that may be one string or several."""
    if value is None:
        return ()
    found = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(text, str) for text in found):
        raise TypeError(f"{name} must be a string or several, not {value!r}")
    return found


def is_ascii_compatible(encoding: str) -> bool:
    try:
        return _ASCII.decode(encoding) == _ASCII.decode()
    except UnicodeError:
        return False
