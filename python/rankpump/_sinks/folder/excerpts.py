"""What the record and the results may quote: a bounded amount, with no secret and no output that the logs leave out."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rankpump._results import folder_format
from rankpump._results.folder_format import Fields
from rankpump._results.outcome import has_failed
from rankpump._results.rank_result import RankResult
from rankpump._results.result import Result
from rankpump._results.secrets import Secrets, mask_line

_NOT_RECORDED = "(not recorded)"
# In characters.
_LONGEST_TEXT, _SHORT_TEXT = 16_000, 1000
_MOST_FOR_AN_ATTEMPT = 1_000_000  # of errors that are longer than a short text


class Excerpts:
    def __init__(self, selects: Callable[[int, str, str], bool], limit: int | None) -> None:
        """`selects` gets a rank's number, its label and a stream's name. `limit` is that of each log."""
        self.leaves_streams_out = False
        self._selects, self._secrets = selects, Secrets()
        self._variables: Mapping[str, str] = {}  # the last that were looked through
        self._secrets.note_variables(os.environ)
        self._room = min(_MOST_FOR_AN_ATTEMPT, max(limit or _MOST_FOR_AN_ATTEMPT, 2 * _LONGEST_TEXT))

    def note_variables(self, variables: Mapping[str, str]) -> None:
        changed = {name: value for name, value in variables.items() if self._variables.get(name) != value}
        self._variables = variables
        self._secrets.note_variables(changed)

    def command(self, command: object) -> list[str] | None:
        if command is None:
            return None
        given = command if isinstance(command, Iterable) and not isinstance(command, str | bytes) else [command]
        words = [os.fsdecode(word) if isinstance(word, bytes | os.PathLike) else str(word) for word in given]
        return self._secrets.mask_command(words)

    def text(self, text: str) -> str:
        """Of a report or a warning. In those, all that is quoted from a rank is indented."""
        if self.leaves_streams_out:
            text = "\n".join(line for line in text.split("\n") if not line.startswith(" "))
        return _shorten(self._secrets.mask_repeats(text), _LONGEST_TEXT)

    def launchers_error(self, text: str) -> str:
        return self.text(mask_line(text))

    def result(self, fields: Fields, result: Result) -> Fields:
        """Changes the errors in the fields of result.json."""
        taken: dict[int, int] = {}
        if "error" in fields:
            fields["error"] = self.launchers_error(fields["error"])
        quoting = (rank for rank in fields["ranks"] if rank["error"])
        for rank in sorted(quoting, key=lambda rank: rank["rank"] != fields["culprit"]):
            error = (self.diagnosis(result[rank["rank"]], taken) or {}).get("error")
            rank["error"] = error and error["text"]
        return fields

    def diagnosis(self, rank: RankResult, taken: dict[int, int]) -> Fields | None:
        """`taken` is how much room each rank of the attempt has taken for a long error. This one's is put there."""
        if not (fields := self._secrets.mask_repeats(folder_format.diagnosis_fields(rank))):
            return None
        if left_out := [name for name, _ in rank._receipts() if not self._selects(rank.rank, rank.label, name)]:
            fields = _without_output(fields, left_out, has_failed(rank))
        error, stack = fields.pop("error"), fields.pop("stack")
        if error:
            taken.pop(rank.rank, None)
            text = _shorten(error["text"], _LONGEST_TEXT)
            # The culprit may end after all its victims, so those leave the room to it.
            if len(text) > _SHORT_TEXT and not fields["peer"] and sum(taken.values()) + len(text) <= self._room:
                taken[rank.rank] = len(text)
            error = _shorten_all(error) | ({"text": text} if rank.rank in taken else {})
        return {"error": error, **_shorten_all(fields), "stack": stack}


def _without_output(fields: Fields, streams: list[str], is_failure: bool) -> Fields:
    """A rank that was stopped just after a fatal error has failed too."""
    error = fields["error"]
    keeps_error = is_failure or (error and error["fatal"] != "no")
    return fields | {
        "error": error if keeps_error else None,
        "lines_after": 0,
        "last_lines_after": [],
        "peer_words": fields["peer_words"] if keeps_error else fields["peer_words"] and _NOT_RECORDED,
        "old_error": "",
        "last_lines": {
            name: text and _NOT_RECORDED if name in streams else text for name, text in fields["last_lines"].items()
        },
    }


def _shorten_all(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _shorten_all(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_shorten_all, value))
    return _shorten(value, _SHORT_TEXT) if isinstance(value, str) else value


def _shorten(text: str, most: int) -> str:
    """Long lines lose their middles first, so that an error with a huge message keeps its frames and its type."""
    if len(text) > most:
        text = "\n".join(_without_middle(line, most // 4) for line in text.split("\n"))
    return _without_middle(text, most)


def _without_middle(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} [... cut ...] {text[-(most // 2) :]}"
