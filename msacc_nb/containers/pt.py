"""Where the tensors of a `torch.save` file lie, found without torch and without running its pickle."""

import os
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from io import BytesIO, FileIO
from typing import NamedTuple
from zipfile import BadZipFile

from msacc_nb.containers.member import Member
from msacc_nb.containers.pickles import read_pickle
from msacc_nb.containers.pt_contents import KeyPath, Refusal, StorageView, contents, storage_dtype
from msacc_nb.containers.zip_directory import Archive
from msacc_nb.core import Form, dtype_of
from msacc_nb.errors import DumpError

MAX_PICKLE_BYTES = 4 << 20
"""Room for a dict of some 25,000 tensors."""

_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_REMEDY = "Save plain tensors again with torch.save."

_Contents = list[tuple[KeyPath, StorageView | Refusal]]


class PtHeader(NamedTuple):
    form: Form
    offset: int


class _Saved(NamedTuple):
    contents: _Contents
    locate: Callable[[str], tuple[int, int]]
    """A storage's start and length in the file."""
    big_endian: bool


def is_pt(head: bytes) -> bool:
    """Whether a file's first bytes are as `torch.save` writes them."""
    return (head.startswith(b"PK\3\4") and b"/data" in head) or _LEGACY_MAGIC in head[:32]


def read_pt_header(path: str) -> PtHeader:
    """The one tensor of a file. Raise DumpError if it is damaged, or holds anything else."""
    member, *others = read_pt_members(path)
    if others:
        raise DumpError(f"{path} holds {len(others) + 1} tensors where one was expected. Save each to its own file.")
    if member.form is None:
        raise DumpError(member.error)
    return PtHeader(member.form, member.offset)


def read_pt_members(path: str, *, before_key: str = "") -> list[Member]:
    """At least one, in the order of saving. Raise DumpError if the whole file is unreadable.

    If the file is a dict with `before_key`, that item and those after it may be left out, which saves parsing them.
    """
    with FileIO(path) as file:
        try:
            saved = _open(file, before_key)
            members = [_member(path, keys, found, saved) for keys, found in saved.contents]
        except BadZipFile, struct.error, OverflowError:
            raise DumpError(
                f"{path} is truncated, or was not written by torch.save. "
                "If the run was interrupted or is still writing, dump or copy this step again."
            ) from None
        except ValueError as error:
            raise DumpError(f"{path} cannot be read: {error}. {_REMEDY}") from None
    return members or [Member((), None, error=f"{path} holds no tensor.", is_tensor=False)]


def _member(path: str, keys: KeyPath, found: StorageView | Refusal, saved: _Saved) -> Member:
    if isinstance(found, StorageView):
        try:
            start, length = saved.locate(found.storage)
            if found.stop > max(found.start, length):
                raise ValueError(f"{found.form.describe()} needs {found.stop:,} bytes, but its storage has {length:,}")
            form = found.form._replace(big_endian=True) if saved.big_endian else found.form
            return Member(keys, form, start + min(found.start, length))
        except ValueError as error:
            found = Refusal(str(error), True)
    subject = f"{Member(keys, None).name!r} in {path}" if keys else path
    message = f"{subject} cannot be read: {found.why}. {_REMEDY}"
    return Member(keys, None, error=message, is_tensor=found.is_tensor)


def _open(file: FileIO, before_key: str) -> _Saved:
    try:
        archive = Archive(file)
    except BadZipFile, struct.error:
        file.seek(0)
        if _LEGACY_MAGIC not in file.read(32):
            raise
        return _open_legacy(file)
    top = next(iter(archive.members), b"").partition(b"/")[0] + b"/"

    def content(name: bytes) -> bytes:
        start, length = archive.locate(top + name)
        if length > MAX_PICKLE_BYTES:
            raise ValueError(f"its {name.decode()} is above the limit of {MAX_PICKLE_BYTES >> 20} MiB")
        return archive.read(start, length)

    found = _contents_before(content(b"data.pkl"), before_key)
    big_endian = archive.members.get(top + b"byteorder", (0,))[-1] == len("big") and content(b"byteorder") == b"big"
    return _Saved(found, lambda key: archive.locate(top + b"data/" + key.encode(errors="replace")), big_endian)


def _contents_before(pickled: bytes, key: str) -> _Contents:
    if key and (end := pickled.find(b"X" + struct.pack("<I", len(key)) + key.encode())) > 0:
        with suppress(ValueError):  # the key was not the outermost dict's
            return _contents(pickled[:end] + b"u.")
    return _contents(pickled)


def _contents(pickled: bytes) -> _Contents:
    return (_remembered if len(pickled) < 1024 else _parsed)(pickled)


def _parsed(pickled: bytes) -> _Contents:
    return contents(read_pickle(pickled).root, 4 * len(pickled))


_remembered = lru_cache(maxsize=4096)(_parsed)  # a run has few distinct shapes


def _open_legacy(file: FileIO) -> _Saved:
    """Five pickles, then each storage's element count and bytes. Early torch_npu wrote this by default."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = BytesIO(file.read(MAX_PICKLE_BYTES))
    _magic, _version, _system, saved, keys = (read_pickle(head) for _ in range(5))
    position, spans = head.tell(), {}
    try:
        lengths = {
            key: dtype_of(storage_dtype(kind)).byte_count(count)
            for _, kind, key, _, count, *_ in (found for found in saved.persistent_ids if found[0] == "storage")
            if type(count) is int and count >= 0 and isinstance(key, str)
        }
        for key in map(str.__str__, keys.root):
            spans[key] = position + 8, lengths[key]
            position += 8 + lengths[key]
    except LookupError, AttributeError, TypeError:
        raise ValueError("its list of storages is damaged") from None
    if position > size:
        raise BadZipFile
    return _Saved(contents(saved.root, 4 * head.tell()), lambda key: spans.get(key, (0, 0)), big_endian=False)
