"""Where the members of a zip lie.

`zipfile` finds the same, but a dump has thousands of small archives, and it takes five times as long over each.
"""

import os
import struct
from io import FileIO
from zipfile import ZIP_STORED, BadZipFile

MAX_DIRECTORY_BYTES = 16 << 20

_END = struct.Struct("<4s8xII2x")
_END64 = struct.Struct("<4s36xQQ")
_LOCATOR64 = struct.Struct("<4s4xQ4x")
_ENTRY = struct.Struct("<4s6xH8xIIHHH8xI")
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_IN_EXTRA = 0xFFFFFFFF
_BLOCK = 4096


class Archive:
    """A zip with no comment, as `torch.save` and `numpy.savez` write it. Damage raises BadZipFile or struct.error."""

    def __init__(self, file: FileIO) -> None:
        self._file, self._size = file, file.seek(0, os.SEEK_END)
        self._block, self._block_start = b"", 0
        self.members: dict[bytes, tuple[int, int, int, int]] = {}
        """By name: the method of compression, the local header's offset, and the sizes packed and unpacked."""
        directory, at = self._directory(), 0
        members, unpack, end, fixed = self.members, _ENTRY.unpack_from, len(directory), _ENTRY.size
        while at < end:
            magic, method, packed, size, name, extra, comment, offset = unpack(directory, at)
            if magic != b"PK\x01\x02":
                raise BadZipFile
            at += fixed + name
            if extra and _IN_EXTRA in (size, packed, offset):
                size, packed, offset = _widened((size, packed, offset), directory[at : at + extra])
            members[directory[at - name : at]] = method, offset, packed, size
            at += extra + comment

    def locate(self, name: bytes) -> tuple[int, int]:
        """(start, length) of a member's bytes. Raise ValueError if it is absent or compressed."""
        if name not in self.members:
            raise ValueError(f"it has no member {name[:80].decode(errors='replace')}")
        method, offset, _, size = self.members[name]
        if method != ZIP_STORED:
            raise ValueError("it is compressed, which torch.save never does")
        return self.start(offset, size), size

    def start(self, offset: int, length: int) -> int:
        """Where the `length` bytes behind the local header at `offset` begin."""
        magic, name_length, extra_length = _LOCAL_HEADER.unpack(self.read(offset, _LOCAL_HEADER.size))
        start = offset + _LOCAL_HEADER.size + name_length + extra_length
        if magic != b"PK\x03\x04" or start + length > self._size:
            raise BadZipFile
        return start

    def read(self, start: int, length: int) -> bytes:
        within = start - self._block_start
        if within < 0 or within + length > len(self._block):
            if not 0 <= start <= self._size - length:
                raise BadZipFile
            # Near the end, the block reaches back: it then holds the directory, or all of a small file.
            self._block_start = self._file.seek(max(min(start, self._size - _BLOCK), 0))
            within = start - self._block_start
            self._block = self._file.read(max(within + length, _BLOCK))
        return self._block[within : within + length]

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
