"""Measures every target, prints the tables of docs/performance.md, and checks that every line arrived."""

import argparse
import contextlib
import functools
import itertools
import json
import math
import os
import resource
import statistics
import subprocess
import sys
from pathlib import Path

import folders
import other_logs
from launchers import HERE, LIBRARY_SINKS, MODES, OURS, SHAPES, WORK, Work, command_lines, compiled, library_launcher
from measure import Paired, measure


def row(what, measured, target, is_met):
    print(f"| {what} | {measured} | {target} | {'not judged' if OPTIONS.tiny else 'met' if is_met else '**missed**'} |")


def sized(work):
    return work.tiny() if OPTIONS.tiny else work


def race(work, names, into="null", **more):
    work = sized(work)
    lines = {name: line for name, line in command_lines(work).items() if name in names}
    paired = Paired(lines | more, OPTIONS.rounds, into)
    counts = {measure(lines[name], "pipe").lines for name in OURS if name in lines}
    assert counts <= {work.ranks * work.lines}, f"lines went missing: {counts}"
    return paired


@functools.cache
def fastest_peer(work, into):
    """The name of the installed launcher that takes the least CPU for this work, by one run of each."""
    lines = command_lines(sized(work))
    costs = {"tuned": measure(lines["tuned"], into)}
    for name in lines.keys() - {"floor", "tuned", *OURS} if OPTIONS.all_peers else ():
        with contextlib.suppress(RuntimeError):  # it has failed, as some do with thousands of ranks
            costs[name] = measure(lines[name], into, limit=1.5 * costs["tuned"].wall + 1)
    return min(filter(costs.get, costs), key=lambda name: costs[name].cpu)


def against_floor(what, work, into, most, ours=None):
    """Prints a row with the peer's ratio beside ours. `ours` is a command line, if it is not the plain one."""
    peer = fastest_peer(work, into)
    paired = race(work, ("floor", peer) if ours else ("floor", peer, "rust"), into, **({"rust": ours} if ours else {}))
    ratio, mib = paired.ratio("rust", "floor"), paired.median("rust", "mib")
    measured = (
        f"{ratio:.2f} ({seconds(paired, 'rust', 'floor')}), {mib:.0f} MiB; {peer} {paired.ratio(peer, 'floor'):.1f}"
    )
    most_mib = 32 if work is WORK["wide"] else math.inf
    row(
        what,
        measured,
        f"{most} of the floor" + f", {most_mib} MiB" * (most_mib < math.inf),
        ratio <= most and mib <= most_mib,
    )


def seconds(paired, *names):
    return ", ".join(f"{name} {paired.median(name):.2f} s" for name in names)


def case(*arguments):
    command = [sys.executable, HERE / "library.py", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env={**os.environ, "RANKPUMP_ENGINE": "rust"}))


def cases(name, readers, work, most_rounds=3):
    """Rounds of each reader's figure. The peers are slow, and the ratios large."""
    work = sized(work)
    rounds = range(min(OPTIONS.rounds, most_rounds))
    return [{reader: case(name, reader, work.ranks, *work.command) for reader in readers} for _ in rounds]


def bulk():
    work = sized(WORK["bulk"])
    logged = command_lines(work, "--log-dir", "logs")["rust"]
    files = [compiled("files"), ".", str(work.ranks), str(work.lines * work.width)]
    paired = race(work, ("tuned", *OURS), logged=logged, files=files)
    against_floor("bulk: 64 ranks, 2 GB", WORK["bulk"], "null", 1.1)
    ratio = paired.ratio("logged", "rust", "files")
    measured = f"{ratio:.2f} ({seconds(paired, 'logged', 'files')})"
    row("bulk with `--log-dir`", measured, "1.2 of bulk plus a C loop that writes the files", ratio <= 1.2)
    ratio = paired.ratio("python", "tuned")
    measured = f"{ratio:.2f} ({seconds(paired, 'python', 'tuned')})"
    row("bulk on the Python engine", measured, "1.3 of the tuned loop", ratio <= 1.3)


