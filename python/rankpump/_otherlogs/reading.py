"""Reads logs into what they say of their last run: the lines of each rank, the exits, and the rest."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

from rankpump._otherlogs.authors import Author, AuthorsLines, Sorter, as_lines, prefix_of
from rankpump._otherlogs.files import STDIN, LogPath, find_logs
from rankpump._otherlogs.numbering import RankFinder
from rankpump._otherlogs.runs import ends_of_earlier_runs
from rankpump._otherlogs.scanning import MOST_BYTES, read_blocks
from rankpump._otherlogs.summaries import Group, Summaries, SummaryReader

PlacedLine = tuple[int, str]

_LINE_BITS = 40
_LEAST_OF_A_FILE = 16 << 10
_MOST_LINES_OF_A_STREAM = 3000


class LastRun:
    def __init__(self, paths: list[str]) -> None:
        self._logs, self.earlier_runs = find_logs(paths)
        self.gaps: list[int] = []  # the places at which reading went on after a passage had been skipped
        by_author: dict[Author, AuthorsLines] = {}
        share = max(_LEAST_OF_A_FILE, MOST_BYTES // len(self._logs))
        for index, log in enumerate(self._logs):
            self._sort(log, index << _LINE_BITS, share, by_author)
        if not any(text for lines in by_author.values() for text in lines.texts):
            names = [self._name(log) for log in self._logs[:1]] + ["every other log"] * (len(self._logs) > 1)
            raise ValueError(f"{' and '.join(names)} {'are' if names[1:] else 'is'} empty")

        self.said = Summaries()
        for author, lines in by_author.items():
            if author.rank is None and author.local is None and not author.process:
                lines.replace(SummaryReader(self.said, author.group).others(lines.after(-1)))
        # Places can be compared only within a file.
        ends = ends_of_earlier_runs(self.said, by_author) if len(self._logs) == 1 else []
        self.earlier_runs, start = self.earlier_runs + len(ends), max(ends, default=-1)
        self.said.forget_until(start)
        authors = [author for author, lines in by_author.items() if lines.places and lines.places[-1] > start]
        self.numbering = RankFinder(authors, self.said.exits, self.said.torchrun_groups)

        self.group_of: dict[int, Group] = {}
        of_ranks: dict[int, dict[str, list[Iterator[PlacedLine]]]] = defaultdict(lambda: defaultdict(list))
        of_nobody: dict[Group, list[Iterator[PlacedLine]]] = defaultdict(list)
        for author in authors:
            if (number := self.numbering.of_author(author)) is None:
                of_nobody[author.group].append(by_author[author].after(start))
            else:
                of_ranks[number][author.stream].append(by_author[author].after(start, _MOST_LINES_OF_A_STREAM))
                self.group_of.setdefault(number, author.group)
        self.of_ranks = {
            number: {name: list(heapq.merge(*parts, key=_place)) for name, parts in streams.items()}
            for number, streams in of_ranks.items()
        }
        self.of_nobody = {group: list(heapq.merge(*parts, key=_place)) for group, parts in of_nobody.items()}

    def follows(self, place: int, other: int) -> bool:
        """Says whether a line is known to have come after another."""
        return place > other and self.are_in_one_file([place, other])

    def name_place(self, place: int) -> str:
        index, line = divmod(place, 1 << _LINE_BITS)
        return f"{self._name(self._logs[index])}:{line}"

    def are_in_one_file(self, places: list[int]) -> bool:
        return len({place >> _LINE_BITS for place in places}) <= 1

    def _name(self, log: LogPath) -> str:
        return "stdin" if log.path == STDIN else log.path

    def _sort(self, log: LogPath, file_place: int, share: int, by_author: dict[Author, AuthorsLines]) -> None:
        blocks, next_line = read_blocks(log.path, share), 1
        sample = b"".join(block.data for block in list(blocks)[-2:])
        sorter = Sorter(by_author, log.author, prefix_of(as_lines(sample)))
        while blocks:
            block = blocks.popleft()
            self.gaps += [file_place + block.first_line] * (block.first_line != next_line)
            sorter.add_block(file_place + block.first_line, as_lines(block.data))
            next_line = block.first_line + block.line_count


def _place(line: PlacedLine) -> int:
    return line[0]
