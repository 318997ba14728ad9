"""The screens that consoles are drawing on. It does not import the code that draws, which many runs never need."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rankpump._console.screen import Screen

_screens: weakref.WeakValueDictionary[str, Screen] = weakref.WeakValueDictionary()


def share(identity: str, screen: Screen) -> Screen:
    """The screen that this terminal has already, or else the given one."""
    return _screens.setdefault(identity, screen)


def note_echo(typed: str) -> None:
    for screen in list(_screens.values()):
        screen.note_echo(typed)


def clear_all() -> None:
    for screen in list(_screens.values()):
        screen.clear()
