"""Writes a run's `result.json` files: the folder's own, and one for each attempt of a job that restarts."""

import contextlib
import os
from collections.abc import Callable

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._logdir.format import paths
from rankpump._logdir.format.paths import ATTEMPT_FOLDER, RESULT_FILE
from rankpump._logdir.format.result_file import run_named_in
from rankpump._os import files


class ResultFiles:
    """Keeps the result files up to date. Its calls block, and come from one thread at a time."""

    def __init__(self, root: str, node: int | None, encode: Callable[[Diagnosis, int], str]) -> None:
        """`encode` gives the text for an attempt's diagnosis and its number."""
        self.top = paths.result_path(root, None, node)
        self._root, self._node, self._encode = root, node, encode
        self._attempt = 0  # the one that the top file is of
        self._has_restarted = False
        self._latest: dict[str, str] = {}  # the texts of that attempt's files, by path
        self._unwritten: dict[str, str] = {}

    def set(self, diagnosis: Diagnosis, attempt: int, will_restart: bool) -> None:
        """Sets what `write` will store. If another attempt is to follow, the run itself has no outcome yet."""
        self._has_restarted |= will_restart or attempt > 0
        texts = {}
        if self._has_restarted:
            texts[paths.result_path(self._root, attempt, self._node)] = self._encode(diagnosis, attempt)
        if attempt >= self._attempt:
            texts[self.top] = self._encode(
                Diagnosis(diagnosis.job.while_running()) if will_restart else diagnosis, attempt
            )
            self._attempt, self._latest = attempt, texts
        self._unwritten |= texts

    def write(self) -> None:
        """Writes the files that have changed. After an `OSError`, the next call tries again."""
        for path, text in list(self._unwritten.items()):
            files.write_atomically(path, text.replace("\n", os.linesep).encode())
            del self._unwritten[path]

    def note_deletion(self) -> None:
        """Makes the next `write` store the files again, since they may have been deleted."""
        self._unwritten |= self._latest


def set_old_results_aside(root: str, run: str, nodes: range) -> None:
    """Renames an earlier run's results to `.old`, or deletes those that one of `nodes` will replace."""
    for folder in ["", *filter(ATTEMPT_FOLDER.fullmatch, files.names_in(root))]:
        for found in filter(None, map(RESULT_FILE.fullmatch, files.names_in(os.path.join(root, folder)))):
            path = os.path.join(root, folder, found[0])
            is_replaced = not folder and (int(found[1]) in nodes if found[1] else not nodes)
            with contextlib.suppress(OSError):
                with open(files.open_to_read(path), "rb") as file:
                    is_old = run_named_in(file) != run
                if is_old and is_replaced:
                    files.remove(path)
                elif is_old:
                    files.replace(path, f"{path}.old")
