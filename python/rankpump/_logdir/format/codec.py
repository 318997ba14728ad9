"""Turns named tuples into JSON and back. Their annotations say what a reader accepts.

A field that is missing or wrong takes its default. If it has none, the whole value is damaged.
"""

import contextlib
import functools
import json
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

_T = TypeVar("_T")


class Range(NamedTuple):
    least: float
    limit: float

    def has(self, number: float) -> bool:
        return self.least <= number < self.limit


TIMES = Range(1e6, 1 << 33)  # Windows cannot show a time near 1970
Count = Annotated[int, Range(0, 1 << 62)]
Seconds = Annotated[float, Range(-1, 1 << 33)]
UnixTime = Annotated[float, TIMES]
IfSet = Annotated[_T, "if set"]
"""The field is left out of the JSON while it has its default."""
Inline = Annotated[_T, "inline"]
"""The field is a named tuple whose own fields stand in its place."""


class _Field(NamedTuple):
    name: str
    read: Callable[[Any], object]
    marks: tuple[object, ...]
    is_literal: bool


_FIELDS: dict[type, list[_Field]] = {}


class _WrongValueError(ValueError):
    """A value does not fit its type. The arguments name the fields that lead to it, the outermost first."""

    def __str__(self) -> str:
        return f"its field {'.'.join(self.args)!r} is missing or wrong" if self.args else "it is no JSON object"


def to_json(value: Any) -> Any:
    if not _is_record(type(value)):
        return [to_json(item) for item in value] if isinstance(value, list | tuple) else value
    fields: dict[str, object] = {}
    for field, item in zip(_fields_of(type(value)), value, strict=True):
        if "inline" in field.marks:
            fields |= to_json(item)
        elif "if set" not in field.marks or item != value._field_defaults[field.name]:
            fields[field.name] = to_json(item)
    return fields


def parse(text: bytes) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None


def from_json(kind: type[_T], value: object) -> _T:
    """Reads a JSON value as this named tuple. Raises `ValueError` with the cause of any damage."""
    if type(value) is not dict:
        raise _WrongValueError
    fields, defaults = [], typing.cast(Any, kind)._field_defaults
    for name, read, marks, _ in _fields_of(kind):
        try:
            fields.append(read(value if "inline" in marks else value.get(name, ...)))
        except _WrongValueError as error:
            if name not in defaults:
                raise (error if "inline" in marks else _WrongValueError(name, *error.args)) from None
            fields.append(defaults[name])
    return kind(*fields)


def map_texts(change: Callable[[str], str], value: _T) -> _T:
    """Gives a copy of the value in which every string has gone through `change`, except a `Literal` field's."""
    changed: Any = value
    if isinstance(value, str):
        changed = change(value)
    elif _is_record(type(value)):
        pairs = zip(_fields_of(type(value)), changed, strict=True)
        changed = type(value)(*(item if field.is_literal else map_texts(change, item) for field, item in pairs))
    elif isinstance(value, list | tuple):
        changed = type(value)(map_texts(change, item) for item in value)
    return typing.cast(_T, changed)


def _is_record(kind: object) -> bool:
    return isinstance(kind, type) and hasattr(kind, "_fields")


def _fields_of(kind: type) -> list[_Field]:
    if kind not in _FIELDS:
        hints = typing.get_type_hints(kind, include_extras=True).items()
        _FIELDS[kind] = [
            _Field(name, _reader_of(hint), getattr(hint, "__metadata__", ()), typing.get_origin(hint) is Literal)
            for name, hint in hints
        ]
    return _FIELDS[kind]


def _reader_of(hint: Any) -> Callable[[Any], Any]:
    """Makes a function that gives a JSON value as this type, or raises `_WrongValueError`."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if _is_record(hint):
        return functools.partial(from_json, hint)
    if origin is None:
        accepted = (int, float) if hint is float else (hint,)
        return lambda value: _checked(value, type(value) in accepted)
    if origin is Literal:
        return lambda value: _checked(value, value in args)
    if origin is Annotated:
        read, ranges = _reader_of(args[0]), [mark for mark in args if isinstance(mark, Range)]
        return (lambda value: _checked(read(value), ranges[0].has(value))) if ranges else read
    readers = [_reader_of(arg) for arg in args if arg is not ...]
    if origin in (typing.Union, types.UnionType):
        return functools.partial(_read_any_of, readers)
    if origin is dict:
        return lambda value: {key: readers[1](item) for key, item in _checked(value, type(value) is dict).items()}
    if origin is list or ... in args:
        return lambda value: origin(map(readers[0], _checked(value, type(value) is list)))
    return functools.partial(_read_each_of, readers)


def _read_any_of(readers: list[Callable[[Any], object]], value: object) -> object:
    """Reads a value of a union. If no type fits, the error is that of the first."""
    for read in readers[1:]:
        with contextlib.suppress(_WrongValueError):
            return read(value)
    return readers[0](value)


def _read_each_of(readers: list[Callable[[Any], object]], value: Any) -> tuple[object, ...]:
    items = _checked(value, type(value) is list and len(value) == len(readers))
    return tuple(read(item) for read, item in zip(readers, items, strict=True))


def _checked(value: _T, is_right: bool) -> _T:
    if not is_right:
        raise _WrongValueError
    return value
