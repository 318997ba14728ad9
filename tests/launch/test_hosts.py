"""Host lists and host files. tests/cluster runs jobs on real servers."""

from pathlib import Path

import pytest

from rankpump import Job, run
from rankpump._launch.hosts import Host, parse_file, parse_list, rank_counts
from support import unix_only

TYPED = "# rack 1\nnode1 slots=2   # fast\n\n  ada@node2:4\nnode[08-09]\n10.0.0.1\tmax-slots = 3\n"
MEANT = [Host("node1", None, 2), Host("node2", "ada", 4), Host("node08"), Host("node09"), Host("10.0.0.1", None, 3)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_host_file_is_read_however_it_was_saved(encoding, ending):
    Path("hosts").write_bytes(TYPED.rstrip().replace("\n", ending).encode(encoding))
    assert parse_file("hosts") == MEANT


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a, b", ["a", "b"]),
        ("n[1-2,7]x,m", ["n1x", "n2x", "n7x", "m"]),
        ("r[1-2]n[09-10]", ["r1n09", "r1n10", "r2n09", "r2n10"]),
        (["fe80::1", "[::1]:2"], ["fe80::1", "::1"]),
    ],
)
def test_lists_and_ranges_expand(text, names):
    assert [host.name for host in parse_list(text)] == names


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-oProxyCommand=touch", "not a host name"),
        ("a;reboot", "not a host name"),
        ("$(id)", "not a host name"),
        ("-l@b", "not a user name"),
        ("b c", "one host a line"),
        ("b 4 c 4", "one host a line"),
        ("b, 4", "a host and a count"),
        ("b:2 4", "one host a line"),
        ("b 22", "a port or a count"),
        ("b 0", "whole number from 1"),
        ("b port=2222", "cannot tell"),
        ("b user=-x", "not a user name"),
        ("b slots=0", "whole number from 1"),
        ("b slots=two", "whole number from 1"),
        ("b:2 slots=3", "different counts"),
        ("b:22", "a port or a count"),
        ("b:", "whole number from 1"),
        ("b[3-1]", "rising range"),
        ("b[1-2", "not a host name"),
        ("b[1-9999][1-9999]", "more than"),
        ("First:2", "listed on line 1"),
        ("ada@first", "listed on line 1"),
    ],
)
def test_an_unclear_line_is_refused_with_its_number(line, message):
    Path("hosts").write_text(f"first\n\n{line}\n")
    with pytest.raises(ValueError, match=f"hosts, line 3: .*{message}"):
        parse_file("hosts")


def test_a_file_without_hosts_is_refused():
    Path("hosts").write_text("# none\n")
    with pytest.raises(ValueError, match="names no host"):
        parse_file("hosts")


SCHEDULERS = {
    "PBS": "n1.cluster\nn1.cluster\nn1.cluster\nn2.cluster\nn2.cluster\n",
    "PBS, with chunks in turn": "n1\nn2\nn1\nn2\nN1\n",
    "LSF": "n1\nn1\nn1\nn2\nn2\n",
    "SGE": "n1 3 all.q@n1 UNDEFINED\nn2 2 all.q@n2 <NULL>\n",
    "SGE, with two queues and bound cores": "n1 2 a.q@n1 0,0:0,1\nn2 2 a.q@n2 0,0:0,1\nn1 1 b.q@n1 1,0\n",
    "two columns": "n1\t3\nn2 2\n",
}
OF_USERS = {
    "Open MPI": "n1 slots=3 max_slots=8\nn2 cpu=2\n",
    "MPICH": "n1:3 ifhn=n1-ib binding=user:0,2,1\nn2:2  # small\n",
    "DeepSpeed": "n1 slots=3\nn2 slots=2\n",
}


def sizes(text, n):
    Path("hosts").write_text(text)
    with Job(["true"], hostfile="hosts", sinks=[]) as job:
        return [
            (one.node, one.local_size) for one in job._supervisor.attempts.launcher.placements(n) if not one.local_rank
        ]


@unix_only("ssh launcher")
@pytest.mark.parametrize("kind", SCHEDULERS)
def test_a_schedulers_slots_count_unless_n_is_given(kind):
    assert sizes(SCHEDULERS[kind], None) == [(0, 3), (1, 2)]
    assert sizes(SCHEDULERS[kind], 1) == [(0, 1), (1, 1)]


@unix_only("ssh launcher")
@pytest.mark.parametrize("kind", OF_USERS)
def test_a_count_that_the_user_wrote_wins_over_n(kind):
    assert sizes(OF_USERS[kind], None) == sizes(OF_USERS[kind], 1) == [(0, 3), (1, 2)]


def test_mpis_ways_to_name_a_user_work():
    Path("hosts").write_text("a:2 user=Ada\nb username=bob\n")
    assert [host.target for host in parse_file("hosts")] == ["Ada@a", "bob@b"]


@pytest.mark.parametrize(
    ("lines", "limit"),
    [
        (["n[1-100000]"] * 300, "more than 1,000,000 times"),
        (["a[1-60000]", "b[1-60000]"], "more than 100,000 hosts"),
        ([",".join(f"n{number}" for number in range(100_001))], "more than 100,000 hosts"),
        (["n[1-10000]:4096"], "40,960,000 ranks in all, and the limit is 262,144"),
    ],
    ids=["entries", "hosts", "one long line", "ranks"],
)
def test_too_much_is_refused_with_the_limit(lines, limit):
    Path("hosts").write_text("\n".join(lines))
    with pytest.raises(ValueError, match=limit):
        parse_file("hosts")
    with pytest.raises(ValueError, match=limit):
        parse_list(lines)


@pytest.mark.parametrize(("line", "n"), [("n[1-10000]", 4096), ("n[1-10000] 4096", None)])
def test_the_limit_on_ranks_counts_what_n_makes_of_the_hosts(line, n):
    Path("hosts").write_text(line)
    hosts = parse_file("hosts")
    assert rank_counts(hosts, 2) == [2] * 10_000
    with pytest.raises(ValueError, match="the limit is 262,144"):
        rank_counts(hosts, n)


@unix_only("/dev/zero")
def test_an_endless_file_is_refused():
    with pytest.raises(ValueError, match="more than 64 MiB"):
        parse_file("/dev/zero")


@unix_only("ssh launcher")
def test_too_many_ranks_on_many_hosts_are_refused_before_any_is_placed():
    with pytest.raises(ValueError, match="262,144"):
        run(["true"], 4096, hosts="n[1-10000]", ssh="false")
