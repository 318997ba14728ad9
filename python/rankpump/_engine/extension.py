"""Loads the Rust extension."""

import importlib
from typing import cast

from rankpump._engine.interface import Extension
from rankpump._results.errors import Error
from rankpump._version import VERSION

_NAME = "rankpump._rust"
_ADVICE = "reinstall rankpump, or choose the Python engine with RANKPUMP_ENGINE=python"


def load_extension() -> Extension | None:
    """None if this installation has none. A broken or stale one is an error."""
    try:
        extension = importlib.import_module(_NAME)
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == _NAME:
            return None
        raise Error(f"the Rust engine cannot be loaded ({error}): {_ADVICE}") from error
    if (version := getattr(extension, "VERSION", "unknown")) != VERSION:
        raise Error(f"the Rust engine is version {version}, but the package is {VERSION}: {_ADVICE}")
    return cast(Extension, extension)
