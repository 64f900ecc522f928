"""Logs that are text."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from ..._archive import InputError
from .._options import Options


class EncodingError(InputError):
    """A file's bytes are not text in the encoding given."""


@contextmanager
def open_text(path: Path, options: Options) -> Iterator[TextIO]:
    """The file, in the user's encoding and no other."""
    try:
        with open(path, encoding=options.encoding) as file:
            yield file
    except UnicodeError as error:
        raise EncodingError(
            f"It is in no known format, and is not {options.encoding.removesuffix('-sig')} text. If it is a "
            "log, give its encoding, such as encoding='cp1252' or encoding='utf-16'."
        ) from error
