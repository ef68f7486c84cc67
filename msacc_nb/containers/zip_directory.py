"""Where the members of a zip lie.

`zipfile` finds the same, but a dump has thousands of small archives, and it takes five times as long over each.
"""

import os
import struct
from typing import BinaryIO
from zipfile import ZIP_STORED, BadZipFile

MAX_DIRECTORY_BYTES = 16 << 20

_END = struct.Struct("<4s8xII2x")
_END64 = struct.Struct("<4s36xQQ")
_LOCATOR64 = struct.Struct("<4s4xQ4x")
_ENTRY = struct.Struct("<4s6xH8xIIHHH8xI")
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_IN_EXTRA = 0xFFFFFFFF


class Archive:
    """A zip with one top folder and no comment, as `torch.save` writes it. Damage raises BadZipFile or struct.error."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, file.seek(0, os.SEEK_END)
        self._members: dict[bytes, tuple[int, int, int]] = {}
        directory, at = self._directory(), 0
        while at < len(directory):
            magic, method, packed, size, name, extra, comment, offset = _ENTRY.unpack_from(directory, at)
            if magic != b"PK\x01\x02":
                raise BadZipFile
            at += _ENTRY.size + name
            if _IN_EXTRA in (size, offset):
                size, _, offset = _widened((size, packed, offset), directory[at : at + extra])
            self._members[directory[at - name : at].partition(b"/")[2]] = method, offset, size
            at += extra + comment

    def __contains__(self, name: str) -> bool:
        return name.encode(errors="replace") in self._members

    def locate(self, name: str) -> tuple[int, int]:
        """(start, length) of a member's bytes. Raise ValueError if it is absent or compressed."""
        member = self._members.get(name.encode(errors="replace"))
        if member is None:
            raise ValueError(f"it has no member {name[:80]}")
        method, offset, size = member
        if method != ZIP_STORED:
            raise ValueError("it is compressed, which torch.save never does")
        magic, name_length, extra_length = _LOCAL_HEADER.unpack(self.read(offset, _LOCAL_HEADER.size))
        start = offset + _LOCAL_HEADER.size + name_length + extra_length
        if magic != b"PK\x03\x04" or start + size > self._size:
            raise BadZipFile
        return start, size

    def read(self, start: int, length: int) -> bytes:
        if not 0 <= start <= self._size - length:
            raise BadZipFile
        self._file.seek(start)
        return self._file.read(length)

    def _directory(self) -> bytes:
        magic, length, start = _END.unpack(self.read(self._size - _END.size, _END.size))
        if magic == b"PK\x05\x06" and _IN_EXTRA in (length, start):
            _, end = _LOCATOR64.unpack(self.read(self._size - _END.size - _LOCATOR64.size, _LOCATOR64.size))
            magic, length, start = _END64.unpack(self.read(end, _END64.size))
        if magic not in (b"PK\x05\x06", b"PK\x06\x06"):
            raise BadZipFile
        if length > MAX_DIRECTORY_BYTES:
            raise ValueError(f"its list of members is above the limit of {MAX_DIRECTORY_BYTES >> 20} MiB")
        return self.read(start, length)


def _widened(numbers: tuple[int, ...], extra: bytes) -> list[int]:
    """Those that do not fit 32 bits are in the extra field with id 1, in this order."""
    at = 0
    while (field := struct.unpack_from("<HH", extra, at))[0] != 1:
        at += 4 + field[1]
    wide = iter(struct.unpack_from(f"<{numbers.count(_IN_EXTRA)}Q", extra, at + 4))
    return [next(wide) if number == _IN_EXTRA else number for number in numbers]
