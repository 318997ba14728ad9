"""Measures this tree and another commit in turn, on the work of run.py, and says which rows have got worse."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
from pathlib import Path

from launchers import BUILD, HERE, SHAPES, WORK
from measure import measure

WORSE = 1.1
START_UP_ALLOWANCE = 10  # ms


def install(commit):
    """Builds the commit into an environment of its own, once. Returns the folder of its programs."""
    name = subprocess.check_output(["git", "rev-parse", "--short", commit], cwd=HERE, text=True).strip()
    programs = BUILD / name / "bin"
    if not (programs / "rankpump").exists():
        subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
        source = f"git+{HERE.parent.as_uri()}@{name}"
        subprocess.run([programs / "python", "-m", "pip", "install", "--quiet", source], check=True)
    return programs


def sized(work):
    return work.tiny() if OPTIONS.tiny else work


def command(work, *flags, into="null", engine="rust", with_memory=False):
    def run(programs):
        chosen = sized(work)
        line = [programs / "rankpump", "run", "-n", str(chosen.ranks), "--engine", engine, *flags, *chosen.command]
        cost = measure(line, into)
        return {"s of CPU": cost.cpu, "MiB": cost.mib} if with_memory else {"s of CPU": cost.cpu}

    return run


def library(unit, *arguments, work=None, convert=float):
    def run(programs):
        given = [*arguments, sized(work).ranks, *sized(work).command] if work else arguments
        line = [programs / "python", HERE / "library.py", *map(str, given)]
        output = subprocess.check_output(line, env={**os.environ, "RANKPUMP_ENGINE": "rust"})
        return {unit: convert(json.loads(output))}

    return run


def start_up(program, *arguments):
    return lambda programs: {"ms": 1000 * measure([programs / program, *arguments]).wall}


def rows():
    """Each row's name, how many times the usual rounds it gets, and its measurement. Less is always better."""
    idle = [(4, 0.1)] * 2 if OPTIONS.tiny else [(1024, 2), (1000, 3)]
    yield "bulk", 1, command(WORK["bulk"])
    yield "bulk with `--log-dir`", 1, command(WORK["bulk"], "--log-dir", "logs")
    yield "bulk on the Python engine", 1, command(WORK["bulk"], engine="python")
    yield "trickle", 1, command(WORK["trickle"])
    yield "wide", 1, command(WORK["wide"], with_memory=True)
    yield "4,096 ranks", 1, command(WORK["wide"]._replace(ranks=4096), with_memory=True)
    for name, (work, into) in SHAPES.items():
        yield f"1 GB, {name}", 1, command(work, into=into)
    for reader in ("run", "add"):
        yield f"busy thread, by `{reader}`", 1, library("s", "beside_a_busy_thread", reader, work=WORK["busy"])
    for sink in ("Lines", "Callback"):
        yield (
            f"`{sink}`",
            1,
            library("ns a line", "lines_per_second", sink, work=WORK["flood"], convert=lambda n: 1e9 / n),
        )
    yield "latency", 1, library("ms", "latency", "terminal", work=WORK["trickle"])
    yield "idle ranks", 0, library("wake-ups", "idle_wakeups", *idle[0])
    yield "idle followed files", 0, library("% of a core", "idle_files", *idle[1], convert=lambda share: 100 * share)
    yield "start-up: `import rankpump`", 8, start_up("python", "-c", "import rankpump")
    yield "start-up: `Console, Pump`", 8, start_up("python", "-c", "from rankpump import Console, Pump")
    yield "start-up: `run -n 1 true`", 8, start_up("rankpump", "run", "-n", "1", "true")


def compare(name, rounds, run):
    pairs = []
    for number in range(rounds):
        order = (0, 1) if number % 2 else (1, 0)  # whichever runs second finds warmer caches
        figures = {side: run(SIDES[side]) for side in order}
        pairs.append((figures[0], figures[1]))
    for unit in pairs[0][0]:
        theirs, ours = (statistics.median(pair[side][unit] for pair in pairs) for side in (0, 1))
        if name.startswith("start-up"):
            more = statistics.median(new[unit] - old[unit] for old, new in pairs)
            change, is_worse = f"{more:+.1f} ms", more > START_UP_ALLOWANCE
        else:
            ratio = statistics.median((new[unit] + 1e-9) / (old[unit] + 1e-9) for old, new in pairs)
            change, is_worse = f"{ratio:.2f}", ratio > WORSE
        verdict = "not judged" if OPTIONS.tiny else "**worse**" if is_worse else ""
        print(f"| {name}, {unit} | {theirs:.3g} | {ours:.3g} | {change} | {verdict} |", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("commit", help="or the folder that has an installation's `python` and `rankpump`")
parser.add_argument("only", nargs="*", metavar="TEXT", help="measure only the rows whose names have one of these")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--tiny", action="store_true", help="once, with almost no work, to see that it all runs")
OPTIONS = parser.parse_args()

hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 16_384), hard_limit))
other = Path(OPTIONS.commit).absolute() if os.path.isdir(OPTIONS.commit) else install(OPTIONS.commit)
SIDES = other, Path(sys.executable).parent
print(f"| Work | {OPTIONS.commit} | This tree | Change | |\n|---|---|---|---|---|")
for name, share, run in rows():
    if not OPTIONS.only or any(text in name for text in OPTIONS.only):
        compare(name, 1 if OPTIONS.tiny else max(1, share * OPTIONS.rounds), run)
