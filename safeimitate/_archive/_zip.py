"""Arrays as the ``.npy`` members of a zip file.

A monitor has some ninety small arrays, and through ``zipfile`` and ``numpy.lib.format`` each costs ten times
what its bytes do. So uncompressed members go straight between file and array. The records are those of
PKWARE's APPNOTE, section 4.3, always in their 64-bit form.
"""

import functools
import io
import math
import struct
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.lib import format as npy

from safeimitate._archive._reading import ZIP, check_size

BLOCK = 2**18  # bytes that stay in the cache between being read and being summed

_KINDS = "biufSU"
_VERSION, _UNIX, _UTF8, _FIRST_DAY, _FILE_MODE = 45, 3, 0x800, 0x21, 0o600 << 16
_IN_EXTRA = 0xFFFFFFFF  # in place of a size or offset, which the extra field holds
_ENTRY = struct.Struct("<5H3IH")  # what a member's local and central records share
_LOCAL = struct.Struct("<4s22x2H")  # the signature, and the lengths of name and extra field
_CENTRAL_START = struct.pack("<4s2B", b"PK\1\2", _VERSION, _UNIX)
_CENTRAL_END = struct.pack("<4H2I", 28, 0, 0, 0, _FILE_MODE, _IN_EXTRA)

Pieces = list[Any]
"""Bytes and contiguous arrays, to be written one after the other."""


def npy_pieces(name: str, array: np.ndarray) -> Pieces:
    """An array's ``.npy`` file."""
    if array.dtype.kind not in _KINDS:
        raise ValueError(f"Cannot save {name!r} of type {array.dtype}: only numbers and text are saved.")
    return [_npy_header(array.dtype.str, array.shape), np.ascontiguousarray(array)]


def zip_pieces(members: Mapping[str, Pieces], comment_size: int) -> tuple[Pieces, int]:
    """An uncompressed zip of ``members`` up to its comment, and its size so far."""
    pieces: Pieces = []
    records: list[bytes] = []
    offset = 0
    for name, contents in members.items():
        label, crc, size = name.encode(), 0, 0
        for piece in contents:
            crc = zlib.crc32(piece, crc)
            size += len(piece) if type(piece) is bytes else piece.nbytes
        entry = _ENTRY.pack(_VERSION, _UTF8, 0, 0, _FIRST_DAY, crc, _IN_EXTRA, _IN_EXTRA, len(label))
        local = b"".join((ZIP, entry, b"\x14\0", label, struct.pack("<2H2Q", 1, 16, size, size)))
        records += _CENTRAL_START, entry, _CENTRAL_END, label, struct.pack("<2H3Q", 1, 24, size, size, offset)
        pieces += local, *contents
        offset += len(local) + size
    directory, count = b"".join(records), len(members)
    size = len(directory)
    end = (
        struct.pack("<4sQ2H2I4Q", b"PK\6\6", 44, _VERSION, _VERSION, 0, 0, count, count, size, offset)
        + struct.pack("<4sIQI", b"PK\6\7", 0, offset + size, 1)
        + struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, 0xFFFF, 0xFFFF, _IN_EXTRA, _IN_EXTRA, comment_size)
    )
    return [*pieces, directory, end], offset + size + len(end)


def read_arrays(
    archive: zipfile.ZipFile, names: Iterable[str], verified: bool = False
) -> dict[str, np.ndarray]:
    """Read the named ``.npy`` members, checking every declared size before anything is allocated.

    The arrays are native-endian, C-contiguous and writable. In a file that is ``verified`` as a whole, the
    members' own checksums are passed over.
    """
    members = {name: archive.getinfo(f"{name}.npy") for name in names}
    check_size(sum(member.file_size for member in members.values()), "The declared data")
    arrays = {}
    file: Any = archive.fp
    for name, member in members.items():
        if member.compress_type == zipfile.ZIP_STORED:
            file.seek(member.header_offset)
            signature, label, extra = _LOCAL.unpack(file.read(_LOCAL.size))
            if signature != ZIP:
                raise zipfile.BadZipFile(f"{name!r} is not where the directory says")
            file.read(label + extra)
            arrays[name] = _read_npy(file, name, member.file_size, None if verified else member.CRC)
        else:
            with archive.open(member) as unpacked:  # which checks the sum itself
                arrays[name] = _read_npy(unpacked, name, member.file_size, None)
    return arrays


def _read_npy(file: Any, name: str, member_size: int, checksum: int | None) -> np.ndarray:
    header = file.read(10)
    first_version = header[6:7] == b"\1"  # later ones give the length in four bytes, though two hold it
    header += file.read(int.from_bytes(header[8:], "little") + (0 if first_version else 2))
    shape, fortran, dtype = _parsed(header)
    if dtype.hasobject:
        raise ValueError(
            f"{name!r} holds pickled objects, which could run code and are never loaded. If you trust the "
            "file, open it with numpy.load(path, allow_pickle=True), build Episodes from it and write them "
            "with save_episodes()."
        )
    if dtype.kind not in _KINDS:
        raise ValueError(f"{name!r} has type {dtype}, but only numbers and text are read.")
    size = math.prod(shape) * dtype.itemsize
    if not size or size != member_size - len(header):  # an empty array may declare any number of rows
        check_size(math.prod(max(n, 1) for n in shape) * max(dtype.itemsize, 1), f"The array {name!r}")
    if size != member_size - len(header):
        raise ValueError(f"It is damaged: the data of {name!r} do not match its shape {shape}.")
    data = np.empty(size, np.uint8)
    crc = 0 if checksum is None else zlib.crc32(header)
    for start in range(0, size, BLOCK):
        block = data[start : start + BLOCK]
        if file.readinto(block) != len(block):
            raise EOFError(f"{name!r} is cut short")
        if checksum is not None:
            crc = zlib.crc32(block, crc)  # type: ignore[arg-type]
    if checksum not in (None, crc):
        raise zipfile.BadZipFile(f"{name!r} has a wrong checksum")
    array = np.ndarray(shape, dtype, data, order="F" if fortran else "C")
    return array.astype(dtype.newbyteorder("="), order="C") if fortran or not dtype.isnative else array


@functools.lru_cache(1024)
def _npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    return file.getvalue()


@functools.lru_cache(1024)
def _parsed(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    file = io.BytesIO(header)
    return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)