def trickle():
    for into in ("file", "pipe"):
        against_floor(f"trickle: 256 ranks, 100 lines/s each, into a {into}", WORK["trickle"], into, 0.7)


def wide():
    against_floor("wide: 2,048 ranks", WORK["wide"], "null", 1.4)


def library():
    work = sized(WORK["wide"])
    peer = fastest_peer(WORK["wide"], "null")
    ours = {how: library_launcher(work, how) for how in ("add", "spawn")}
    assert {measure(line, "pipe").lines for line in ours.values()} == {work.ranks * work.lines}
    paired = race(work, {"floor", "tuned", peer}, **ours)
    for how, words, most in (("add", "`Popen` and `add`", 1.1), ("spawn", "`Pump.spawn`", 0.85)):
        ratio, beside = paired.ratio(how, "tuned"), f"{peer} {paired.ratio(peer, 'floor'):.1f}"
        measured = (
            f"{ratio:.2f} ({seconds(paired, how, 'tuned')}); {paired.ratio(how, 'floor'):.1f} of the floor, {beside}"
        )
        row(f"2,048 ranks by {words}", measured, f"{most} of the tuned loop", ratio <= most)


def shapes():
    for name, (work, into) in SHAPES.items():
        against_floor(f"1 GB, {name}", work, into, 1.4 if "100 kB" in name else 1.6)


def modes():
    work = sized(WORK["modes"])
    for name, (flags, into, most) in MODES.items():
        ours = command_lines(work, *flags)["rust"]
        if "distinct" in name:  # each rank's lines have a length of their own
            own_width = f"exec {work.command[0]} {work.lines} $((72 + RANK)) {work.lines_per_write}"
            ours[-len(work.command) :] = ["sh", "-c", own_width]
        against_floor(name, WORK["modes"], into, most, ours)
        shown, total = measure(ours, "pipe").lines, work.ranks * work.lines
        if "equal" in name:
            row("The lines that it shows", f"{shown:,} of {total:,}", f"near {work.lines:,}", shown <= 1.5 * work.lines)
        else:
            assert shown == (work.lines if "json" in name else total), f"{name} showed {shown} lines"


