"""What Jedi, pyright and mypy see of the package, from a user's own folder."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import jedi

import rankpump
from support import PATIENCE

PUBLIC = {name: getattr(rankpump, name) for name in rankpump.__all__}
# Each public method and property, and each function and class that users call.
MEMBERS = {
    f"{name}.{member}": value
    for name, kind in PUBLIC.items()
    if inspect.isclass(kind)
    for base in kind.__mro__
    if base.__module__.startswith("rankpump")
    for member, value in vars(base).items()
    if not member.startswith("_") and (inspect.isfunction(value) or isinstance(value, property))
}
CALLED = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}
CALLED |= {
    name: kind
    for name, kind in PUBLIC.items()
    if name == "Job" or name == "Pump" or rankpump.Sink in getattr(kind, "__mro__", ())[1:]
}
CALLED |= {name: value for name, value in MEMBERS.items() if inspect.isfunction(value)}

MISTAKES = """\
import rankpump
rankpump.Pump(engine="rsut")
rankpump.run(["x"], engine="rsut")
rankpump.Lines(streams="stdot")
rankpump.Lines(until="closed")
rankpump.Console(color="yes")
rankpump.Pump().say("x", "stdin")
rankpump.Pmup
"""
SOUND = """\
import concurrent.futures, multiprocessing, re
import rankpump
with rankpump.Pump(rankpump.Logging("x", contains=re.compile("y"), ranks=["web", 1]), engine="rust") as pump:
    rank = pump.start(multiprocessing.get_context("spawn").Process())
    concurrent.futures.ProcessPoolExecutor(initializer=pump.initializer())
    code: int | None = pump.wait()[rank].returncode
"""


def parameters(name):
    return [parameter for parameter in inspect.signature(CALLED[name]).parameters if parameter != "self"]


def revealing():
    called = (f"{name}.__init__" if inspect.isclass(value) else name for name, value in CALLED.items())
    return "import rankpump\n" + "".join(f"reveal_type(rankpump.{name})\n" for name in [*called, *PUBLIC])


def check_revealed(types):
    assert len(types) == len(CALLED) + len(PUBLIC)
    assert [text for text in types if text.endswith(('"Any"', '"Unknown"', '"object"', '"builtins.object"'))] == []
    for name, text in zip(CALLED, types, strict=False):
        assert [parameter for parameter in parameters(name) if f"{parameter}:" not in text] == [], text


def output_of(*args):
    for name, code in (("revealing", revealing()), ("mistakes", MISTAKES), ("sound", SOUND)):
        Path(f"{name}.py").write_text(code)
    command = [sys.executable, "-m", *args, "revealing.py", "mistakes.py", "sound.py"]
    return subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE, check=False).stdout


def test_jedi_completes_every_name_with_its_signature_and_docstring():
    def after(text):
        return jedi.Script(f"import rankpump\nrankpump.{text}", environment=jedi.InterpreterEnvironment())

    found = {completion.name: completion for completion in after("").complete() if completion.name[0] != "_"}
    assert set(found) - {"compat"} == set(PUBLIC)
    assert [name for name in PUBLIC if not found[name].docstring(raw=True, fast=False)] == []
    for name in CALLED:
        seen = {parameter.name for signature in after(f"{name}(").get_signatures() for parameter in signature.params}
        assert seen >= set(parameters(name)), name
    assert "forget" in [completion.name for completion in after("Pump().spawn([]).").complete()]


def test_mypy_sees_every_signature_and_refuses_wrong_choices():
    lines = output_of("mypy", "--strict").splitlines()
    check_revealed([line for line in lines if line.startswith("revealing.py")])
    errors = [line.split(":")[:2] for line in lines if ": error:" in line]
    assert errors == [["mistakes.py", str(number)] for number in range(2, 9)]


def test_pyright_does_too():
    notes = json.loads(output_of("pyright", "--outputjson", "--pythonpath", sys.executable))["generalDiagnostics"]
    check_revealed([note["message"] for note in notes if note["file"].endswith("revealing.py")])
    errors = {
        (Path(note["file"]).name, note["range"]["start"]["line"]) for note in notes if note["severity"] == "error"
    }
    assert errors == {("mistakes.py", number) for number in range(1, 8)}


def test_every_public_name_has_a_docstring_that_needs_no_other_file():
    docstrings = {name: value.__doc__ or "" for name, value in (PUBLIC | MEMBERS).items()}
    assert [name for name, text in docstrings.items() if not text or ".md" in text or "docs/" in text] == []


def test_mypy_refuses_a_mistyped_field_of_an_event_or_of_the_evidence():
    right = [
        "from rankpump._logdir.format.events import RankFinished",
        "from rankpump._model.events import StopBegan",
        "from rankpump._model.evidence import Evidence",
        "event: RankFinished",
        "rank: Evidence",
        "print(StopBegan(ranks=[1]), event.end.returncode, rank._replace(stopped=True).ending.peer_failure)",
    ]
    wrong = [
        "StopBegan(rank=[1])",
        "StopBegan(ranks='1')",
        "event.end.return_code",
        "rank._replace(stoped=True)",
        "rank._replace(killer='oom')",
        "rank.ending.peer_failure == 'gone'",
    ]
    Path("fields.py").write_text("\n".join(right + wrong))
    command = [sys.executable, "-m", "mypy", "--strict", "fields.py"]
    lines = subprocess.run(command, capture_output=True, text=True, timeout=4 * PATIENCE).stdout.splitlines()
    assert [(right + wrong)[int(line.split(":")[1]) - 1] for line in lines if ": error:" in line] == wrong
