"""A base for read-only records. `dataclasses` would add a third to the command's start-up."""

from __future__ import annotations


class Frozen:
    """The fields are the keywords given. Those without a leading underscore are compared and shown."""

    def __init__(self, **fields: object) -> None:
        self.__dict__.update(fields)

    def _public(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if not name.startswith("_")}

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._public() == other._public()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._public().items())})"
