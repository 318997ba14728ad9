"""Sorts a log's lines by who has printed them, as their prefixes say."""

import bisect
import re
from array import array
from collections.abc import Iterator
from typing import NamedTuple

from rankpump._text.escapes import visible


class Author(NamedTuple):
    """What a file's name and a line's prefixes say of where the line came from."""

    node: str = ""  # a host, a pod, or else the file
    task: int | None = None  # a rank, unless torchrun runs inside it
    local: int | None = None
    rank: int | None = None
    process: str = ""  # the name of an actor or a worker that has no number
    stream: str = "stderr"  # also for lines of both streams that cannot be told apart

    @property
    def group(self) -> tuple[str, int | None]:
        """The node or task whose launcher it belongs to."""
        return self.node, self.task


_TIME = (
    r"\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|(?:[A-Z][a-z]{2} ){1,2}[ \d]\d )?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
    r"(?:Z| ?[-+]\d\d:?\d\d| UTC)?\]?:?(?:[ \t]|$)|\[?\d{10}(?:\.\d{1,9})?\]?(?: |$)"
)
# A program's own lines can begin like these too. So one is used only if it starts most lines, or an error's.
_OUTERMOST = (
    r" {0,5}(?P<task>\d{1,6}):(?: |$)",  # srun --label
    r"\[(?P<task>\d{1,6})\](?: |$)",  # rankpump, and MPICH's -prepend-rank
    r"(?P<node>localhost|(?=[a-z.-]{0,63}\d)[a-z\d][a-z\d.-]{0,63}):(?: |$)",  # pdsh
)
_MPI_TAG = r"\[(?:\d{1,9}|(?P<new_mpi>[\w.-]{1,99}@\d{1,9})),(?P<mpi>\d{1,6})\]<std(?P<stream>out|err)>:(?(new_mpi) ?)"
_NESTED = (
    r"\[pod/(?P<pod>[\w.-]{1,253})/[\w.-]{1,63}\] ",  # kubectl logs --prefix
    _MPI_TAG,
    r"\[(?:default|trainer|worker)(?P<local>\d{1,6})\]:",  # torchrun --tee
)
# `[rankN]:` stays in the text, because it tells the diagnosis that an error was not caught.
_INNERMOST = r"(?=\[rank(?P<rank>\d{1,6})\]:|(?P<actor>\((?P<process>[\w.= -]{0,80}pid=\d{1,9})[^()]{0,60}\) ))?"
_START_OF_AN_ERROR = r"Traceback \(most|terminate called|Fatal Python error|\[rank\d+\]:|\[default\d+\]:|  File \""
_MPI_TAG_STARTS = re.compile(r"(?=\[[\w.@-]{1,109},\d{1,6}\]<std(?:out|err)>:)")
_TORCH_ERROR_STARTS = re.compile(r"(?=\[rank\d{1,6}\]:(?: Traceback|\[[IWEF]\d))")
_LAUNCHERS_LINE = re.compile(r"srun: |slurmstepd|rankpump: |\s*$")
_WORKERS_NUMBER = re.compile(r"(?:_TP|rank=)(\d{1,6})\b")  # vLLM
_SAMPLE_LINES = 2000
_LONGEST_JOINED = 10_000


class AuthorsLines:
    """One author's lines. A place is the file's index in its upper bits, and the line's number in the lower."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.places = array("q")
        self.is_unfinished = False  # another rank's tag came in the middle of its last line

    def number_from(self, file_place: int) -> None:
        """Turns its line numbers into places."""
        self.places = array("q", (file_place + number for number in self.places))

    def replace(self, lines: list[tuple[int, str]]) -> None:
        self.places, self.texts = array("q", (place for place, _ in lines)), [text for _, text in lines]

    def last_before(self, place: int) -> tuple[int, str] | None:
        count = bisect.bisect_left(self.places, place)
        return (self.places[count - 1], self.texts[count - 1]) if count else None

    def after(self, place: int) -> Iterator[tuple[int, str]]:
        start = bisect.bisect_right(self.places, place)
        return zip(self.places[start:], self.texts[start:], strict=True)


def as_lines(data: bytes) -> list[str]:
    """Gives a block's lines, without their colours and endings."""
    text = visible(data).decode("utf-8-sig", "replace").replace("\0", "")
    return text.replace("\N{NO-BREAK SPACE}", " ").removesuffix("\n").split("\n")  # as when copied from a web page


