"""What the readers of logs offer, whatever the file."""

from typing import Any, Protocol

import numpy as np

from ..._archive import InputError


class TextError(InputError):
    """A column holds no numbers at all, as opposed to numbers with a mistake among them."""


class BlankError(TextError):
    """A column is blank in every row."""


class Log(Protocol):
    """Named columns, converted on demand."""

    names: list[str]

    def column(self, name: str) -> Any:
        """A column, still in Arrow's form."""

    def numbers(self, name: str) -> np.ndarray:
        """A column's numbers, with one row per step. They may be read-only."""

    def labels(self, name: str) -> np.ndarray:
        """A column of episode numbers or names."""
