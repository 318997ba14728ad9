"""Finds the files that `rankpump follow` has yet to follow."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import stat

from rankpump._os.followed_file import held_identities

_OUR_LOGS = re.compile(r"rank-\d+\.stdout\.log|result\.json|\.rankpump-.*")

_Identity = tuple[int, int]


class Finder:
    def __init__(self, patterns: list[str], log_dir: str | None, json_log: str | None) -> None:
        self._globs = [text for text in patterns if glob.has_magic(text) and not os.path.exists(text)]
        self._plain = [text for text in patterns if text not in self._globs]
        self._log_dir = log_dir and os.path.realpath(log_dir)
        self._outputs: set[_Identity] = set()
        outputs: list[int | str] = [1, 2, json_log or ""]
        for output in outputs:
            with contextlib.suppress(OSError):
                status = os.stat(output)
                self._outputs.add((status.st_dev, status.st_ino))
        self._known: set[str] = set()
        self._matched: set[str] = set()
        self._stamps: dict[_Identity, tuple[int, int]] = {}  # size and time of the files at the last scan
        self._held: set[_Identity | None] = set()
        if own := next((path for path in self._plain if self._is_our_output(path)), None):
            raise ValueError(f"{own} is this command's own output, so following it would never end")

    def new_paths(self) -> list[str]:
        found, stamps, held = [], {}, held_identities()
        for path in self._candidates():
            is_renamed = False
            with contextlib.suppress(OSError):
                status = os.stat(path)
                if not stat.S_ISREG(status.st_mode):
                    continue
                identity, stamp = (status.st_dev, status.st_ino), (status.st_size, status.st_mtime_ns)
                # Its lines would show twice. The inode alone does not tell: a new file often gets a deleted one's.
                is_renamed = identity in stamps or identity in held or self._stamps.get(identity) == stamp
                is_renamed |= identity in self._held and status.st_size >= self._stamps.get(identity, (0,))[0] > 0
                stamps[identity] = stamp
            if (absolute := os.path.abspath(path)) not in self._known:
                self._known.add(absolute)
                if not is_renamed and not self._is_our_output(path):
                    found.append(path)
        self._stamps, self._held = stamps, held
        return found

    def unmatched(self) -> list[str]:
        return [pattern for pattern in self._globs if pattern not in self._matched]

    def _is_our_output(self, path: str) -> bool:
        folder, name = os.path.split(os.path.realpath(path))
        with contextlib.suppress(OSError):
            if ((status := os.stat(path)).st_dev, status.st_ino) in self._outputs:
                return True
        return folder == self._log_dir and bool(_OUR_LOGS.fullmatch(name))

    def _candidates(self) -> list[str]:
        paths = list(self._plain)
        for pattern in self._globs:
            # Brackets may be part of the name, as in a job array's 12[1].out.
            if matches := glob.glob(pattern, recursive=True) or glob.glob(glob.escape(pattern)):
                self._matched.add(pattern)
                paths += sorted(matches, key=_natural_order)
        return paths


def _natural_order(path: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path)]
