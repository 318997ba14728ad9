"""Shows a line that several ranks print at about the same time once, and keeps each rank's order.

`rankpump._engine.interface.Fold` says what each call means. A text is stored once, however many copies wait.
"""

from collections import defaultdict, deque

from rankpump._util import ranges

_MOST_TEXTS = 50_000  # fewer than in Rust, since each takes three times the memory
_MOST_TEXT_BYTES = 8 << 20
_MOST_COPIES = 2_000_000
_MOST_READS = 50_000
_MOST_RECURSION = 32
_OUTPUT_LINES = 2000


class _Text:
    __slots__ = ("data", "holders", "is_stderr")

    def __init__(self, data: bytes, is_stderr: bool) -> None:
        self.data, self.is_stderr = data, is_stderr
        self.holders: dict[int, int] = {}  # the ranks that have it waiting, each with the number of its copies


class _Read:
    """What the lines of one `add` have in common."""

    __slots__ = ("due", "lines_left", "prefix", "rank", "when")

    def __init__(self, rank: int, prefix: bytes, lines_left: int, when: float, due: float) -> None:
        self.rank, self.prefix, self.lines_left, self.when, self.due = rank, prefix, lines_left, when, due


class Fold:
    def __init__(self) -> None:
        self._texts: tuple[dict[bytes, _Text], ...] = {}, {}  # of stdout, and of stderr
        self._lines: dict[int, deque[_Text]] = defaultdict(deque)  # these two are by rank, the oldest first
        self._reads: dict[int, deque[_Read]] = defaultdict(deque)
        self._by_age: deque[_Read] = deque()
        self._held = self._text_bytes = self._copies = 0

    def add(self, rank: int, is_stderr: bool, prefix: bytes, block: bytes, when: float, due: float) -> None:
        texts, own, lines = self._texts[is_stderr], self._lines[rank], block.split(b"\n")
        for line in lines:
            if not (text := texts.get(line)):
                text = texts[line] = _Text(line, is_stderr)
                self._text_bytes += len(line)
            text.holders[rank] = text.holders.get(rank, 0) + 1
            own.append(text)
        self._by_age.append(read := _Read(rank, prefix, len(lines), when, due))
        self._reads[rank].append(read)
        self._copies += len(lines)
        self._held += len(block) + 1

    def release(self, now: float, read_before: float, all_ranks: int) -> bytes:
        out: list[bytes] = []
        while self._by_age:
            if not (oldest := self._by_age[0]).lines_left:
                self._by_age.popleft()
                continue
            text = self._lines[oldest.rank][0]
            is_due = oldest.when < read_before or now >= oldest.due or self._is_overfull()
            if len(out) >= _OUTPUT_LINES or not (is_due or len(text.holders) == all_ranks):
                break
            self._gather_and_show(text, [], out)
        return b"".join(out)

    def status(self) -> tuple[int, float | None]:
        return self._held, self._by_age[0].due if self._by_age else None

    def _is_overfull(self) -> bool:
        has_many_texts = len(self._texts[0]) + len(self._texts[1]) > _MOST_TEXTS or self._text_bytes > _MOST_TEXT_BYTES
        return has_many_texts or self._copies > _MOST_COPIES or len(self._by_age) > _MOST_READS

    def _gather_and_show(self, text: _Text, being_gathered: list[_Text], out: list[bytes]) -> None:
        """Shows a line that is the oldest of some rank, folded with as many other ranks as possible.

        A rank that has the same line further back first shows its earlier lines. `being_gathered` has the lines that
        wait for this one, so that two ranks with lines in opposite orders do not wait for each other.
        """
        holders = sorted(text.holders)
        if len(holders) > 1 and len(being_gathered) < _MOST_RECURSION:
            being_gathered = [*being_gathered, text]
            for own in map(self._lines.__getitem__, holders):
                while own[0] not in being_gathered:
                    self._gather_and_show(own[0], being_gathered, out)
                    if len(out) >= _OUTPUT_LINES:
                        return  # the next `release` goes on from here
        self._show(text, [rank for rank in holders if self._lines[rank][0] is text], out)

    def _show(self, text: _Text, sharers: list[int], out: list[bytes]) -> None:
        prefix = b"[%s] " % ranges.show(sharers).encode() if sharers[1:] else self._reads[sharers[0]][0].prefix
        out.append(b"%s%s\n" % (prefix, text.data))
        for rank in sharers:
            self._lines[rank].popleft()
            (reads := self._reads[rank])[0].lines_left -= 1
            if not reads[0].lines_left:
                reads.popleft()
            if not reads:
                del self._lines[rank], self._reads[rank]
            if copies := text.holders.pop(rank) - 1:
                text.holders[rank] = copies
        self._copies -= len(sharers)
        self._held -= len(sharers) * (len(text.data) + 1)
        if not text.holders:
            del self._texts[text.is_stderr][text.data]
            self._text_bytes -= len(text.data)
