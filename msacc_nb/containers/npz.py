"""Where the arrays of a NumPy .npz file lie, plain or compressed."""

import struct
import zlib
from io import FileIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile

from msacc_nb.containers.member import Member
from msacc_nb.containers.npy import MAX_HEADER_BYTES, NotNumbersError, header_length, parse_npy_header
from msacc_nb.containers.zip_directory import Archive
from msacc_nb.errors import DumpError

_ENOUGH_PACKED = 512  # for a usual header and the code tables before it
_MAX_RATIO = 1032  # deflate packs no tighter


def read_npz_members(path: str) -> list[Member]:
    """In the order of saving. Raise DumpError if the whole file is unreadable."""
    with FileIO(path) as file:
        try:
            archive = Archive(file)
            members = [_member(path, archive, name) for name in archive.members if not name.endswith(b"/")]
        except (BadZipFile, struct.error, OverflowError, ValueError) as error:
            cause = error if isinstance(error, ValueError) else "it is truncated, or was not written by numpy.savez"
            raise DumpError(f"{path} cannot be read: {cause}. Save or copy it again.") from None
    return members or [Member((), None, error=f"{path} holds no array.", is_tensor=False)]


def _member(path: str, archive: Archive, name: bytes) -> Member:
    key = name.decode(errors="replace").removesuffix(".npy")
    method, offset, packed, size = archive.members[name]
    start = archive.start(offset, packed)

    def head(length: int) -> bytes:
        if method == ZIP_STORED:
            return archive.read(start, min(length, packed))
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(
            archive.read(start, min(_ENOUGH_PACKED + 2 * length, packed)), length
        )

    try:
        if method not in (ZIP_STORED, ZIP_DEFLATED):
            raise ValueError("numpy.savez_compressed did not compress it")
        first = head(128)
        length = header_length(first)
        (form, skipped, note), needed = parse_npy_header(head(length) if 128 < length <= MAX_HEADER_BYTES else first)
        if needed > min(size, packed if method == ZIP_STORED else _MAX_RATIO * packed):
            raise ValueError(f"{form.describe()} needs {needed:,} bytes, and it has {size:,}")
    except (ValueError, zlib.error) as error:
        message = f"{key!r} in {path} cannot be read: {error}. Save it again, as a numeric array."
        return Member((key,), None, error=message, is_tensor=not isinstance(error, NotNumbersError))
    if method == ZIP_STORED:
        return Member((key,), form, start + skipped, note=note)
    return Member((key,), form._replace(deflated=skipped), start, note=note)
