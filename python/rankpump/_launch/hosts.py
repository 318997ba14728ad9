"""Reads host lists and host files. Only plain names come out, so none can act as an option or as shell text."""

import codecs
import io
import ipaddress
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rankpump._launch.options import MOST_RANKS
from rankpump._util import ranges

_MOST_HOSTS = 100_000
_MOST_ENTRIES = 1_000_000  # more than hosts, since a scheduler lists a host once for each core
_LARGEST_FILE = 64 << 20
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_MOST_SLOTS = 4096
_SSH_PORTS = (22, 2222)
# What Open MPI and MPICH allow after a name, and our name for each. Ranks are not bound to cores or interfaces.
_SETTINGS = {"slots": "slots", "cpu": "slots", "count": "slots", "max_slots": "max_slots", "user": "user"}
_SETTINGS |= {"username": "user", "ifhn": "unused interface", "binding": "unused binding"}


class Host(NamedTuple):
    name: str
    user: str | None = None
    slots: int | None = None  # a count that the user has chosen, which wins over -n
    allotted: int = 1  # the slots that a scheduler has listed, which count only without -n

    @property
    def target(self) -> str:
        return f"{self.user}@{self.name}" if self.user else self.name


def expand(text: str) -> list[str]:
    """Splits at commas, and expands ranges such as node[01-16,20]."""
    names: list[str] = []
    for entry in re.findall(r"(?:\[[^\[\]]*\]|[^,])+", text):
        stems = [""] if entry.strip() else []
        for index, part in enumerate(re.split(r"\[([^\[\]:]*)\]", entry.strip())):
            endings = ranges.expand(part) if index % 2 else [part]
            if len(names) + len(stems) * len(endings) > _MOST_HOSTS:
                raise ValueError(f"with {entry!r} there are more than {_MOST_HOSTS:,} hosts")
            stems = [stem + ending for stem in stems for ending in endings]
        names += stems
    return names


def parse_list(hosts: str | Iterable[str]) -> list[Host]:
    entries = [hosts] if isinstance(hosts, str) else list(hosts)
    if not all(isinstance(entry, str) for entry in entries):
        raise TypeError(f"hosts must be a string or a list of strings, not {hosts!r}")
    count = 0
    for entry in entries:
        count = _count_entries(count, entry)
    found: dict[str, tuple[Host, str]] = {}
    for host in (_parse_host(name) for entry in entries for name in expand(entry)):
        _add(found, host, "earlier")
    if not found:
        raise ValueError("hosts is empty")
    return _listed(found)


def parse_file(path: str | os.PathLike[str]) -> list[Host]:
    text, number, count = _read(path), 0, 0
    found: dict[str, tuple[Host, str]] = {}
    try:
        # Counting is far quicker than parsing, so a file that lists too much is refused at once.
        for number, words in _words_by_line(text):  # noqa: B007
            count = _count_entries(count, words[0])
        for number, words in _words_by_line(text):
            for host in _parse_line(words):
                _add(found, host, f"on line {number}")
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}, line {number}: {error}") from None
    if not found:
        raise ValueError(f"{os.fspath(path)} names no host")
    return _listed(found)


def rank_counts(hosts: Iterable[Host], n: int | None) -> list[int]:
    """How many ranks each host gets. Each has an ssh process on the launcher's host, so that host's limit applies."""
    counts = [host.slots or n or host.allotted for host in hosts]
    if (total := sum(counts)) > MOST_RANKS:
        raise ValueError(f"the hosts would have {total:,} ranks in all, and the limit is {MOST_RANKS:,}")
    return counts


def _listed(found: dict[str, tuple[Host, str]]) -> list[Host]:
    hosts = [host for host, _ in found.values()]
    rank_counts(hosts, 1)  # refuses hosts that have too many ranks with any -n
    return hosts


def _count_entries(count: int, text: str) -> int:
    """Adds the names in `text` to `count`."""
    count += len(expand(text)) if "[" in text else text.count(",") + 1
    if count > _MOST_ENTRIES:
        raise ValueError(f"hosts are listed more than {_MOST_ENTRIES:,} times in all, counting each name of a range")
    return count


