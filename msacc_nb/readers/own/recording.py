"""What `record_onnx` and `record_torch` write: npy files, and an index with their names, order and edges."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msacc_nb.containers.npy import read_npy_header
from msacc_nb.core import DTYPES, Form, Shape
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.places import place_of
from msacc_nb.readers.common.text import PathLike, read_json
from msacc_nb.tables import Tensor, tensor_name

INDEX = "msacc_recording.json"
VERSION = 1
LOOKS_FOR = f"a recording by record_onnx or record_torch: {INDEX}"

IndexEntry = dict[str, Any]
"""One tensor. `file` is "" if it has no values, and `moment` counts the ops' starts and ends."""

_COUNTS = ("slot", "run", "moment")
_REQUIRED = {**dict.fromkeys(("file", "op", "op_type", "io", "dtype"), str), **dict.fromkeys(_COUNTS, int)}
_COLUMNS = {
    **dict.fromkeys(("edges", "value_name", "excuse", "op_attributes", "source", "label", "parent", "alias"), str),
    **dict.fromkeys(("quant_scale", "quant_offset"), float),
    "upstream": list,
}
# These make no column. Of an ONNX value: the module calls that its node was made in, as NAME:CLASS, whether the
# exporter merged another op into the node, and its place among the graph's outputs.
_OPTIONAL = _COLUMNS | {"modules": list, "merged": str, "result": int}


class Recorded(NamedTuple):
    name: str
    entry: IndexEntry
    shape: Shape | None
    is_float: bool


def read(folder: Folder) -> Iterator[Tensor]:
    is_one_file = folder.given_file and INDEX not in folder.files
    if not (INDEX in folder.files or (is_one_file and os.path.isfile(folder.join(INDEX)))):
        return
    entries = [entry for entry in read_index(folder.join(INDEX)) if not is_one_file or entry["file"] in folder.files]
    folder.take([INDEX, *(entry["file"] for entry in entries)])
    scope, step, rank = place_of(folder)
    if not folder.selection.has_place(step, rank):
        return
    for entry in entries:
        if folder.selection.has_op(entry["op"]):
            tensor = Tensor(entry["op"], entry["io"], entry["slot"], None, scope=scope, step=step, rank=rank)
            tensor.when, tensor.run, tensor.op_type = (entry["moment"],), entry["run"], entry["op_type"]
            tensor.extra = {name: value for name, value in entry.items() if name in _COLUMNS}
            if "alias" in entry:
                tensor.extra["alias_rule"] = "by its key among the module's arguments or results"
            if entry["file"]:
                _locate(tensor, folder.join(entry["file"]), entry["dtype"])
            yield tensor


def whole_recording(index: str, known: Mapping[str, Form]) -> Iterator[Recorded]:
    """Every tensor of a recording, in order. Only the files of those that are not `known` are opened."""
    for entry in read_index(index):
        name = tensor_name(entry["op"], entry["io"], entry["slot"], entry["run"])
        tensor = Tensor(entry["op"], entry["io"], entry["slot"], known.get(name))
        if tensor.form is None and entry["file"]:
            _locate(tensor, os.path.join(os.path.dirname(index), entry["file"]), entry["dtype"])
        yield Recorded(name, entry, tensor.form.shape if tensor.form else None, "float" in entry["dtype"])


def _locate(tensor: Tensor, path: str, dtype: str) -> None:
    tensor.path = path
    try:
        form, tensor.offset, tensor.note = read_npy_header(path)
    except (DumpError, OSError) as error:
        tensor.error = explain(path, error)
        return
    # npy has no bfloat16 or float8, so those were saved as the float32 that holds them exactly.
    is_widened = form.dtype == "float32" and dtype in DTYPES and DTYPES[dtype].bits < 32
    tensor.form = form._replace(dtype=dtype, stored_dtype="float32") if is_widened else form


def read_index(path: PathLike) -> list[IndexEntry]:
    """Raise DumpError if it is damaged."""
    index = read_json(path)
    version, entries = (index.get("version"), index.get("tensors")) if isinstance(index, dict) else (None, None)
    if isinstance(version, int) and version > VERSION:
        raise DumpError(f"{path} was written by a later msacc_nb. Upgrade msacc_nb, or record the model again.")
    if not (isinstance(entries, list) and all(map(_is_entry, entries))):
        raise DumpError(f"{path} is damaged: it does not list the recording's tensors. Record the model again.")
    return entries


def _is_entry(entry: Any) -> bool:
    return (
        isinstance(entry, dict)
        and all(type(entry.get(name)) is kind for name, kind in _REQUIRED.items())
        and all(type(entry[name]) is kind for name, kind in _OPTIONAL.items() if name in entry)
        and all(isinstance(name, str) for name in (*entry.get("upstream", ()), *entry.get("modules", ())))
        and entry["io"] in ("input", "output")
        and all(0 <= entry[name] < 10**9 for name in _COUNTS)
        and entry["file"] == os.path.basename(entry["file"])
    )
