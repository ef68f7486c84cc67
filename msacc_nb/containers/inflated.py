"""Compressed values, unpacked once so that any part of them can be read."""

import os
import threading
import weakref
import zlib
from collections.abc import Iterator
from functools import lru_cache
from io import FileIO
from tempfile import TemporaryFile, gettempdir
from typing import IO

from msacc_nb.errors import DumpError

MOST_IN_MEMORY = 4 << 20

_CHUNK = 1 << 20
_KEPT = 4  # both sides of the two tensors that threads can be sharing


def inflate(path: str, offset: int, length: int) -> Iterator[bytes]:
    """The first `length` bytes of the deflate stream at `offset`, in chunks."""
    stream = zlib.decompressobj(-zlib.MAX_WBITS)
    with FileIO(path) as file:
        file.seek(offset)
        while length:
            packed = stream.unconsumed_tail or file.read(min(length + 1024, _CHUNK))
            try:
                chunk = stream.decompress(packed, min(length, _CHUNK))
            except zlib.error:
                chunk = packed = b""
            if not chunk and (stream.eof or not packed):
                raise DumpError(f"{path} is truncated or damaged: an array in it does not unpack. Copy it again.")
            length -= len(chunk)
            yield chunk


class Spool:
    """A large array in a nameless temporary file, which goes with the last reference to this."""

    def __init__(self, path: str, offset: int, length: int) -> None:
        self._stream = path, offset, length
        self._file: IO[bytes] | None = None
        self.lock = threading.Lock()

    def file(self, *, wait: bool) -> IO[bytes] | None:
        """None only if another thread is still unpacking it."""
        if self._file is None and self.lock.acquire(wait):
            try:
                self._file = self._file or self._filled()
            finally:
                self.lock.release()
        return self._file

    def _filled(self) -> IO[bytes]:
        file = TemporaryFile()  # noqa: SIM115
        close = weakref.finalize(self, file.raw.close)
        try:
            file.writelines(inflate(*self._stream))
            file.flush()
        except BaseException as error:
            close()
            if isinstance(error, OSError) and not error.filename:
                path, _, length = self._stream
                raise DumpError(
                    f"{path} cannot be unpacked in {gettempdir()} ({error.strerror}). "
                    f"Set TMPDIR to a folder with {length:,} bytes free."
                ) from None
            raise
        return file


_lock = threading.Lock()


def spool(path: str, offset: int, length: int) -> Spool:
    status = os.stat(path)
    with _lock:
        return _recent(path, offset, length, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=_KEPT)
def _recent(path: str, offset: int, length: int, *_version: int) -> Spool:
    return Spool(path, offset, length)