def _read(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise OSError(error.errno, f"cannot read the host file ({error.strerror})", os.fspath(path)) from None
    if len(data) > _LARGEST_FILE:
        raise ValueError(f"{os.fspath(path)} has more than {_LARGEST_FILE >> 20} MiB, the limit for a host file")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # what PowerShell's `>` writes
    return data.decode("utf-16" if is_utf16 else "utf-8", "replace").replace("\ufeff", "").removesuffix("\x1a")


def _words_by_line(text: str) -> Iterator[tuple[int, list[str]]]:
    """The number and the words of each line that has some. Spaces beside `=` and `,` do not part words."""
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if words := line.partition("#")[0].split():
            yield number, re.sub(r" ?([=,]) ?", r"\1", " ".join(words)).split() if words[1:] else words


def _parse_line(words: list[str]) -> list[Host]:
    names = expand(words[0])
    if len({name.isdigit() for name in names}) > 1:
        raise ValueError(f"{words[0]!r} could be two hosts, or a host and a count: write a count as NAME:N")
    hosts = [_parse_host(name) for name in names]
    if _has_count_column(words) and not any(host.slots for host in hosts):
        if words[2:] == [] and words[1] in map(str, _SSH_PORTS):
            raise ValueError(f"{words[1]} could be a port or a count of ranks: write a count as `slots={words[1]}`")
        return [host._replace(allotted=_parse_count(words[1], " ".join(words))) for host in hosts]
    slots, user = _parse_settings(words[1:])
    if slots and any(host.slots not in (None, slots) for host in hosts):
        raise ValueError(f"{words[0]!r} and slots={slots} give different counts")
    if user and not (_NAME.fullmatch(user) and all(host.user in (None, user) for host in hosts)):
        raise ValueError(f"{user!r} is not a user name, or not the one in {words[0]!r}")
    return [host._replace(slots=slots or host.slots, user=user or host.user) for host in hosts]


def _has_count_column(words: list[str]) -> bool:
    """Says whether a line is like `node01 4`, or like SGE's `node01 4 all.q@node01 UNDEFINED`."""
    is_of_sge = len(words) in (3, 4) and ("@" in words[2] or words[-1] in ("UNDEFINED", "<NULL>"))
    return (len(words) == 2 or is_of_sge) and words[1].isdigit()


def _parse_settings(words: list[str]) -> tuple[int | None, str | None]:
    """Gives the count of ranks, and the user."""
    settings: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        name = _SETTINGS.get(key.lower().replace("-", "_"))
        if not equals or not name or name in settings:
            raise ValueError(f"cannot tell what {word!r} means: write one host a line, as NAME, NAME:N or NAME slots=N")
        settings[name] = value
    counts = [
        _parse_count(settings[key], f"{key}={settings[key]}") for key in ("slots", "max_slots") if key in settings
    ]
    if counts and counts[0] > counts[-1]:
        raise ValueError(f"slots={counts[0]} is more than max_slots")
    return counts[0] if counts else None, settings.get("user")  # Open MPI too takes max_slots if there is no slots


def _parse_host(entry: str) -> Host:
    user, at, address = entry.rpartition("@")
    if at and not _NAME.fullmatch(user):
        raise ValueError(f"{user!r} in {entry!r} is not a user name; an unusual one can go after -l in the ssh command")
    if _is_ipv6(address):
        return Host(address, user or None)
    name, colon, count = address.rpartition(":") if ":" in address.rpartition("]")[2] else (address, "", "")
    if name.startswith("[") and name.endswith("]") and _is_ipv6(name[1:-1]):
        name = name[1:-1]
    elif not _NAME.fullmatch(name):
        raise ValueError(
            f"{entry!r} is not a host name: those have letters, digits, '_', '.' and '-', but no '-' first"
        )
    host = Host(name, user or None, _parse_count(count, entry) if colon else None)
    if host.slots in _SSH_PORTS:
        raise ValueError(
            f"{entry!r} could be a port or a count of ranks: give a port in the ssh command or its config, "
            f"and this count as `{name} slots={count}` in a host file"
        )
    return host


def _is_ipv6(text: str) -> bool:
    if not re.fullmatch(r"[0-9A-Fa-f.]*:[0-9A-Fa-f:.]+(%\w+)?", text, re.ASCII):
        return False
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True


def _parse_count(text: str, context: str) -> int:
    if not (text.isascii() and text.isdigit() and 1 <= int(text) <= _MOST_SLOTS):
        raise ValueError(f"the count of ranks in {context!r} must be a whole number from 1 to {_MOST_SLOTS}")
    return int(text)


def _add(found: dict[str, tuple[Host, str]], host: Host, place: str) -> None:
    """Adds a host. Schedulers list one again for each slot or queue, but two counts of the user's are a mistake."""
    if (key := host.name.lower()) not in found:
        if len(found) == _MOST_HOSTS:
            raise ValueError(f"with {host.name!r} there are more than {_MOST_HOSTS:,} hosts")
        found[key] = host, place
        return
    first, first_place = found[key]
    if first.slots or host.slots or first.user != host.user:
        raise ValueError(
            f"{host.name} was listed {first_place}: list it once, with its count of ranks as {host.name}:N"
        )
    if first.allotted + host.allotted > _MOST_SLOTS:
        raise ValueError(f"{host.name} has more than {_MOST_SLOTS} slots")
    found[key] = first._replace(allotted=first.allotted + host.allotted), first_place
