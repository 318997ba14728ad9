"""The examples, and the code in the README and docs/, do what they say."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tutorial
from support import PATIENCE, ROOT, WINDOWS, both_engines, command, unix_only

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block is followed by what it prints, in any order, if the page shows that.
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
BLOCKS = [
    pytest.param(*block, id=f"{page.stem}-{number}")
    for page in PAGES
    if not page.name.startswith("tutorial")  # their blocks depend on each other
    for number, block in enumerate(BLOCK.findall(page.read_text("utf-8")))
]


def output_of(args, **options):
    done = subprocess.run(args, capture_output=True, encoding="utf-8", timeout=PATIENCE, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@both_engines
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ports_through_files", ["[0] got task 0", "[1] got task 1", "[2] got task 2"]),
        ("splits_with_barrier", ["totals: [3, 30]"]),
        ("elastic", ["    stderr: no GPU for me", "[1] trained with 2 ranks", "final size: 2"]),
        ("with_asyncio", ["best: 0.0"]),
        ("multiprocessing_server", ["worker0 | model loaded", "worker1 | model loaded", "answers: [0, 1, 4, 9]"]),
        ("asyncio_children", ["migration | no such table", "rank 0: stopped by the launcher"]),
        ("into_logging", ["INFO backup: 100% copied", "INFO launcher: the backup ended with code 0"]),
        ("one_log_file", ["trainer stdout: epoch 1", "evaluator stderr: the loss is high"]),
        ("sweep", ["rate 1 failed: AssertionError: diverged", "best rate: 0.1"]),
    ],
)
def test_example(name, expected):
    assert set(expected) <= set(output_of([sys.executable, ROOT / "examples" / f"{name}.py"]))


@both_engines
@pytest.mark.long
def test_the_fixture_attaches_only_the_failing_tests_output():
    Path("test_servers.py").write_bytes((ROOT / "examples" / "pytest_servers.py").read_bytes())
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    assert "1 failed, 1 passed" in done.stdout
    attached = done.stdout.partition("Captured servers call")[2].partition("\n=")[0].splitlines()[1:]
    assert [line.partition(" | ")[0] for line in attached] == ["files", "files"]
    assert '"GET /missing HTTP/1.1" 404' in attached[-1]


@both_engines
def test_the_demo():
    done = command("run", "-n", 3, sys.executable, ROOT / "examples" / "train.py")
    assert done.returncode == 0
    assert done.stdout.count("the slope is 3.000\n") == 3


@pytest.mark.parametrize(("language", "code", "shown"), BLOCKS)
def test_code_in_the_docs(language, code, shown, monkeypatch):
    if language == "python":
        Path("example.py").write_text(code, "utf-8")
        printed = output_of([sys.executable, "example.py"])
    elif WINDOWS:
        pytest.skip("the docs' commands are for a POSIX shell")
    else:
        monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
        lines = code.splitlines()
        printed = output_of(
            ["sh", "-c", "exec 2>&1\n" + "\n".join(line[2:] for line in lines if line[:2] == "$ ") + "\n:"]
        )
        shown = "\n".join(line for line in lines if line[:2] != "$ ")
    assert not shown or sorted(printed) == sorted(shown.splitlines())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_named_tests_exist(page):
    text = page.read_text("utf-8")
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []


@both_engines
@unix_only("POSIX shell")
def test_the_launcher_tutorial(monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    tutorial.follow(ROOT / "docs" / "tutorial-launcher.md")


def test_the_page_of_flags_is_what_make_docs_would_write_and_has_every_flag():
    page = (ROOT / "docs" / "flags.md").read_text("utf-8")
    assert output_of([sys.executable, ROOT / "scripts" / "flags_page.py"]) == page.splitlines()
    helps = "".join(command(action, "--help").stdout for action in ("run", "follow", "logs", "report"))
    assert [flag for flag in re.findall(r"(?m)^  (--[a-z-]+)", helps) if f"`{flag}" not in page] == []


def test_the_reference_has_every_public_name_with_a_link_to_its_source():
    import rankpump

    links = dict(re.findall(r"(?m)^- \[`(\w+)`\]\((.+?)\)", (ROOT / "docs" / "reference.md").read_text("utf-8")))
    assert sorted(links) == sorted(rankpump.__all__)
    for name, path in links.items():
        assert re.search(rf"(?m)^(class|def) {name}\b", (ROOT / "docs" / path).read_text("utf-8")), name
