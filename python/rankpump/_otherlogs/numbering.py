"""Works out which rank each author is. A prefix may give only a local rank, a task, a pod or an actor's name."""

from collections import defaultdict
from collections.abc import Collection

from rankpump._otherlogs.authors import Author
from rankpump._otherlogs.summaries import Exit, Group, Summaries


class RankFinder:
    def __init__(self, authors: Collection[Author], summaries: Summaries) -> None:
        exits, node_groups = summaries.exits, summaries.node_groups
        self.labels: dict[int, str] = {}  # for the ranks whose true numbers the log does not give
        self._ranks_in: dict[Group, set[int]] = defaultdict(set)
        self._offsets: dict[Group, set[int]] = defaultdict(set)  # from a local rank to the global one
        with_locals = {one.group for one in authors if one.local is not None}
        named: list[Author | Exit] = [*authors, *exits]
        for one in named:
            if one.rank is not None:
                self._ranks_in[one.group].add(one.rank)
                self._offsets[one.group] |= set() if one.local is None else {one.rank - one.local}
        self._nodes = with_locals | node_groups | {group for group, own in self._ranks_in.items() if len(own) > 1}
        self._has_one_node = len(with_locals | node_groups) <= 1 and set().union(*self._offsets.values()) <= {0}
        # A single file with no prefixes may mix many ranks. If there are several such files, each counts as one rank.
        self._has_several_groups = len({one.group for one in authors}) > 1
        self._has_tasks = any(one.task is not None for one in authors)
        self._has_prefixes = any(one.process or one.rank is not None for one in authors)
        self._tasks_are_nodes = bool(node_groups or with_locals)
        self._made_up: dict[str, int] = {}
        known = [number for one in named for number in (one.rank, one.task, one.local) if number is not None]
        self._next = max(known, default=-1) + 1

    def of_author(self, author: Author) -> int | None:
        """None if its lines may be any rank's, or the launcher's."""
        (node, task), ranks = author.group, self._ranks_in.get(author.group, ())
        if author.rank is not None:
            return author.rank
        if author.local is not None:
            return self._of_local(author.group, author.local)
        if author.process:
            return self._make_up(author.process)
        if author.group in self._nodes:
            return None
        if task is not None:
            return min(ranks, default=task)
        if not self._has_several_groups or self._has_tasks or (self._has_prefixes and not ranks):
            return None
        return min(ranks) if ranks else self._make_up(node)

    def of_exit(self, exit_: Exit) -> int | None:
        if exit_.rank is not None:
            return exit_.rank
        if exit_.local is not None:
            return self._of_local(exit_.group, exit_.local)
        if exit_.task is None or self._tasks_are_nodes or ("", exit_.task) in self._nodes:
            return None
        return min(self._ranks_in.get(("", exit_.task), ()), default=exit_.task)

    def _of_local(self, group: Group, local: int) -> int | None:
        if offsets := self._offsets.get(group):
            return min(offsets) + local if len(offsets) == 1 else None  # two offsets mean two nodes' lines, mixed
        if self._has_one_node:
            return local
        node, task = group
        return self._make_up(f"local rank {local} of {node.rstrip('/') if task is None else f'task {task}'}")

    def _make_up(self, label: str) -> int:
        if label not in self._made_up:
            self._made_up[label], self.labels[self._next] = self._next, label
            self._next += 1
        return self._made_up[label]
