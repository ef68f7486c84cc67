"""One process's calls and files as tensors."""

import json
import os
import zlib
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msacc_nb.containers.npy import read_npy_header
from msacc_nb.containers.pt import read_pt_header
from msacc_nb.core import Form, check_shape, dtype_name
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.common.recorded import as_declared, statistics_columns
from msacc_nb.readers.msprobe.aclgraph import as_eager, is_in_start_order
from msacc_nb.readers.msprobe.edges import link, mended_parents
from msacc_nb.readers.msprobe.index import INDEX, SAVED_INDEX, SortedCalls, leaves, read_parents, read_stack_groups
from msacc_nb.readers.msprobe.names import (
    ACL_GRAPH,
    MINDSPORE,
    Call,
    add_columns,
    is_scalar,
    leaf_tensor,
    parse_call,
    scalar_columns,
    source_of,
)
from msacc_nb.readers.msprobe.ordering import (
    FileLeaves,
    leaves_of_files,
    order_by_data_flow,
    order_by_hierarchy,
    recovered_order,
)
from msacc_nb.tables import Tensor

_FIGURES = ("Min", "Max", "Mean", "Norm")
_UNFILLED = "this buffer was sent, or was recorded before anything had arrived in it"


class Process:
    def __init__(
        self,
        home: str,
        calls: dict[str, Any],
        data: str,
        files: Collection[str],
        leaves: FileLeaves | None = None,
        *,
        only_files: bool = False,
    ) -> None:
        """`home` holds the JSON files, and `data` the tensor `files`. With `only_files`, no other leaf is listed."""
        self._home, self._calls, self.data = home, calls, data
        self._files, self._only_files = set(files), only_files
        self._leaves = leaves
        self._named: set[str] = set()
        self._is_graph = False
        self.unread: list[str] = []
        """After `tensors`: the files that are no leaf of any call."""

    def tensors(self, selection: Selection) -> list[Tensor]:
        parents, groups = {}, []
        # With no calls, a crash may have cut all the JSON files, and the user wants the tensors without them.
        with suppress(*([] if self._calls else [DumpError])):
            parents = mended_parents(read_parents(self._home))
            groups = read_stack_groups(self._home)
        if not isinstance(self._calls, SortedCalls) and not parents and is_in_start_order(self._calls):
            (self._calls, parents), self._is_graph = as_eager(self._calls), True
        sources: dict[str, str] = {}
        for names, frames in groups:
            sources |= dict.fromkeys(names, source_of(map(str, frames)))
        order, note = self._order()
        tensors = []
        for position, name in enumerate(order):
            call = parse_call(name)
            shared = {"parent": parents.get(name) or None, "source": sources.get(call.forward, "")}
            tensors += self._call_tensors(call, self._calls[name], position, shared)
        for tensor in tensors if note else ():
            tensor.note = tensor.note or note
        tensors += self._unlisted(tensors, order)
        link(tensors, parents)
        calls = "\n".join(dict.fromkeys(tensor.op for tensor in tensors))
        of_process = {"call_sequence": f"{zlib.crc32(calls.encode(errors='replace')):08x}"}
        of_process |= {"dumper": ACL_GRAPH} if self._is_graph else {}
        for tensor in tensors:
            add_columns(tensor, of_process)
        if self._only_files:
            tensors = [tensor for tensor in tensors if tensor.path]
        tensors = [tensor for tensor in tensors if selection.has_op(tensor.op)]
        for tensor in tensors:
            if tensor.path:
                _open(tensor, tensor.path)
        return tensors

    def _order(self) -> tuple[list[str], str]:
        """The calls in order of completion, and what had to be assumed for that."""
        if not isinstance(self._calls, SortedCalls):
            return list(self._calls), ""
        if order := order_by_hierarchy(self._calls, self._home):
            return order, ""
        if order := order_by_data_flow(self._calls, self._home):
            return order, "dump.json has sorted keys, so the order was inferred from stack.json and the statistics"
        if len(self._calls) <= 3:  # so few are easily in that order by chance
            return list(self._calls), ""
        raise DumpError(
            f"{os.path.join(self._home, INDEX)} was saved with sorted keys, which loses the order of the calls. "
            "Use the original, or put the run's construct.json and stack.json beside it."
        )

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
        if call.op_type == "batch_isend_irecv":
            _drop_unfilled(tensors)
        if attributes:
            shared["op_attributes"] = json.dumps(attributes, sort_keys=True)
        for tensor in tensors:
            add_columns(tensor, shared)
        return tensors

    def _describe(self, tensor: Tensor, recorded: dict[str, Any]) -> None:
        try:
            tensor.form = _form(str(recorded["dtype"]), *recorded["shape"])
            low, high, mean, norm = [
                None if figure is None else float(figure) for figure in map(recorded.get, _FIGURES)
            ]
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            index = os.path.join(self._home, SAVED_INDEX if tensor.op.endswith(".debug") else INDEX)
            tensor.error = f"{index} has a damaged entry for this tensor ({error!r}). Dump this step again."
            return
        columns = statistics_columns(low, high, mean, 0.0 if 0 in tensor.form.disk_shape else norm)
        if recorded["type"].startswith(MINDSPORE):
            columns["dumper"] = MINDSPORE
        if recorded.get("md5") is not None:
            columns["checksum"] = str(recorded["md5"])
        name = os.path.basename(str(recorded.get("data_name") or ""))
        if name in self._files or (name and self._files and high is not None and not self._only_files):
            tensor.path = f"{self.data}{os.sep}{name}"
            self._named.add(name)
        elif name and not self._files:
            tensor.note = f"{self.data} holds no tensor files"
        elif high is None:
            columns["excuse"] = "msprobe saved no values for this tensor, as for a meta tensor or the NZ layout"
        add_columns(tensor, columns)

    def _unlisted(self, listed: list[Tensor], order: list[str]) -> list[Tensor]:
        """msprobe saves tensors at once and their index later, so after a crash the last ones have no entry.

        Under ACL graphs it writes no index for them at all.
        """
        names = sorted(self._files - self._named)
        eager, captured = self._leaves or leaves_of_files(self.data, names)
        found = {name: leaf for name in names if (leaf := eager.get(name) or captured.get(name))}
        self._is_graph |= bool(captured)
        damaged = set()
        if found and listed:
            known = {(tensor.extra or {})["msprobe_name"]: tensor for tensor in listed}
            damaged = {name for name, leaf in found.items() if leaf.name in known and known[leaf.name].error}
            found = {name: leaf for name, leaf in found.items() if leaf.name not in known}
        self.unread = [name for name in names if name not in found and name not in damaged]
        # A call ends with its outputs.
        last_files = {leaf.call: name for name, leaf in sorted(found.items(), key=lambda file: file[1].io)}
        positions = {call: position for position, call in enumerate(order)}
        unlisted = {call: f"{self.data}{os.sep}{name}" for call, name in last_files.items() if call not in positions}
        recovered = recovered_order(self._home, unlisted)
        positions |= {call: position for position, call in enumerate(recovered.names, len(order))}
        tensors = []
        for name, leaf in sorted(found.items(), key=lambda file: positions[file[1].call]):
            tensor = leaf_tensor(parse_call(leaf.call), leaf, positions[leaf.call])
            tensor.path, tensor.note = f"{self.data}{os.sep}{name}", "" if captured else "no dump.json lists this file"
            if positions[leaf.call] >= len(order):
                add_columns(tensor, recovered.columns(leaf.call))
            tensors.append(tensor)
        return tensors


def _drop_unfilled(tensors: list[Tensor]) -> None:
    """msprobe can record a batch's results before they have arrived. Such a buffer is as it was."""
    figures = ("min", "max", "mean", "l2_norm", "checksum")
    before = {t.slot: [(t.extra or {}).get(name) for name in figures] for t in tensors if t.io == "input"}
    for tensor in tensors:
        if tensor.io == "output" and [(tensor.extra or {}).get(name) for name in figures] == before.get(tensor.slot):
            tensor.path = None
            add_columns(tensor, {**dict.fromkeys((*figures, "nan_count", "inf_count")), "excuse": _UNFILLED})


@lru_cache(maxsize=4096)
def _form(dtype: str, *lengths: Any) -> Form:
    shape = tuple(map(int, lengths))
    check_shape(shape)
    return Form(dtype_name(dtype.removeprefix("torch_npu.")), shape)


def _open(tensor: Tensor, path: str) -> None:
    try:
        form, tensor.offset = (read_npy_header(path) if path.endswith(".npy") else read_pt_header(path))[:2]
        tensor.form = as_declared(form, tensor.form.dtype) if tensor.form else form
    except (DumpError, OSError) as error:
        tensor.error = explain(path, error)
