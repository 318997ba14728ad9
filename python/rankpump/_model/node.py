"""A launcher's place in a job that has one launcher on each node."""

from typing import NamedTuple

_LONGEST_JOB_NAME = 100


class Node(NamedTuple):
    """This launcher's place among several that share one job."""

    number: int
    total: int
    job: str  # the same on all nodes, and fit to be a file's name
    is_job_unique: bool  # otherwise a later job may have the same name


def node_by_master(number: int, total: int, address: str, port: object) -> Node:
    """Names a job by its master, for launchers that have nothing else in common."""
    name = "".join(sign if sign.isalnum() or sign in ".-" else "_" for sign in f"{address}-{port}")
    return Node(number, total, name[-_LONGEST_JOB_NAME:], is_job_unique=False)