def detect_prefix(sample: list[str]) -> re.Pattern[str]:
    """Works out from a file's last lines which prefixes it has, and makes one pattern for them all."""
    lines = [line.rstrip("\r") for line in sample[-_SAMPLE_LINES:] if line.strip()]
    is_timed = sum(bool(re.match(_TIME, line)) for line in lines) >= 0.9 * len(lines)
    time = f"(?:{_TIME})?" if is_timed else ""
    lines = [line for timed in lines if not _LAUNCHERS_LINE.match(line := re.sub(f"^{time}", "", timed))]

    def is_used(prefix: str) -> bool:
        matches = list(filter(None, map(re.compile(f"{prefix}(?P<sure>{_START_OF_AN_ERROR})?").match, lines)))
        return 2 * len(matches) > len(lines) or any(match["sure"] for match in matches)

    outermost = next((f"(?:{prefix})?" for prefix in _OUTERMOST if is_used(prefix)), "")
    # kubectl puts its times after the pod's name.
    nested = "|".join([_NESTED[0] + r"(?:\d{4}-\S{15,30} )?", *_NESTED[1:]])
    return re.compile(f"{time}{outermost}(?:{nested}){{0,3}}{_INNERMOST}")


class Sorter:
    """Sorts one file's lines into `by_author`."""

    def __init__(self, of_file: Author, prefix: re.Pattern[str]) -> None:
        self.by_author: dict[Author, AuthorsLines] = {}
        self.pods: set[str] = set()
        self._of_file, self._match = of_file, prefix.match
        self._known: dict[tuple[str | None, ...], tuple[AuthorsLines, int]] = {}  # by what the prefix has matched

    def add_block(self, first_line: int, lines: list[str]) -> None:
        for place, line in enumerate(lines, first_line):
            # mpirun tags each piece of a line, wherever another rank's piece has ended.
            *unfinished, line = _MPI_TAG_STARTS.split(line) if "]<std" in line else (line,)
            for piece in filter(None, unfinished):
                self._add(place, piece, is_finished=False)
            self._add(place, line)

    def _add(self, place: int, line: str, is_finished: bool = True, may_split: bool = True) -> None:
        match = self._match(line)
        assert match  # each of its parts is optional
        if not (known := self._known.get(key := match.groups())):
            author = _author(self._of_file, match.groupdict())
            self.pods |= {author.node} if match["pod"] else set()
            own = self.by_author.setdefault(author, AuthorsLines())
            known = self._known[key] = own, len(match["actor"]) if author.process else 0
        own, actor_length = known
        text = line[match.end() + actor_length :]
        if may_split and text.find("[rank", 1) > 0:  # as after a progress bar, which does not end its line
            for piece in filter(None, _TORCH_ERROR_STARTS.split(text)):
                self._add(place, line[: match.end()] + piece, may_split=False)
        elif own.is_unfinished:
            own.texts[-1] += text.rstrip() if is_finished else text
        elif text or is_finished:
            own.texts.append(text.rstrip() if is_finished else text)
            own.places.append(place)
        own.is_unfinished = not is_finished and bool(own.texts) and len(own.texts[-1]) < _LONGEST_JOINED


def _author(of_file: Author, parts: dict[str, str | None]) -> Author:
    def number(*names: str) -> int | None:
        return next((int(text) for name in names if (text := parts.get(name))), None)

    node, task = parts.get("node") or parts["pod"], number("task", "mpi")
    if task is None and not node:
        node, task = of_file.group
    local, rank = of_file.local if parts["local"] is None else number("local"), number("rank")
    # Inside a rank, an actor's name is just text.
    process = (parts["process"] or "") if task is None and local is None else ""
    if worker := _WORKERS_NUMBER.search(process):
        rank = int(worker[1])
    stream = f"std{parts['stream']}" if parts["stream"] else of_file.stream
    return Author(node or "", task, local, rank, process, stream)
