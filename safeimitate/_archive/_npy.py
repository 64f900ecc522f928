"""Arrays as the ``.npy`` members of a zip file."""

import functools
import io
import math
import struct
import zipfile
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from safeimitate._archive._reading import check_size

_KINDS = "biufSU"
_BLOCK = 2**18  # bytes at a time, so that a large array is never held twice
_LONGEST_HEADER = 10_000  # bytes; as in NumPy


# A monitor has hundreds of small arrays of a few shapes, and their headers would take most of its time.
@functools.lru_cache(1024)
def _header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return file.getvalue()


@functools.lru_cache(1024)
def _parsed(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    file = io.BytesIO(header)
    if (version := npy.read_magic(file)) not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"It is damaged, or holds an array in the unknown format version {version}.")
    return (npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(file)


def as_npy(name: str, array: np.ndarray) -> list[Any]:
    """The bytes of an array's ``.npy`` file, in two blocks."""
    if array.dtype.kind not in _KINDS:
        raise ValueError(f"Cannot save {name!r} of type {array.dtype}: only numbers and text are saved.")
    return [_header(array.dtype, array.shape), _bytes(array).data]


def _bytes(array: np.ndarray) -> np.ndarray:
    """A view, if the array is C-contiguous."""
    return array.ravel().view(np.uint8)


def seek_member(file: IO[bytes], member: zipfile.ZipInfo) -> int:
    """Go to an uncompressed member's first byte, and return its place."""
    file.seek(member.header_offset + 26)  # the lengths of the name and the extra field
    return file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)


def read_arrays(
    archive: zipfile.ZipFile, names: Iterable[str], verified: IO[bytes] | None = None
) -> dict[str, np.ndarray]:
    """Read the named ``.npy`` members, checking every declared size before anything is allocated.

    The arrays are native-endian, C-contiguous and writable. ``verified`` is the archive's file, if that is
    uncompressed and known to be whole.
    """
    members = {name: archive.getinfo(f"{name}.npy") for name in names}
    check_size(sum(member.file_size for member in members.values()), "The declared data")
    arrays = {}
    for name, member in members.items():
        if verified is not None:
            seek_member(verified, member)
            arrays[name] = read_array(verified, name, member.file_size)
        else:
            with archive.open(member) as file:
                arrays[name] = read_array(file, name, member.file_size)
    return arrays


def declared_shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    """The shape of a member, without its data. A pickled object counts as a row, so that it is refused."""
    with archive.open(f"{name}.npy") as file:
        shape, _, dtype = _parsed(_read_header(file))
    return shape or (1,) * dtype.hasobject


def _read_header(file: IO[bytes]) -> bytes:
    header = file.read(10)
    header += file.read(0 if header[6:8] == b"\x01\x00" else 2)
    return header + file.read(min(int.from_bytes(header[8:], "little"), _LONGEST_HEADER))


def read_array(file: Any, name: str, size: int) -> np.ndarray:
    """As `read_arrays`, for the next ``size`` bytes of an open file."""
    shape, fortran, dtype = _parsed(header := _read_header(file))
    _check(name, shape, dtype)
    size -= len(header)
    if size == math.prod(shape) * dtype.itemsize:
        array = np.ndarray(shape[::-1] if fortran else shape, dtype)
        if size < _BLOCK:
            size -= file.readinto(array) if size else 0
        else:
            data = _bytes(array)
            size -= sum(file.readinto(data[first : first + _BLOCK]) for first in range(0, size, _BLOCK))
        if not size:
            return np.asarray(array.T if fortran else array, dtype.newbyteorder("="), order="C")
    raise ValueError(f"It is damaged: the data of {name!r} do not match its shape {shape}.")


def _check(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.hasobject:
        raise ValueError(
            f"{name!r} holds pickled objects, which could run code and are never loaded. If you trust the "
            "file, open it with numpy.load(path, allow_pickle=True), build Episodes from it and write them "
            "with save_episodes()."
        )
    if dtype.kind not in _KINDS:
        raise ValueError(f"{name!r} has type {dtype}, but only numbers and text are read.")
    # An empty array may declare any number of rows.
    check_size(math.prod(filter(None, shape)) * (dtype.itemsize or 1), f"The array {name!r}")
