"""What the record and the results may quote: a bounded amount, with no secret and no output that the logs leave out."""

import os
from collections.abc import Iterable, Mapping

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._logdir.format import codec
from rankpump._logdir.format.ranks import LastLines, StoredEvidence, store_diagnosis
from rankpump._logdir.format.result_file import ResultFile
from rankpump._logdir.secrets import Secrets, mask_line
from rankpump._model.evidence import Evidence
from rankpump._sinks.selection import StreamChoice

_NOT_RECORDED = "(not recorded)"
# In characters.
_LONGEST_TEXT, _SHORT_TEXT = 16_000, 1000
_MOST_FOR_AN_ATTEMPT = 1_000_000  # of errors that are longer than a short text


class Excerpts:
    def __init__(self, choice: StreamChoice, limit: int | None) -> None:
        """`choice` has the streams that are logged, and `limit` is that of each log."""
        self.leaves_streams_out = False
        self._choice, self._secrets = choice, Secrets()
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
        """Cuts and masks a report or a warning. In those, all that is quoted from a rank is indented."""
        if self.leaves_streams_out:
            text = "\n".join(line for line in text.split("\n") if not line.startswith(" "))
        return _shorten(self._secrets.mask_repeats(text), _LONGEST_TEXT)

    def launchers_error(self, text: str) -> str:
        return self.text(mask_line(text))

    def result(self, stored: ResultFile, diagnosis: Diagnosis) -> ResultFile:
        """Cuts and masks the errors in result.json. The culprit's gets its room first."""
        room_used: dict[int, int] = {}
        errors: dict[int, str | None] = {}
        for number in sorted((rank.end.rank for rank in stored.ranks if rank.error), key=lambda n: n != stored.culprit):
            quoted = self.diagnosis(diagnosis.ranks[number], room_used)
            errors[number] = quoted.error.text if quoted and quoted.error else None
        ranks = [rank._replace(error=errors.get(rank.end.rank)) for rank in stored.ranks]
        return stored._replace(ranks=ranks, error=stored.error and self.launchers_error(stored.error))

    def diagnosis(self, rank: Evidence, room_used: dict[int, int]) -> StoredEvidence | None:
        """Cuts and masks a rank's diagnosis. It adds a long error's size to `room_used`, which is by rank."""
        if not (whole := self._secrets.mask_repeats(store_diagnosis(rank))):
            return None
        if left_out := [name for name in rank.receipts() if not self._choice.has(rank.rank, rank.label, name)]:
            whole = _without_output(whole, left_out, rank.has_failed)
        short = codec.map_texts(lambda text: _shorten(text, _SHORT_TEXT), whole)._replace(stack=whole.stack)
        if whole.error and short.error:
            room_used.pop(rank.rank, None)
            text = _shorten(whole.error.text, _LONGEST_TEXT)
            # The culprit may end after all its victims, so those leave the room to it.
            if len(text) > _SHORT_TEXT and not whole.peer and sum(room_used.values()) + len(text) <= self._room:
                room_used[rank.rank] = len(text)
                return short._replace(error=short.error._replace(text=text))
        return short


def _without_output(diagnosis: StoredEvidence, streams: list[str], is_failure: bool) -> StoredEvidence:
    """Removes what is quoted from streams that are not logged, except the error of a rank that has failed."""
    keeps_error = is_failure or (diagnosis.error and diagnosis.error.looks_fatal)  # a stop may have come just after it
    last_lines = diagnosis.last_lines._asdict()
    return diagnosis._replace(
        error=diagnosis.error if keeps_error else None,
        lines_after=0,
        last_lines_after=(),
        peer_words=diagnosis.peer_words if keeps_error else diagnosis.peer_words and _NOT_RECORDED,
        old_error="",
        clue="",
        waiting=diagnosis.waiting._replace(code=""),
        last_lines=LastLines(**last_lines | {name: _NOT_RECORDED for name in streams if last_lines[name]}),
    )


def _shorten(text: str, most: int) -> str:
    """Cuts a text. Long lines lose their middles first, so that a huge message leaves its error's frames."""
    if len(text) > most:
        text = "\n".join(_without_middle(line, most // 4) for line in text.split("\n"))
    return _without_middle(text, most)


def _without_middle(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} [... cut ...] {text[-(most // 2) :]}"
