"""Follows a tutorial as its reader would, in the working folder, with the `python` and `rankpump` that are on PATH.

Usage: tutorial.py PAGE
"""

import re
import subprocess
import sys
from pathlib import Path

STEP = re.compile(r"(?:^Save this as `(\S+)`:\n\n```python|^```console)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def differences(shown, printed):
    """Ranks run at once, so lines may come in any order. In a line, `...` is any text. Alone, it is any other lines."""
    missing, left = [], list(printed)
    for line in (line for line in shown if line.strip() != "..."):
        pattern = re.compile(".*".join(map(re.escape, line.split("..."))))
        if (match := next(filter(pattern.fullmatch, left), None)) is None:
            missing.append(line)
        else:
            left.remove(match)
    return missing, [] if "..." in map(str.strip, shown) else left


def follow(page):
    steps = STEP.findall(text := Path(page).read_text("utf-8"))
    assert 0 < len(steps) == len(re.findall(r"(?m)^```\w", text)), "some block is neither a file nor a command"
    for name, block in steps:
        if name:
            Path(name).write_text(block, "utf-8")
            continue
        for command, *shown in map(str.splitlines, re.split(r"(?m)^\$ ", block)[1:]):
            done = subprocess.run(["sh", "-c", f"exec 2>&1; {command}"], capture_output=True, text=True, timeout=240)
            missing, extra = differences(shown, done.stdout.splitlines())
            assert not (missing or extra), f"$ {command}\n{done.stdout}\nmissing: {missing}\nnot shown: {extra}"


if __name__ == "__main__":
    follow(sys.argv[1])
