"""One process's calls and files as tensors."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from msacc_nb.containers.npy import read_npy_header
from msacc_nb.containers.pt import read_pt_header
from msacc_nb.core.dtypes import dtype_name
from msacc_nb.core.form import Form, check_shape
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.folder import Selection
from msacc_nb.readers.msprobe_calls.edges import link
from msacc_nb.readers.msprobe_calls.names import Call, Leaf, parse_call, parse_leaf
from msacc_nb.readers.msprobe_calls.rows import add_columns, is_scalar, leaf_tensor, scalar_columns, source_of
from msacc_nb.readers.recorded import as_declared, statistics_columns
from msacc_nb.readers.sources.msprobe.index import INDEX, leaves, read_parents, read_stacks
from msacc_nb.tables.tensors import Tensor


def leaf_of_file(name: str) -> Leaf | None:
    stem, _, suffix = name.rpartition(".")
    return parse_leaf(stem) if suffix in ("pt", "npy") else None


class Process:
    def __init__(
        self, home: str, calls: dict[str, Any], data: str, files: Collection[str], *, only_files: bool = False
    ) -> None:
        """`home` holds the JSON files, and `data` the tensor `files`. With `only_files`, no other leaf is listed."""
        self._home, self._calls, self._data = home, calls, data
        self._files, self._only_files = set(files), only_files

    def tensors(self, selection: Selection) -> list[Tensor]:
        parents, stacks = read_parents(self._home), read_stacks(self._home)
        sources: dict[int, str] = {}
        tensors = []
        for position, (name, record) in enumerate(self._calls.items()):
            call = parse_call(name)
            frames = stacks.get(call.forward)
            if frames and id(frames) not in sources:
                sources[id(frames)] = source_of(frames)
            shared = {"parent": parents.get(name), "source": sources.get(id(frames), "")}
            tensors += self._call_tensors(call, record, position, shared)
        tensors += self._unlisted(tensors)
        link(tensors, parents)
        if self._only_files:
            tensors = [tensor for tensor in tensors if tensor.path]
        tensors = [tensor for tensor in tensors if selection.has_op(tensor.op)]
        for tensor in tensors:
            if tensor.path:
                _open(tensor, tensor.path)
        return tensors

    def _call_tensors(self, call: Call, record: Any, position: int, shared: dict[str, Any]) -> list[Tensor]:
        tensors, attributes = [], {}
        for leaf, recorded in leaves(call.name, record):
            tensor, value = leaf_tensor(call, leaf, position), recorded.get("value")
            if "shape" in recorded or "Tensor" in recorded["type"]:
                self._describe(tensor, recorded)
            elif is_scalar(value) and not recorded["type"].endswith("device"):
                tensor.form, columns = scalar_columns(value)
                add_columns(tensor, columns)
            else:
                # A device always differs between the runs, so it is evidence of nothing.
                if leaf.io == "input" and value is not None and not recorded["type"].endswith("device"):
                    attributes[(tensor.extra or {})["label"] or f"argument {leaf.key}"] = value
                continue
            tensors.append(tensor)
        if attributes:
            shared["op_attributes"] = json.dumps(attributes, sort_keys=True)
        for tensor in tensors:
            add_columns(tensor, shared)
        return tensors

    def _describe(self, tensor: Tensor, recorded: dict[str, Any]) -> None:
        try:
            shape = tuple(map(int, recorded["shape"]))
            check_shape(shape)
            tensor.form = Form(dtype_name(str(recorded["dtype"]).removeprefix("torch_npu.")), shape)
            figures = (recorded.get(key) for key in ("Min", "Max", "Mean", "Norm"))
            low, high, mean, norm = (None if figure is None else float(figure) for figure in figures)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            index = os.path.join(self._home, INDEX)
            tensor.error = f"{index} has a damaged entry for this tensor ({error!r}). Dump this step again."
            return
        columns = statistics_columns(low, high, mean, 0.0 if 0 in shape else norm)
        if recorded.get("md5") is not None:
            columns["checksum"] = str(recorded["md5"])
        name = os.path.basename(str(recorded.get("data_name") or ""))
        if name in self._files or (name and self._files and high is not None and not self._only_files):
            tensor.path = os.path.join(self._data, name)
        elif name and not self._files:
            tensor.note = f"{self._data} holds no tensor files"
        elif high is None:
            columns["excuse"] = "msprobe saved no values for this tensor, as for a meta tensor or the NZ layout"
        add_columns(tensor, columns)

    def _unlisted(self, listed: list[Tensor]) -> list[Tensor]:
        """msprobe saves tensors at once and their index later, so after a crash the last ones have no entry."""
        written: dict[str, int] = {}
        found = []
        known = {(tensor.extra or {})["msprobe_name"] for tensor in listed}
        for name in sorted(self._files - {os.path.basename(tensor.path) for tensor in listed if tensor.path}):
            if (leaf := leaf_of_file(name)) and leaf.name not in known:
                found.append((os.path.join(self._data, name), leaf))
                written.setdefault(leaf.call, 0)
                with suppress(OSError):  # opening it will say why
                    written[leaf.call] = max(written[leaf.call], os.stat(found[-1][0]).st_mtime_ns)
        calls = dict.fromkeys([*self._calls, *sorted(written, key=written.__getitem__)])
        positions = {call: position for position, call in enumerate(calls)}
        tensors = []
        for path, leaf in sorted(found, key=lambda file: positions[file[1].call]):
            tensors.append(leaf_tensor(parse_call(leaf.call), leaf, positions[leaf.call]))
            tensors[-1].path = path
            tensors[-1].note = "no dump.json lists this file, so its order was taken from its modification time"
        return tensors


def _open(tensor: Tensor, path: str) -> None:
    try:
        form, tensor.offset = (read_npy_header(path) if path.endswith(".npy") else read_pt_header(path))[:2]
        tensor.form = as_declared(form, tensor.form.dtype) if tensor.form else form
    except (DumpError, OSError) as error:
        tensor.error = explain(path, error)
