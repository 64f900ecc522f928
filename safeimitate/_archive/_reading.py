"""What every reader shares: the limit on sizes, and errors that name the file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

MAX_BYTES = 16 * 2**30
"""The limit on a file's size, and on the total size of the arrays that it declares."""
ZIP = b"PK\x03\x04"


class FileError(ValueError):
    """A file cannot be read; the message names it."""


class InputError(ValueError):
    """A base for errors that :func:`reading` passes on, rather than reporting them as damage."""


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn whatever goes wrong while parsing ``path`` into a :class:`FileError` that names it."""
    try:
        yield
    except (FileError, ImportError, Warning):
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise FileError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from error
    except MemoryError as error:
        raise FileError(f"Cannot read {path}: its data do not fit in memory. Split it up.") from error
    except Exception as error:  # on damaged bytes, the parsers raise nearly every type there is
        if type(error) is ValueError or isinstance(error, InputError):
            raise FileError(f"Cannot read {path}. {error}") from error
        raise FileError(
            f"Cannot read {path}. It is damaged ({type(error).__name__}: {error}). Restore it from a copy."
        ) from error


def check_size(size: int, what: str, limit: int = MAX_BYTES) -> None:
    """Refuse a size in bytes that is past the limit."""
    if size > limit:
        raise ValueError(f"{what} takes {size:,} bytes, past the limit of {limit:,}. Use smaller files.")


def first_bytes(path: str | os.PathLike[str]) -> bytes:
    """The bytes that tell a file's format, once the file is known to be ordinary and within the limit."""
    check_size(os.stat(path).st_size, "The file")
    if not os.path.isfile(path):
        raise ValueError("It is a folder, a pipe or a device. Give the name of a file.")
    with open(path, "rb") as file:
        return file.read(8)


def is_pickle(start: bytes) -> bool:
    """Whether a file's first bytes are those of a binary pickle."""
    return start[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
