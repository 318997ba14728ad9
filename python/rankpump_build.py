"""The build backend: maturin where there is cargo, and hatchling for a pure wheel where there is none.

maturin alone cannot make a pure wheel. RANKPUMP_BUILD=rust or python forces one or the other.
"""

from __future__ import annotations

import importlib
import os
import shutil
import sys
from typing import Any

_MATURIN = "maturin>=1.9.4,<2"

_Settings = dict[str, Any] | None


def _choice() -> str:
    choice = os.environ.get("RANKPUMP_BUILD") or "auto"
    if choice not in ("auto", "rust", "python"):
        raise SystemExit(f"RANKPUMP_BUILD must be auto, rust or python, not {choice!r}")
    if choice == "python" or shutil.which("cargo"):
        return choice
    if choice == "rust":
        raise SystemExit("RANKPUMP_BUILD=rust needs cargo, which is not on PATH")
    return "python"


def _call(backend: str, hook: str, *arguments: object) -> Any:
    return getattr(importlib.import_module(backend), hook)(*arguments)


def _build(hook: str, folder: str, settings: _Settings) -> str:
    if (choice := _choice()) != "python":
        os.environ["MATURIN_NO_INSTALL_RUST"] = os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"
        try:
            return str(_call("maturin", hook, folder, settings))
        except (Exception, SystemExit) as error:
            if choice == "rust":
                raise
            print(f"rankpump: the Rust build failed ({error})", file=sys.stderr)
    print("rankpump: building without the Rust engine; the Python engine will be used", file=sys.stderr)
    return str(_call("hatchling.build", hook, folder, settings))


def get_requires_for_build_wheel(config_settings: _Settings = None) -> list[str]:
    # Not in pyproject.toml: where maturin has no wheel, installing it needs cargo too.
    return [] if _choice() == "python" else [_MATURIN]


def get_requires_for_build_editable(config_settings: _Settings = None) -> list[str]:
    return [*get_requires_for_build_wheel(), *_call("hatchling.build", "get_requires_for_build_editable")]


def build_wheel(wheel_directory: str, config_settings: _Settings = None, metadata_directory: str | None = None) -> str:
    return _build("build_wheel", wheel_directory, config_settings)


def build_editable(
    wheel_directory: str, config_settings: _Settings = None, metadata_directory: str | None = None
) -> str:
    return _build("build_editable", wheel_directory, config_settings)


def build_sdist(sdist_directory: str, config_settings: _Settings = None) -> str:
    return str(_call("hatchling.build", "build_sdist", sdist_directory, config_settings))
