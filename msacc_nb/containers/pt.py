"""Where the tensors of a `torch.save` file lie, found without torch and without running its pickle."""

import struct
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import Any, BinaryIO, NamedTuple

from msacc_nb.containers.pickles import Call, read_pickle
from msacc_nb.containers.zip_directory import Archive
from msacc_nb.core.dtypes import DTYPES, dtype_name
from msacc_nb.core.form import Form, check_shape, row_major_strides
from msacc_nb.errors import DumpError

MAX_PICKLE_BYTES = 4 << 20
"""Room for a dict of some 25,000 tensors."""
MAX_REPEATED_ELEMENTS = 1 << 28
"""How far an expanded view may outgrow the values that its file holds."""
MAX_NAME_LENGTH = 1024

_STORAGE_TYPES = {
    "Char": "int8",
    "Byte": "uint8",
    "Short": "int16",
    "Int": "int32",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_HARMLESS = ("torch.Size", "torch.device")
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


class PtHeader(NamedTuple):
    form: Form
    offset: int


class _View(NamedTuple):
    storage: str
    form: Form
    start: int
    stop: int
    """The bytes of the storage that it spans."""


def is_pt(path: str) -> bool:
    """Whether it begins as `torch.save` begins a file."""
    try:
        with open(path, "rb") as file:
            start = file.read(512)
    except OSError:
        return False
    return start.startswith(b"PK\3\4") and b"/data.pkl" in start


def read_pt_header(path: str) -> PtHeader:
    """The one tensor of a file. Raise DumpError if it is damaged, or holds anything else."""
    tensors = read_pt_tensors(path)
    if len(tensors) != 1:
        raise DumpError(f"{path} holds {len(tensors)} tensors where one was expected. Save each to its own file.")
    return next(iter(tensors.values()))


def read_pt_tensors(path: str) -> dict[str, PtHeader]:
    """Each tensor by its place in the saved dicts and lists, such as "layers.0". A bare tensor's is ""."""
    with open(path, "rb") as file:
        try:
            return _read_archive(file)
        except (zipfile.BadZipFile, struct.error, OverflowError):
            file.seek(0)
            if _LEGACY_MAGIC in file.read(32):
                raise DumpError(f"{path} has the format of PyTorch before 1.6. Load it and save it again.") from None
            raise DumpError(
                f"{path} is truncated, or was not written by torch.save. "
                "If the run was interrupted or is still writing, dump or copy this step again."
            ) from None
        except ValueError as error:
            raise DumpError(f"{path} cannot be read: {error}. Save plain tensors again with torch.save.") from None


def _read_archive(file: BinaryIO) -> dict[str, PtHeader]:
    archive = Archive(file)

    def content(name: str) -> bytes:
        start, length = archive.locate(name)
        if length > MAX_PICKLE_BYTES:
            raise ValueError(f"its {name} is above the limit of {MAX_PICKLE_BYTES >> 20} MiB")
        return archive.read(start, length)

    pickled = content("data.pkl")
    big_endian = "byteorder" in archive and content("byteorder") == b"big"
    tensors = {}
    for name, view in (_remembered_views if len(pickled) < 1024 else _views)(pickled).items():
        start, length = archive.locate(f"data/{view.storage}")
        if view.stop > max(view.start, length):
            raise ValueError(f"{view.form.describe()} needs {view.stop:,} bytes, but its storage has {length:,}")
        form = view.form._replace(big_endian=True) if big_endian else view.form
        tensors[name] = PtHeader(form, start + min(view.start, length))
    return tensors


def _views(pickled: bytes) -> dict[str, _View]:
    try:
        found = [(name, _view(call)) for name, call in _calls(read_pickle(pickled), len(pickled))]
    except (LookupError, AttributeError, TypeError, RecursionError):
        raise ValueError("its pickle is damaged") from None
    views: dict[str, _View] = {}
    for name, view in found:
        if name in views:
            raise ValueError(f"two of its tensors would both be named {name!r}")
        views[name] = view
    if not views:
        raise ValueError("it holds no tensor")
    return views


_remembered_views = lru_cache(maxsize=4096)(_views)  # a run has few distinct shapes


def _calls(root: Any, budget: int) -> Iterator[tuple[str, Call]]:
    """Each item takes at least a byte of the pickle, so one that outlasts `budget` contains itself."""
    pending = [("", root)]
    while pending:
        name, item = pending.pop()
        if isinstance(item, Call) and item.function not in _HARMLESS:
            yield name, item
        elif isinstance(item, dict | list | tuple):
            budget -= len(item)
            if budget < 0 or len(name) > MAX_NAME_LENGTH:
                raise ValueError("its contents nest too deeply")
            children = item.items() if isinstance(item, dict) else enumerate(item)
            pending += reversed([(f"{name}.{key}" if name else str(key), child) for key, child in children])


def _view(call: Call) -> _View:
    function, arguments = call.function, call.arguments
    if function in ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state"):
        return _view(arguments[0])
    if function == "torch._tensor._rebuild_from_type_v2":  # a subclass, or a tensor with attributes
        return _view(Call(arguments[0].dotted, arguments[2]))
    if function not in ("torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor_v3"):
        raise ValueError(f"its pickle calls {function[:80]}, which is no plain tensor and is never run")
    (_, storage_type, key, *_), start, shape, strides = arguments[:4]
    if function.endswith("v3"):
        dtype = dtype_name(arguments[6].dotted)
    else:
        spelling = storage_type.dotted.rpartition(".")[2].removesuffix("Storage")
        dtype = _STORAGE_TYPES.get(spelling) or dtype_name(spelling)
    if dtype not in DTYPES or DTYPES[dtype].bits < 8:
        raise ValueError(f"its dtype {dtype[:80]} is not supported")
    if isinstance(flags := arguments[-1], dict) and (flags.get("conj") or flags.get("neg")):
        raise ValueError("it is a lazily conjugated or negated view; call resolve_conj() and resolve_neg() first")
    if not isinstance(key, str) or any(type(number) is not int or number < 0 for number in (start, *shape, *strides)):
        raise ValueError("its offset, shape or strides are damaged")
    form = _strided(dtype, tuple(shape), tuple(strides))
    skipped = form.disk_type.byte_count(start)
    return _View(key, form, skipped, skipped + form.byte_count)


def _strided(dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Form:
    check_shape(shape)
    if len(strides) != len(shape):
        raise ValueError("its strides do not fit its shape")
    plain = row_major_strides(shape)
    # The stride of an axis of one element is arbitrary.
    strides = tuple(step if length > 1 else usual for length, step, usual in zip(shape, strides, plain, strict=True))
    form = Form(dtype, shape, strides=None if strides == plain or 0 in shape else strides)
    if prod(shape) > max(form.byte_count, MAX_REPEATED_ELEMENTS):
        raise ValueError(f"it repeats {form.byte_count:,} bytes into {prod(shape):,} elements, above the limit of 2^28")
    return form
