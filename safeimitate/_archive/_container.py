"""The file format of saved episodes and saved monitors.

An archive is an uncompressed zip of ``header.json`` and one ``.npy`` per array, so ``numpy.load`` opens
it too. The zip's comment is a CRC-32 of every byte before it.
"""

import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any

import numpy as np

from safeimitate._archive._npy import as_npy, read_arrays, seek_member
from safeimitate._archive._reading import ZIP, check_size, first_bytes, is_pickle, reading
from safeimitate._archive._writing import atomic_write

HEADER = "header.json"

_MAX_HEADER_BYTES = 256 * 2**20
_CHECKSUM_BYTES = 8
_BLOCK = 2**18  # bytes that stay in the cache between being read and being summed
# The header is the first member, and the kind its first key.
_START = re.compile(ZIP + rb'.{26}header\.json.*?\{"kind": "(\w+)"', re.DOTALL)


def write_archive(
    path: str | os.PathLike[str],
    kind: str,
    version: int,
    header: dict[str, Any],
    arrays: Mapping[str, np.ndarray],
    attachments: Mapping[str, Iterable[bytes]] | None = None,
) -> None:
    """Atomically write a JSON-like ``header`` and numeric or text ``arrays`` to exactly ``path``.

    ``attachments`` are members too large for memory, in blocks. See `find_attachments`.
    """
    contents = {"kind": kind, "version": version, "arrays": list(arrays), "header": header}
    text = json.dumps(contents, default=_plain).encode()
    check_size(len(text), "The header", _MAX_HEADER_BYTES)
    members = {f"{name}.npy": as_npy(name, np.asarray(own)) for name, own in arrays.items()}
    with atomic_write(path) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = bytes(_CHECKSUM_BYTES)
            for name, blocks in {HEADER: [text], **members, **(attachments or {})}.items():
                with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                    for block in blocks:
                        member.write(block)
                        check_size(file.tell(), "The file")
        check_size(file.seek(0, os.SEEK_END), "The file")
        file.write(_checksum(file))


def read_archive(
    path: str | os.PathLike[str], kind: str, version: int, migrations: Mapping[int, Callable] | None = None
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read an archive of this ``kind`` and at most this ``version``, as ``(header, arrays)``.

    The arrays are native-endian, C-contiguous and writable. ``migrations[v]`` takes a header and
    arrays of version v, and returns those of the next.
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
            found = contents["header"], read_arrays(archive, contents["arrays"], file)
        if migrations:
            for old in range(contents["version"], version):
                found = migrations[old](*found)
        return found


def find_attachments(path: str | os.PathLike[str]) -> dict[str, tuple[int, int]]:
    """The first byte and the size of each attachment in an archive that has been read."""
    with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
        return {
            member.filename: (seek_member(file, member), member.compress_size)
            for member in archive.infolist()
            if member.filename != HEADER and not member.filename.endswith(".npy")
        }


def saved_kind(path: str | os.PathLike[str]) -> str | None:
    """``"monitor"`` or ``"episodes"`` for a file that safeimitate saved, even if it was damaged since."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        found = _START.match(file.read(256))
    return found[1].decode() if found else None


def _contents(archive: zipfile.ZipFile, kind: str, version: int) -> dict[str, Any]:
    if HEADER not in archive.namelist():
        raise ValueError(f"It is damaged, or not a safeimitate {kind} file.")
    check_size(archive.getinfo(HEADER).file_size, "The header", _MAX_HEADER_BYTES)
    contents = json.loads(archive.read(HEADER))
    if contents["kind"] != kind:
        wanted = "an episodes" if kind == "episodes" else f"a {kind}"
        raise ValueError(f"It is a safeimitate {contents['kind']} file, but {wanted} file is needed here.")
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
