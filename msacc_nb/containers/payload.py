"""A tensor's stored bytes, read on demand into the caller's buffers: from a file, from memory, or unpacked."""

import os
import sys
import threading
import weakref
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property, lru_cache
from io import FileIO
from itertools import accumulate
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, NamedTuple, cast

import numpy as np

from msacc_nb.containers import memory
from msacc_nb.core import Form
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


def _spool_of(path: str, offset: int, length: int) -> Spool:
    status = os.stat(path)
    with _lock:
        return _recent(path, offset, length, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=_KEPT)
def _recent(path: str, offset: int, length: int, *_version: int) -> Spool:
    return Spool(path, offset, length)


class Stored(NamedTuple):
    """Where a tensor is, and what form it has."""

    path: str
    offset: int
    form: Form

    def stamp(self) -> tuple[tuple[int, ...], ...] | None:
        """Changes whenever its files do. None if one has gone, and for an array in memory."""
        pieces = [os.path.join(os.path.dirname(self.path), name) for name, _, _ in self.form.pieces]
        try:
            return tuple(
                (s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for s in map(os.stat, pieces or [self.path])
            )
        except OSError:
            return None


def cut_short(path: str, needed: int, found: int) -> DumpError:
    return DumpError(
        f"{path} is truncated: it needs {needed:,} bytes and has {found:,}. "
        "If the run was interrupted or is still writing, dump or copy this step again."
    )


def _read_at(file: FileIO, position: int, buffer: Any) -> int:
    if sys.platform != "win32":
        return os.preadv(file.fileno(), (buffer,), position)  # one call, so the GIL changes hands half as often
    file.seek(position)
    return file.readinto(buffer) or 0


class Payload:
    """Bytes in one file. They are read, never mapped, so a file that shrinks raises and cannot crash us."""

    def __init__(self, path: str, offset: int) -> None:
        self._path, self._offset = path, offset
        self._file = FileIO(path)

    def read_into(self, position: int, buffer: np.ndarray) -> None:
        start = self._offset + position
        filled = _read_at(self._file, start, buffer)
        while filled < buffer.size:
            count = _read_at(self._file, start + filled, buffer[filled:])
            if not count:
                raise cut_short(self._path, start + buffer.size, os.fstat(self._file.fileno()).st_size)
            filled += count

    def close(self) -> None:
        self._file.close()


class _InMemory(Payload):
    def __init__(self, data: np.ndarray, offset: int) -> None:
        self._bytes = data[offset:]

    def read_into(self, position: int, buffer: np.ndarray) -> None:
        buffer[:] = self._bytes[position : position + buffer.size]

    def close(self) -> None:
        """There is no file to close."""


class _Spooled(Payload):
    def __init__(self, stored: Stored, length: int) -> None:
        self._path, self._offset = stored.path, stored.form.deflated
        self._spool = _spool_of(stored.path, stored.offset, length)
        self._spool.file(wait=False)  # a thread that finds it taken goes on to unpack the other side

    @cached_property
    def _file(self) -> FileIO:  # type: ignore[override]
        return FileIO(cast(IO[bytes], self._spool.file(wait=True)).fileno(), closefd=False)

    def read_into(self, position: int, buffer: np.ndarray) -> None:
        with self._spool.lock if self._file and sys.platform == "win32" else nullcontext():  # it has one position
            super().read_into(position, buffer)

    def close(self) -> None:
        """The file is the spool's."""


class _Interleaved(Payload):
    """Slices of a tensor, joined along one axis: each file in turn gives its share of an outer index."""

    def __init__(self, path: str, pieces: tuple[tuple[str, int, int], ...]) -> None:
        self._pieces: list[Payload] = []
        self._starts = [0, *accumulate(share for _, _, share in pieces)]
        try:
            for name, offset, _ in pieces:
                self._pieces.append(Payload(os.path.join(os.path.dirname(path), os.path.basename(name)), offset))
        except OSError:
            self.close()
            raise

    def read_into(self, position: int, buffer: np.ndarray) -> None:
        filled = 0
        while filled < buffer.size:
            turn, within = divmod(position + filled, self._starts[-1])
            piece = bisect_right(self._starts, within) - 1
            first, stop = self._starts[piece : piece + 2]
            count = min(stop - within, buffer.size - filled)
            self._pieces[piece].read_into(turn * (stop - first) + within - first, buffer[filled : filled + count])
            filled += count

    def close(self) -> None:
        for piece in self._pieces:
            piece.close()


def open_payload(stored: Stored) -> Payload:
    if memory.is_in_memory(stored.path):
        return _InMemory(memory.recall(stored.path), stored.offset)
    if stored.form.deflated:
        length = stored.form.deflated + stored.form.byte_count
        if length > MOST_IN_MEMORY:
            return _Spooled(stored, length)
        data = b"".join(inflate(stored.path, stored.offset, length))
        return _InMemory(np.frombuffer(data, np.uint8), stored.form.deflated)
    if stored.form.pieces:
        return _Interleaved(stored.path, stored.form.pieces)
    return Payload(stored.path, stored.offset)
