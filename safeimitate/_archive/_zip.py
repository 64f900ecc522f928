"""The members of an uncompressed zip file, laid out as in PKWARE's APPNOTE, section 4.3.

A monitor has hundreds of small members, and ``zipfile`` takes several times as long to open each for
writing or reading as its bytes do. It still reads the directory.
"""

import struct
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from typing import IO, Any

from safeimitate._archive._reading import ZIP, check_size

_LOCAL = struct.Struct("<4s5H3I2H")
_CENTRAL = struct.Struct("<4s6H3I5H2I")
_LOCAL_SIZES, _CENTRAL_SIZES = struct.Struct("<2H2Q"), struct.Struct("<2H3Q")
_END64, _LOCATOR, _END = struct.Struct("<4sQ2H2I4Q"), struct.Struct("<4sIQI"), struct.Struct("<4s4H2IH")
_ZIP64, _UNIX, _PRIVATE = 45, 3 << 8, 0o600 << 16
_COMMON = (_ZIP64, 0x800, zipfile.ZIP_STORED, 0, 0x21)  # the version needed, UTF-8 names, and 1 January 1980
_WIDE = 0xFFFFFFFF  # stands for a number that is in the 64-bit extra field
_LARGEST = 2**31 - 1  # of the 32-bit numbers, since some readers take them as signed


def write_zip(file: IO[bytes], members: Mapping[str, Iterable[Any]], comment: bytes) -> None:
    """Write to an empty file. A member is blocks of bytes: a list, or an iterator if they are many."""
    offset, directory = 0, []
    for text, blocks in members.items():
        name, crc, size, held = text.encode(), 0, 0, isinstance(blocks, list)
        start = offset + _LOCAL.size + len(name) + _LOCAL_SIZES.size
        if not held:  # its header is written last
            file.seek(start)
        for block in blocks:
            crc, size = zlib.crc32(block, crc), size + len(block)
            if not held:
                check_size(start + size, "The file")
                file.write(block)
        header = _LOCAL.pack(ZIP, *_COMMON, crc, _WIDE, _WIDE, len(name), _LOCAL_SIZES.size)
        header += name + _LOCAL_SIZES.pack(1, 16, size, size)
        if held:
            file.writelines((header, *blocks))
        else:
            file.seek(offset)
            file.write(header)
            file.seek(start + size)
        directory.append(_entry(name, crc, size, offset))
        offset = start + size
    count, size = len(directory), file.write(b"".join(directory))
    file.write(_END64.pack(b"PK\6\6", _END64.size - 12, _ZIP64, _ZIP64, 0, 0, count, count, size, offset))
    file.write(_LOCATOR.pack(b"PK\6\7", 0, offset + size, 1))
    count = min(count, 0xFFFF)
    file.write(_END.pack(b"PK\5\6", 0, 0, count, count, size, min(offset, _WIDE), len(comment)) + comment)


def _entry(name: bytes, crc: int, size: int, offset: int) -> bytes:
    extra = b""
    if size > _LARGEST or offset > _LARGEST:
        extra, size, offset = _CENTRAL_SIZES.pack(1, 24, size, size, offset), _WIDE, _WIDE
    fields = *_COMMON, crc, size, size, len(name), len(extra), 0, 0, 0, _PRIVATE, offset
    return _CENTRAL.pack(b"PK\1\2", _UNIX | _ZIP64, *fields) + name + extra


def seek_member(file: IO[bytes], member: zipfile.ZipInfo) -> int:
    """Go to a member's first byte, and return its place."""
    file.seek(member.header_offset)
    *_, name, extra = _LOCAL.unpack(file.read(_LOCAL.size))
    return file.seek(member.header_offset + _LOCAL.size + name + extra)
