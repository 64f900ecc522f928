"""Packages that only some formats need."""

import importlib
from typing import Any


def optional(module: str) -> Any:
    """Import a package of the extra ``formats``, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"This format needs {module}: install the extra 'formats'.") from error
