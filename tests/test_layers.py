"""The public names, and the rule that no files import each other. `make lint` checks that rule for Python."""

import graphlib
import inspect
import re
import typing
from collections import Counter

import pytest

import rankpump
from rankpump import compat
from rankpump._cli.arguments import parse
from rankpump._job.job import DEFAULT_OPTIONS
from rankpump._launch.options import JobOptions
from support import ROOT

PUBLIC = {name: getattr(module, name) for module in (rankpump, compat) for name in module.__all__}


def functions_of(thing):
    if inspect.isfunction(thing):
        return [thing]
    members = (member for name, member in inspect.getmembers(thing) if name[0] != "_" or name.endswith("__"))
    return [function for member in members if inspect.isfunction(function := getattr(member, "fget", member))]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_annotation_of_a_public_name_can_be_resolved(name):
    typing.get_type_hints(PUBLIC[name])
    for function in functions_of(PUBLIC[name]):
        assert typing.get_type_hints(function).keys() == inspect.get_annotations(function).keys()


def test_the_hints_name_the_real_classes():
    import subprocess

    assert typing.get_origin(typing.get_type_hints(rankpump.Pump.add)["process"]) is subprocess.Popen
    assert typing.get_type_hints(rankpump.Pump.add)["return"] is rankpump.Rank


def test_public_classes_belong_to_the_package():
    homes = {name: thing.__module__ for name, thing in PUBLIC.items() if inspect.isclass(thing)}
    assert homes == dict.fromkeys(homes, "rankpump") | {"TailLog": "rankpump.compat"}


def rust_imports(source):
    """For each file, the files that its paths and `mod` lines name. Unit tests are left out."""
    modules = {
        tuple(part for part in path.relative_to(source).with_suffix("").parts if part not in ("mod", "lib")): path
        for path in source.rglob("*.rs")
    }
    graph = {}
    for module, path in modules.items():
        code = re.sub(r"//.*", "", path.read_text("utf-8").partition("#[cfg(test)]\nmod ")[0])
        code = re.sub(
            r"(\w[\w:]*)::\{([^}]*)\}", lambda m: " ".join(f"{m[1]}::{x.strip()}" for x in m[2].split(",")), code
        )
        named = [(*module, child) for child in re.findall(r"\bmod (\w+);", code)]
        for start, rest in re.findall(r"\b(crate|super)((?:::\w+)+)", code):
            names = rest.split("::")[1:]
            if start == "super" and names[0] in ("os", "exit"):  # sys/mod.rs gives the platform's files these names
                named += [
                    other
                    for other in modules
                    if other[1:] and re.match("exit_" if names[0] == "exit" else "unix|windows", other[1])
                ]
            else:
                named.append((*(module[:-1] if start == "super" else ()), *names))
        owners = (max((other for other in modules if name[: len(other)] == other), key=len) for name in named)
        graph[module] = {owner for owner in owners if owner != module} if path.stem != "tests" else set()
    return graph


def test_no_rust_files_import_each_other():
    graph = rust_imports(ROOT / "src")
    assert ("queue", "batch") in graph[("shared",)]
    graphlib.TopologicalSorter(graph).prepare()


SOURCES = {
    path.relative_to(ROOT / "python/rankpump").as_posix(): path.read_text("utf-8")
    for path in (ROOT / "python/rankpump").rglob("*.py")
}


def test_only_the_lowest_layers_ask_which_system_this_is():
    asking = {
        name
        for name, text in SOURCES.items()
        if re.search(r"sys\.platform|os\.name\b|import platform|hasattr\((os|signal),", text)
    }
    assert "_os/files.py" in asking
    assert {name for name in asking if not name.startswith(("_os/", "_engine/python/sys/"))} == set()


def test_no_two_classes_of_the_facade_have_one_name():
    facade = (text for name, text in SOURCES.items() if not name.startswith("_engine/"))
    names = Counter(name for text in facade for name in re.findall(r"^class ([A-Z]\w+)", text, re.MULTILINE))
    assert names["Pump"] == 1
    assert [name for name, count in names.items() if count > 1] == []


def keywords_of(function):
    parameters = inspect.signature(function).parameters.items()
    return {name: (one.default, one.annotation) for name, one in parameters if name not in ("self", "n")}


def test_run_and_job_have_the_same_keywords():
    assert keywords_of(rankpump.run) == keywords_of(rankpump.Job.__init__)


def test_every_keyword_reaches_the_options_and_most_have_a_flag():
    keywords = keywords_of(rankpump.run).keys() - {"args", "sinks"}
    assert vars(JobOptions(DEFAULT_OPTIONS | {"args": ["true"]})).keys() >= keywords
    assert keywords - vars(parse(["run", "true"])).keys() == {"cwd", "check", "handle_signals"}


def test_the_reference_links_each_name_to_the_file_that_defines_it():
    page = (ROOT / "docs/reference.md").read_text("utf-8")
    files = dict(re.findall(r"\[`(\w+)`\]\(\.\./python/rankpump/(.+?)\)", page))
    assert files.keys() == set(rankpump.__all__)
    assert [name for name, file in files.items() if not re.search(rf"(?m)^(class|def) {name}\b", SOURCES[file])] == []
