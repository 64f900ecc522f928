"""The file format of saved episodes and saved monitors.

An archive is an uncompressed zip of ``header.json`` and one ``.npy`` per array, so ``numpy.load`` opens
it too. The zip's comment is a CRC-32 of every byte before it.
"""

import json
import math
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

MAX_BYTES = 16 * 2**30
"""The limit on a file's size, and on the total size of the arrays that it declares."""
MAX_HEADER_BYTES = 256 * 2**20
HEADER = "header.json"
ZIP = b"PK\x03\x04"

_KINDS = "biufSU"
_CHECKSUM_BYTES = 8
_BLOCK = 2**20


class FileError(ValueError):
    """A file cannot be read; the message names it."""


class InputError(ValueError):
    """A base for errors that :func:`reading` passes on, rather than reporting them as damage."""


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Give a binary file that replaces ``path`` once the block has ended and its bytes are on disk.

    After an error, a kill or a full disk, whatever was at ``path`` is still whole.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {path}: there is no folder {target.parent}. Create it first.")
    temporary = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:12]}.tmp")
    try:
        with open(temporary, "x+b") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
    if os.name == "posix":  # the new name survives a power cut only once its folder is synced
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_archive(
    path: str | os.PathLike[str],
    kind: str,
    version: int,
    header: dict[str, Any],
    arrays: Mapping[str, np.ndarray],
) -> None:
    """Atomically write a JSON-like ``header`` and numeric or text ``arrays`` to exactly ``path``."""
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    for name, array in arrays.items():
        if array.dtype.kind not in _KINDS:
            raise ValueError(f"Cannot save {name!r} of type {array.dtype}: only numbers and text are saved.")
    contents = {"kind": kind, "version": version, "arrays": list(arrays), "header": header}
    text = json.dumps(contents, default=_plain).encode()
    check_size(len(text), "The header", MAX_HEADER_BYTES)
    with atomic_write(path) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = bytes(_CHECKSUM_BYTES)
            archive.writestr(zipfile.ZipInfo(HEADER), text)
            for name, array in arrays.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
        check_size(file.seek(0, os.SEEK_END), "The file")
        file.write(_checksum(file))


def read_archive(
    path: str | os.PathLike[str], kind: str, version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read an archive of this ``kind`` and at most this ``version``, as ``(header, arrays)``.

    The arrays are native-endian, C-contiguous and writable.
    """
    with reading(path):
        start = first_bytes(path)
        if is_pickle(start):
            raise ValueError(f"It is a pickle, which could run code, not a safeimitate {kind} file.")
        if not start.startswith(ZIP):
            raise ValueError(f"It is damaged, or not a safeimitate {kind} file.")
        with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
            contents = _contents(archive, kind, version)
            if _checksum(file) != file.read():
                raise ValueError("It is damaged: its checksum is wrong. Restore it from a copy.")
            return contents["header"], read_arrays(archive, contents["arrays"])


def read_arrays(archive: zipfile.ZipFile, names: list[str]) -> dict[str, np.ndarray]:
    """Read the named ``.npy`` members, checking every declared size before anything is allocated."""
    members = {name: archive.getinfo(f"{name}.npy") for name in names}
    check_size(sum(member.file_size for member in members.values()), "The declared data")
    arrays = {}
    for name, member in members.items():
        with archive.open(member) as file:
            npy = np.lib.format
            first = npy.read_magic(file) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
            if dtype.hasobject:
                raise ValueError(
                    f"{name!r} holds pickled objects, which could run code and are never loaded. If you "
                    "trust the file, open it with numpy.load(path, allow_pickle=True), build Episodes "
                    "from it and write them with save_episodes()."
                )
            if dtype.kind not in _KINDS:
                raise ValueError(f"{name!r} has type {dtype}, but only numbers and text are read.")
            size = math.prod(shape) * dtype.itemsize
            check_size(math.prod(max(n, 1) for n in shape) * max(dtype.itemsize, 1), f"The array {name!r}")
            if size != member.file_size - file.tell():
                raise ValueError(f"It is damaged: the data of {name!r} do not match its shape {shape}.")
            file.seek(0)
            array = npy.read_array(file, allow_pickle=False)
        arrays[name] = np.asarray(array, dtype=dtype.newbyteorder("="), order="C")
    return arrays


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


def _contents(archive: zipfile.ZipFile, kind: str, version: int) -> dict[str, Any]:
    if HEADER not in archive.namelist():
        raise ValueError(f"It is damaged, or not a safeimitate {kind} file.")
    check_size(archive.getinfo(HEADER).file_size, "The header", MAX_HEADER_BYTES)
    contents = json.loads(archive.read(HEADER))
    if contents["kind"] != kind:
        raise ValueError(f"It is a safeimitate {contents['kind']} file, but a {kind} file is needed here.")
    if contents["version"] > version:
        raise ValueError(
            f"It has the newer format version {contents['version']}, and this safeimitate reads up to "
            f"version {version}. Upgrade safeimitate."
        )
    return contents


def _checksum(file: IO[bytes]) -> bytes:
    """The checksum of all but the file's last bytes, where it belongs and where this leaves the cursor."""
    end = file.seek(-_CHECKSUM_BYTES, os.SEEK_END)
    file.seek(0)
    crc = 0
    for start in range(0, end, _BLOCK):
        crc = zlib.crc32(file.read(min(_BLOCK, end - start)), crc)
    return b"%08x" % crc


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise ValueError(f"Cannot save a {type(value).__name__}: only numbers, text, lists and dicts are saved.")
