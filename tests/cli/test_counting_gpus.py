"""`-n auto` on hosts whose GPUs cannot be counted. Files and the platform's name stand in for those hosts."""

import glob
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from rankpump._cli import ranks_to_run
from rankpump._cli.arguments import parse
from rankpump._os import processors


@pytest.fixture(autouse=True)
def _host_without_gpus(monkeypatch):
    os.mkdir("dev")
    monkeypatch.setenv("PATH", os.getcwd())
    monkeypatch.setattr(processors, "sys", SimpleNamespace(platform="freebsd"))
    monkeypatch.setattr(processors, "glob", SimpleNamespace(glob=lambda pattern: glob.glob(pattern.lstrip("/"))))


def count(*flags):
    return ranks_to_run.count(parse(["run", *flags, "train.py"]))


def test_without_a_sign_of_gpus_auto_takes_the_cores():
    assert count("-n", "auto") == os.cpu_count()


@pytest.mark.parametrize("word", ["auto", "gpu"])
@pytest.mark.parametrize(("device", "kind"), [("kfd", "AMD"), ("nvidia3", "NVIDIA"), ("accel0", "accelerators")])
def test_gpus_that_nothing_lists_call_for_a_number(word, device, kind):
    Path("dev", device).touch()
    with pytest.raises(ValueError, match=f"-n {word} cannot count.*this host has {kind}.*give a number"):
        count("-n", word)
    assert count("-n", word, "--env", "HIP_VISIBLE_DEVICES=0,1,2") == 3
    assert count("-n", "cpu") == os.cpu_count()


def test_a_mac_calls_for_a_number():
    processors.sys.platform = "darwin"
    with pytest.raises(ValueError, match=r"a Mac.*give a number, or -n cpu"):
        count("-n", "auto")
    assert count("-n", "cpu") == os.cpu_count()
