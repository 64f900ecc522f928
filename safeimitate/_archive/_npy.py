"""Arrays as the ``.npy`` members of a zip file.

A monitor has some ninety small arrays, whose headers cost more to print and parse than their data cost to
copy. So headers are cached.
"""

import functools
import io
import math
import zipfile
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib import format as npy

from safeimitate._archive._reading import check_size

BLOCK = 2**18  # bytes that stay in the cache between being read and being summed

_KINDS = "biufSU"


def write_array(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    if array.dtype.kind not in _KINDS:
        raise ValueError(f"Cannot save {name!r} of type {array.dtype}: only numbers and text are saved.")
    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
        member.write(_header(array.dtype.str, array.shape))
        member.write(array.ravel().view(np.uint8).data)


def read_arrays(archive: zipfile.ZipFile, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Read the named ``.npy`` members, checking every declared size before anything is allocated.

    The arrays are native-endian, C-contiguous and writable.
    """
    members = {name: archive.getinfo(f"{name}.npy") for name in names}
    check_size(sum(member.file_size for member in members.values()), "The declared data")
    arrays = {}
    for name, member in members.items():
        with archive.open(member) as file:
            arrays[name] = _read_npy(file, name, member.file_size)
    return arrays


def _read_npy(file: Any, name: str, member_size: int) -> np.ndarray:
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
    for start in range(0, size, BLOCK):
        block = data[start : start + BLOCK]
        if file.readinto(block) != len(block):
            raise EOFError(f"{name!r} is cut short")
    array = np.ndarray(shape, dtype, data, order="F" if fortran else "C")
    return array.astype(dtype.newbyteorder("="), order="C") if fortran or not dtype.isnative else array


@functools.lru_cache(1024)
def _header(dtype: str, shape: tuple[int, ...]) -> bytes:
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    return file.getvalue()


@functools.lru_cache(1024)
def _parsed(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    file = io.BytesIO(header)
    return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)
