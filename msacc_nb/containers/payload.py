"""A tensor's stored bytes, read on demand into the caller's buffers: from a file, from memory, or unpacked."""

import os
import sys
import threading
import weakref
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from functools import cached_property, lru_cache
from io import FileIO
from itertools import accumulate
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, NamedTuple, cast

import numpy as np

from msacc_nb.containers import memory
from msacc_nb.containers.box_reader import BoxReader
from msacc_nb.core import Box, Expression, Form, Shape, dtype_of, place
from msacc_nb.core.expressions import parse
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

    @classmethod
    def viewing(cls, sources: Sequence[Stored], view: str) -> Stored:
        """The tensor that an expression makes of these. Raise LayoutError if it does not fit them."""
        first, forms = sources[0], [one.form for one in sources]
        shape = parse(view, _shapes(sources)).shape
        dtype = min((form.dtype for form in forms), key=lambda name: dtype_of(name).bits)
        wide = np.result_type(*(np.float32 if form.disk_type.has_table else form.disk_type.numpy for form in forms))
        named = tuple((_relative(one.path, first.path), one.offset, tuple(one.form)) for one in sources)
        form = Form(dtype, shape, stored_dtype=wide.name * (wide.name != dtype), view=view, sources=named)
        is_shared = len(sources) > 1 and memory.is_in_memory(first.path)
        return cls(memory.owning([one.path for one in sources]) if is_shared else first.path, first.offset, form)

    @property
    def sources(self) -> list[Stored]:
        """The tensors that a view is made from. Any other is its own."""
        home = os.path.dirname(self.path)
        return [
            Stored(path if memory.is_in_memory(path) else os.path.join(home, path), offset, Form(*form))
            for path, offset, form in self.form.sources
        ] or [self]

    @property
    def expression(self) -> Expression:
        return parse(self.form.view or "t0", _shapes(self.sources))

    def stamp(self) -> tuple[tuple[int, ...], ...] | None:
        """Changes whenever its files do. None if one has gone, and for an array in memory."""
        pieces = [os.path.join(os.path.dirname(self.path), name) for name, _, _ in self.form.pieces]
        pieces += [one.path for one in self.sources] if self.form.view else []
        try:
            return tuple(
                (s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for s in map(os.stat, pieces or [self.path])
            )
        except OSError:
            return None


def _shapes(sources: Sequence[Stored]) -> tuple[Shape, ...]:
    return tuple(place(one.form).shape for one in sources)


def _relative(path: str, first: str) -> str:
    """So that a view still loads once its dump has moved."""
    if memory.is_in_memory(path) or memory.is_in_memory(first):
        return str(path)
    folder, name = os.path.split(path)
    return name if folder == os.path.dirname(first) else os.path.relpath(path, os.path.dirname(first))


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


class _Viewed(Payload):
    """Its bytes are worked out from other tensors' as they are read."""

    def __init__(self, stored: Stored) -> None:
        self._sources, self._expression, self._dtype = stored.sources, stored.expression, stored.form.disk_type.numpy

    def read_into(self, position: int, buffer: np.ndarray) -> None:
        first, out = position // self._dtype.itemsize, buffer.view(self._dtype)
        if out.size:
            out[:] = self._expression.read_flat(first, first + out.size, self._read_source)

    def _read_source(self, number: int, box: Box) -> np.ndarray:
        stored = self._sources[number]
        # Opened anew each time, since a view over many steps has more files than a process may hold open.
        with closing(open_payload(stored)) as payload:
            return _reader(stored.form).numbers(payload, box).astype(self._dtype).reshape(box.shape)

    def close(self) -> None:
        """No file stays open."""


@lru_cache(maxsize=4096)
def _reader(form: Form) -> BoxReader:
    return BoxReader(form, place(form), "source")


def open_payload(stored: Stored) -> Payload:
    if stored.form.view:
        return _Viewed(stored)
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
