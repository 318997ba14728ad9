"""Reads logs into what they say of their last run: the lines of each rank, the exits, and the rest.

A "place" is one number for a file and a line in it. Places can be compared only within a file.
kubectl prints one pod's whole log after another's, so each pod counts as a file.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter

from rankpump._otherlogs.authors import Author, AuthorsLines, Sorter, as_lines, detect_prefix
from rankpump._otherlogs.files import LogPath, find_logs, name_of, torchrun_folders
from rankpump._otherlogs.numbering import RankFinder
from rankpump._otherlogs.runs import ends_of_earlier_runs
from rankpump._otherlogs.scanning import read_blocks
from rankpump._otherlogs.summaries import Group, Summaries, SummaryReader

PlacedLine = tuple[int, str]
_Part = tuple[LogPath, Author, list[PlacedLine]]

_LINE_BITS = 40
_MOST_LINES_OF_A_STREAM = 3000


class LastRun:
    def __init__(self, paths: list[str]) -> None:
        logs, earlier_in_names, self.left_out = find_logs(paths)
        self.torchrun_folders = torchrun_folders(logs)
        self._logs: list[LogPath] = []  # by the file index of a place
        self.gaps: list[int] = []  # the places at which reading went on after a passage had been skipped
        self.summaries = Summaries()
        self.earlier_ends: list[int] = []  # for each file that has several runs, where the last but one ends
        self._earlier_run_counts: list[int] = []
        self._has_text = False
        kept: list[_Part] = []
        for log in logs:
            for by_author in self._split_by_author(log, len(logs)):
                kept += ((log, author, lines) for author, lines in self._keep_last_run(by_author))
        if not self._has_text:
            others = " and every other log are" if logs[1:] else " is"
            earlier = f"; for an earlier job, name only its files, such as {self.left_out[-1]}" if self.left_out else ""
            raise ValueError(f"{name_of(logs[0].path)}{others} empty{earlier}")
        self.earlier_runs = max(earlier_in_names, *self._earlier_run_counts)
        self.rank_finder = RankFinder([author for _, author, _ in kept], self.summaries)
        self.has_tasks = any(author.task is not None for _, author, _ in kept)

        of_ranks: dict[int, dict[str, list[list[PlacedLine]]]] = defaultdict(lambda: defaultdict(list))
        unclaimed: dict[Group, list[list[PlacedLine]]] = defaultdict(list)
        nodes_of_ranks: dict[int, set[str]] = defaultdict(set)
        for log, author, lines in _without_copies(kept):
            if (number := self.rank_finder.of_author(author)) is None:
                unclaimed[author.group].append(lines)
            else:
                of_ranks[number][author.stream].append(lines)
                if not log.run:
                    nodes_of_ranks[number].add(log.author.node)
        self.of_ranks = {
            number: {
                name: list(heapq.merge(*parts, key=itemgetter(0)))[-_MOST_LINES_OF_A_STREAM:]
                for name, parts in streams.items()
            }
            for number, streams in of_ranks.items()
        }
        self.unclaimed = {group: list(heapq.merge(*parts, key=itemgetter(0))) for group, parts in unclaimed.items()}
        """The lines that do not say which rank has printed them."""
        self.may_mix_jobs = (
            any(len(nodes) > 1 for nodes in nodes_of_ranks.values()) or self._is_one_end_reported_in_two_logs()
        )

    def follows(self, place: int, other: int) -> bool:
        """Says whether a line is known to have come after another."""
        return place > other and file_of(place) == file_of(other)

    def may_be_stale(self, place: int) -> bool:
        """Says whether a line is in a file that does not show where runs begin, while another file has several."""
        index = file_of(place)
        return any(self._earlier_run_counts) and not (self._earlier_run_counts[index] or self._logs[index].run)

    def name_place(self, place: int) -> str:
        return f"{name_of(self._logs[file_of(place)].path)}:{place % (1 << _LINE_BITS)}"

    def _is_one_end_reported_in_two_logs(self) -> bool:
        """Says whether two logs have srun's reports, or the same rank's exit. One job has each in only one log."""
        ends = [(cancel.place, "Slurm") for cancel in self.summaries.cancels if cancel.scope == "JOB"]
        ends += ((exit_.place, "Slurm") for exit_ in self.summaries.exits if exit_.task is not None)
        ends += ((exit_.place, exit_.reporter) for exit_ in self.summaries.exits if exit_.rank is not None)
        nodes: dict[str, set[str]] = defaultdict(set)
        for place, reporter in ends:
            if reporter and not (log := self._logs[file_of(place)]).run:
                nodes[reporter].add(log.author.node)
        return any(len(own) > 1 for own in nodes.values())

    def _keep_last_run(self, by_author: dict[Author, AuthorsLines]) -> list[tuple[Author, list[PlacedLine]]]:
        summaries = Summaries()
        self._has_text |= any(any(lines.texts) for lines in by_author.values())
        for author, lines in by_author.items():
            if author.rank is None and author.local is None and not author.process:
                lines.replace(SummaryReader(summaries, author.group).take_launchers_lines(lines.after(0)))
        by_author = {author: lines for author, lines in by_author.items() if lines.places}
        ends = ends_of_earlier_runs(summaries, by_author)
        self._earlier_run_counts.append(len(ends))
        self.earlier_ends += ends[-1:]
        self.summaries.add(summaries, after=(start := max(ends, default=0)))
        return [(author, list(lines.after(start))) for author, lines in by_author.items() if lines.places[-1] > start]

    def _split_by_author(self, log: LogPath, file_count: int) -> Iterator[dict[Author, AuthorsLines]]:
        """Gives a file's lines by author, once for the file itself and once for each pod in it."""
        blocks, next_line, gaps = read_blocks(log.path, file_count), 1, []
        sample = b"".join(block.data for block in list(blocks)[-2:])
        sorter = Sorter(log.author, detect_prefix(as_lines(sample)))
        while blocks:
            block = blocks.popleft()
            if block.first_line != next_line:
                gaps.append(block.first_line)
            sorter.add_block(block.first_line, as_lines(block.data))
            next_line = block.first_line + block.line_count
        by_pod: dict[str, dict[Author, AuthorsLines]] = defaultdict(dict)
        for author, lines in sorter.by_author.items():
            by_pod[author.node if author.node in sorter.pods else ""][author] = lines
        for by_author in by_pod.values():
            file_place = len(self._logs) << _LINE_BITS
            self._logs.append(log)
            self.gaps += (file_place + gap for gap in gaps)
            for lines in by_author.values():
                lines.number_from(file_place)
            yield by_author


def _without_copies(parts: list[_Part]) -> list[_Part]:
    """Leaves out each file of torchrun's folder that `--tee` has also copied to another log, up to its last lines."""
    copied: dict[tuple[Group, int], set[str]] = defaultdict(set)
    for log, author, lines in parts:
        if log.author.local is None and author.local is not None:
            copied[author.group, author.local].update(text for _, text in lines)
    return [
        (log, author, lines)
        for log, author, lines in parts
        if log.author.local is None or not copied[author.group, log.author.local] >= {text for _, text in lines[-5:]}
    ]


def file_of(place: int) -> int:
    return place >> _LINE_BITS
