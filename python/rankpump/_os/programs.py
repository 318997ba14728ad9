"""Finds a program as a shell would, and says why one that exists cannot start."""

import errno
import os
import sys
from collections.abc import Mapping

_FIRST_LINE_SIZE = 256  # Linux reads no more of a #! line


def find(name: str, search_path: str, cwd: str | None) -> str:
    """Looks as `execvp` would in `cwd`. The path that it gives may be relative to that."""
    refusal = OSError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    for folder in [""] if os.sep in name else search_path.split(os.pathsep):
        path = os.path.join(cwd or "", folder, name)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return os.path.join(folder or os.curdir, name) if os.sep not in name else name
        if os.path.isfile(path) or (os.sep in name and os.path.exists(path)):
            refusal = OSError(errno.EACCES, f"Permission denied: {_why_not_executable(path)}", name)
        elif os.path.islink(path) and refusal.errno == errno.ENOENT:
            refusal.strerror = f"it is a link to {os.readlink(path)}, which does not exist"
    if refusal.errno == errno.ENOENT and os.path.isfile(os.path.join(cwd or "", name)):
        refusal.strerror = f"it is not on PATH; for the file in the working folder, write ./{name}"
    raise refusal


def find_on_windows(name: str, env: Mapping[str, str] | None) -> str | None:
    """`CreateProcess` looks beside our own program first. In a virtual environment that gives the base Python."""
    search_path = next((value for key, value in (env or {}).items() if key.upper() == "PATH"), None)
    folders = [".", *(search_path or os.environ.get("PATH", "")).split(os.pathsep)]
    file_name = name if name.lower().endswith((".exe", ".com")) else f"{name}.exe"
    paths = (os.path.join(folder.strip('"'), file_name) for folder in folders)
    return None if os.path.dirname(name) else next(filter(os.path.isfile, paths), None)


def add_cause(error: OSError, name: str, search_path: str, cwd: str | None) -> None:
    """Rewords an error of `exec`, which blames the program itself for whatever is wrong with its interpreter."""
    if error.errno in (errno.ENOENT, errno.ENOEXEC, errno.EACCES):
        try:
            with open(os.path.join(cwd or "", find(name, search_path, cwd)), "rb") as file:
                error.strerror = _what_is_wrong(file.readline(_FIRST_LINE_SIZE), error.errno) or error.strerror
        except OSError as refusal:
            error.strerror = refusal.strerror if refusal.errno == error.errno else error.strerror


def _why_not_executable(path: str) -> str:
    if os.path.isdir(path):
        return "it is a folder"
    if sys.platform == "linux" and os.statvfs(path).f_flag & os.ST_NOEXEC:
        return "its file system is mounted noexec"
    return "it is not marked as executable; chmod +x does that"


def _what_is_wrong(first_line: bytes, number: int) -> str | None:
    if first_line.startswith(b"\x7fELF"):
        causes = {
            errno.ENOENT: "the loader that it was linked for is missing",
            errno.ENOEXEC: "it is for another machine",
        }
        return causes.get(number)
    if first_line.startswith(b"\xef\xbb\xbf#!"):
        return "a byte order mark stands before its #! line: save it as UTF-8 without one"
    if not first_line.startswith(b"#!"):
        return "it has no #! line: add one, or name its interpreter" if number == errno.ENOEXEC else None
    interpreter = os.fsdecode(first_line[2:].replace(b"\t", b" ").strip(b" \n").partition(b" ")[0])
    if interpreter.endswith("\r"):
        return "its #! line ends in CRLF: save it with Unix line endings"
    return f"its interpreter {interpreter!r} {'does not exist' if number == errno.ENOENT else 'cannot be run'}"


def can_run_itself(script: str, search_path: str) -> bool:
    """Says whether it is executable and has a #! line. Some file systems mark every file as executable."""
    if sys.platform == "win32":
        return False
    try:
        with open(find(script, search_path, None), "rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False