def most_ranks():
    """They all run at once, and print two lines each. Merged streams take two open files a rank, and not three."""
    most = 20 if OPTIONS.tiny else min(10_000, (resource.getrlimit(resource.RLIMIT_NOFILE)[1] - 200) // 2)
    works = {size: Work(size, 2, 80, 1, 0 if OPTIONS.tiny else 1000 * most) for size in (most // 10, most)}
    paired = Paired({size: command_lines(work, "--merge-stderr")["rust"] for size, work in works.items()}, 1, "pipe")
    assert paired.line_counts() == {2 * size for size in works}
    cpu, memory = (paired.ratio(most, most // 10, field=field) for field in ("cpu", "mib"))
    measured = f"{cpu:.1f} times the CPU ({paired.median(most):.1f} s), {memory:.1f} times the memory"
    measured += f" ({paired.median(most, 'mib'):.0f} MiB)"
    row(f"{most:,} ranks at once, against {most // 10:,}", measured, "at most 10 times", max(cpu, memory) <= 10)


def busy():
    rounds = cases("beside_a_busy_thread", ("tuned", "run", "add"), WORK["busy"])
    for reader, name in (("run", "`run()`"), ("add", "`Popen` and `add`")):
        sooner = statistics.median(figures["tuned"] / figures[reader] for figures in rounds)
        measured = f"{sooner:.1f} times sooner ({statistics.median(figures[reader] for figures in rounds):.2f} s)"
        row(f"64 ranks beside a busy thread, by {name}", measured, "15 times sooner than the tuned loop", sooner >= 15)


def iteration():
    rounds = cases("lines_per_second", ("Lines", "queue", "Callback", "lock"), WORK["flood"])
    for ours, peer in (("Lines", "queue"), ("Callback", "lock")):
        ratio = statistics.median(figures[ours] / figures[peer] for figures in rounds)
        measured = f"{ratio:.1f} ({statistics.median(figures[ours] for figures in rounds) / 1e6:.1f} million lines/s)"
        row(f"`{ours}`", measured, f"3 times `readline` threads and a {peer}", ratio >= 3)


def latency():
    work = sized(WORK["trickle"])
    for reader, most in (("terminal", 10), ("Lines", 10), ("Callback", 10), ("pipe", 50)):
        delay = statistics.median(case("latency", reader, work.ranks, *work.command) for _ in range(OPTIONS.rounds))
        what = f"a {reader}" if reader.islower() else f"`{reader}`"
        row(
            f"From a write to {what}, in trickle", f"{delay:.1f} ms", f"{most} ms at the 99th percentile", delay <= most
        )


def idle():
    wakeups = case("idle_wakeups", *((4, 0.1) if OPTIONS.tiny else (1024, 5)))
    row("1,024 idle ranks", f"{wakeups} wake-ups in 5 s", "none", wakeups == 0)
    share = case("idle_files", *((4, 0.1) if OPTIONS.tiny else (1000, 10)))
    row("1,000 idle followed files", f"{share:.1%} of a core", "5%", share < 0.05)


def service():
    count, command = 20 if OPTIONS.tiny else 100_000, Work(1, 10).command
    plain = case("short_children", "subprocess", max(10, count // 10), *command)[-1][0] * 10
    for reader, words in (("console", ""), ("logs", ", with a `LogDir`")):
        (first_time, first_size), *_, (earlier, _), (total, last_size) = case("short_children", reader, count, *command)
        growth, slowing = last_size - first_size, (total - earlier) / first_time
        measured = f"{first_size:.1f} MiB after the first tenth, {last_size:.1f} at the end; the last tenth takes"
        measured += f" {slowing:.2f} of the first's time; {total:.0f} s, {total / plain:.1f} of a `communicate` loop"
        row(f"100,000 short children, forgotten{words}", measured, "flat and linear", growth < 2 and slowing < 1.3)


def log_file():
    for name in ("flood", "trickle"):
        work = sized(WORK[name])
        lines = {sink: library_launcher(work, "spawn", sink) for sink in LIBRARY_SINKS}
        paired = Paired(lines, OPTIONS.rounds, "file")
        assert paired.line_counts("Console", "LogFile") == {work.ranks * work.lines}
        for sink, words in (("LogFile", ""), ("rotating", " that rotates")):
            ratio = paired.ratio(sink, "Console")
            measured = f"{ratio:.2f} ({seconds(paired, sink, 'Console')})"
            row(f"A dated `LogFile`{words}, in {name}", measured, "1.3 of a plain `Console`", ratio <= 1.3)


def own_sinks():
    count, command = 20 if OPTIONS.tiny else 10_000, Work(1, 10).command
    first, *_, last = case("children_of_many_threads", count, *command)
    measured = "; ".join(f"{name}: {first[name]:.4g} to {last[name]:.4g}" for name in first)
    is_flat = last["MiB"] < first["MiB"] + 3 and all(last[name] <= first[name] for name in ("threads", "descriptors"))
    row("64 threads with sinks of their own, after 2,000 and 10,000 children", measured, "flat", is_flat)


def waiters():
    most = 20 if OPTIONS.tiny else 3000

    def growth(*name):
        rounds = [[case(*name, size) for size in (most // 10, most)] for _ in range(OPTIONS.rounds)]
        ratio = statistics.median(large / small for small, large in rounds)
        return ratio, f"{ratio:.1f} times the CPU ({statistics.median(large for _, large in rounds):.2f} s)"

    for how in ("tasks", "threads"):
        ratio, measured = growth("waiters", how)
        measured += f"; bare threads, {growth('bare_threads')[1]}" if how == "threads" else ""
        row(f"3,000 ranks against 300, with {how} that each wait for one", measured, "about 10 times", ratio <= 12)


def start():
    lines = {
        "bare": [sys.executable, "-c", "pass"],
        "import": [sys.executable, "-c", "import rankpump"],
        "names": [sys.executable, "-c", "from rankpump import Console, Pump"],
        "run": [str(Path(sys.executable).with_name("rankpump")), "run", "-n", "1", "true"],
    }
    paired = Paired(lines, OPTIONS.rounds * 8)
    targets = {"import rankpump": ("import", 3), lines["names"][2]: ("names", 3), "rankpump run -n 1 true": ("run", 5)}
    for text, (name, most) in targets.items():
        ratio, time = paired.ratio(name, "bare", field="wall"), paired.median(name, "wall")
        row(f"`{text}`", f"{ratio:.1f} ({time * 1000:.0f} ms)", f"{most} times `python -c pass`", ratio <= most)


def scaling():
    names = ("floor", "tuned", *OURS)
    by_ranks = {ranks: race(WORK["wide"]._replace(ranks=ranks), names) for ranks in (41, 409, 1024, 4096)}
    by_bytes = {lines * 64 * 80: race(Work(64, lines), names) for lines in (4000, 40_000, 400_000)}
    small, large = list(by_bytes.values())[1:]
    growth, before, after = (
        large.median("rust") / small.median("rust"),
        *(size.median("rust", "mib") for size in (small, large)),
    )
    measured = f"{growth:.1f} times the CPU; {before:.0f} to {after:.0f} MiB"
    # The queue, which either run may or may not fill, is 8 MiB.
    row("Ten times the output", measured, "CPU at most linear; memory flat", growth <= 10 and after <= before + 8)
    if OPTIONS.plot:
        from plot import plot

        plot(OPTIONS.plot, {"ranks": by_ranks, "bytes": by_bytes}, names)


def log_folders():
    for found in itertools.chain(folders.writing(sized, OPTIONS.rounds), folders.reading(sized, OPTIONS.rounds)):
        row(*found)


def reports():
    for found in other_logs.reading(sized, OPTIONS.rounds):
        row(*found)


def slow_logs():
    for found in folders.line_by_line(sized, OPTIONS.rounds):
        row(*found)


def peers():
    names = ("flood", "lines", "trickle")
    costs = {}
    for name in names:
        work = sized(WORK[name])
        for launcher, line in command_lines(work).items():
            if not OPTIONS.tiny or launcher in ("floor", "tuned", "threads", "asyncio", *OURS):
                cost = costs.setdefault(launcher, {})[name] = measure(line, "pipe", limit=OPTIONS.limit)
                assert launcher not in OURS or cost.lines == work.ranks * work.lines

    def cell(cost, name):
        if not cost:
            return f"over {OPTIONS.limit} s"
        share = cost.lines / (sized(WORK[name]).ranks * sized(WORK[name]).lines)
        return f"{cost.cpu / costs['floor'][name].cpu:.1f}" + ("" if share == 1 else f" ({share:.1%} of the lines)")

    print(f"\n| Launcher | {' | '.join(names)} |\n|---|---|---|---|")
    for launcher, found in costs.items():
        print(f"| {launcher} | {' | '.join(cell(found[name], name) for name in names)} |")


PARTS = {
    part.__name__: part
    for part in (
        bulk,
        trickle,
        wide,
        library,
        most_ranks,
        shapes,
        modes,
        busy,
        iteration,
        latency,
        idle,
        service,
        log_file,
        own_sinks,
        waiters,
        start,
        scaling,
        log_folders,
        slow_logs,
        reports,
        peers,
    )
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--limit", type=int, default=10, help="seconds that each of the peers gets")
parser.add_argument("--tuned-only", action="store_true", help="take the tuned loop for the fastest peer, unseen")
parser.add_argument("--plot", metavar="FILE.svg", help="where `scaling` draws its plots")
parser.add_argument("--tiny", action="store_true", help="once, with almost no work, to see that it all runs")
OPTIONS = parser.parse_args()
OPTIONS.all_peers = not (OPTIONS.tiny or OPTIONS.tuned_only)
OPTIONS.rounds = 1 if OPTIONS.tiny else OPTIONS.rounds

hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 32_768), hard_limit))  # the peers do not raise their own
sys.stdout.reconfigure(line_buffering=True)
print("| Work | Measured | Target | |\n|---|---|---|---|")
for chosen in OPTIONS.parts or PARTS:
    PARTS[chosen]()
