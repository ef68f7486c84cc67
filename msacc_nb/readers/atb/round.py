"""One round of execution: its nested ops, from their files and from statistic.csv."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from msacc_nb.containers.atb import atb_form, read_atb_records
from msacc_nb.core import dtype_name, layout_name
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.common.places import Place
from msacc_nb.readers.common.recorded import statistic, statistics_columns
from msacc_nb.readers.common.sheet import Sheet
from msacc_nb.readers.common.strays import as_stray
from msacc_nb.readers.common.text import column_key, read_bytes, read_rows
from msacc_nb.tables import Edges, Tensor, passed_over, tensor_name

_HEADER = re.compile(rb"device.and.pid", re.IGNORECASE)
_COLUMNS = ("opname", "opid", "inputoutput", "index", "dtype", "format", "shape")
_FIGURES = ("min", "max", "mean", "norm")
_DECIMALS = 6
OP_FOLDER = re.compile(r"([0-9]{1,9})_(.*[^0-9].*)", re.DOTALL)
FILE = re.compile(r"(in|out)tensor([0-9]{1,6})\.bin")
MOMENTS = ("before", "after")

_PARAMETERS = "op_param.json"
_NO_VALUES = "a tensor for which ATB saved no values, as for a kernel's under filter_level 2"
_MAX_PARAMETER_BYTES = 1 << 16
_END = 1 << 31  # an op ends after all that are inside it

_Path = tuple[str, ...]
"""Folders such as `5_Prefill_layer`, from the round's down to an op's."""


def is_statistics(head: bytes) -> bool:
    return _HEADER.search(head) is not None


def read_statistics(path: str) -> Iterator[tuple[tuple[str, ...], Tensor]]:
    """Each tensor, after the folders that its op would have. A damaged row costs only itself."""
    sheet = Sheet(path, read_rows(path, _is_header, "the columns Op Name, Op Id, Input/Output, Index and Shape"))
    if not sheet.rows:
        yield ("statistic.csv",), Tensor("", "output", 0, None, error=f"{path} has no rows. Dump this round again.")
    for number, row in enumerate(sheet.rows, 1):
        cells = dict(zip(sheet.keys, row, strict=False))
        ops: tuple[str, ...] = (f"row {number}",)
        tensor = Tensor("", "output", 0, None)
        try:
            ids, names = cells["opid"].split("_"), cells["opname"].split("/")
            if len(ids) != len(names):
                raise ValueError(f"the id {cells['opid']!r} does not fit the name {cells['opname']!r}")
            if cells["inputoutput"].lower() not in ("input", "output"):
                raise ValueError(f"{cells['inputoutput']!r} is neither input nor output")
            tensor.io, tensor.slot = cells["inputoutput"].lower(), int(sheet.number(cells["index"])) % (1 << 31)
            ops = tuple(map("_".join, zip(ids, names, strict=True)))
            _fill(tensor, cells, row, sheet)
        except (ValueError, KeyError, OverflowError) as error:
            problem = "cells are missing" if isinstance(error, KeyError) else error
            tensor.error = f"{path} is damaged in data row {number} ({problem}). Dump this round again."
        yield ops, tensor


def _is_header(row: Sequence[str]) -> bool:
    return set(map(column_key, row)) >= set(_COLUMNS)


def _fill(tensor: Tensor, cells: dict[str, str], row: Sequence[str], sheet: Sheet) -> None:
    dims = tuple(int(sheet.number(length)) for length in cells["shape"].lower().split("x") if length)
    layout = "ND" if cells["format"].lower().startswith("undefined") else layout_name(cells["format"])
    tensor.form = atb_form(dtype_name(cells["dtype"]), layout, dims)
    if tensor.form.disk_type.kind == "complex":  # its figures have commas, and are not quoted
        return
    cells = sheet.named(row)
    low, high, mean, norm = (statistic(sheet, cells[name]) for name in _FIGURES)
    if (low, high, mean, norm) != (None,) * 4:
        tensor.extra = {**statistics_columns(low, high, mean, norm), "decimals": _DECIMALS}
    elif (file := cells.get("tensorpath", "")).endswith(".bin"):
        tensor.error = f"{sheet.path} lists {file}, which is not beside it. Copy or pass the round's whole folder."


@dataclass
class _Op:
    name: str
    op_type: str
    ids: tuple[int, ...]
    slots: dict[tuple[str, int], list[Tensor]] = field(default_factory=dict)
    """The runs of each (io, slot)."""
    attributes: str = ""


def file_tensors(path: str, op: str, io: str, slot: int) -> list[tuple[Tensor, str]]:
    """Each run, with the name of the file that has its values if this one does not."""
    try:
        records = read_atb_records(path)
    except (DumpError, OSError) as error:
        return [(Tensor(op, io, slot, None, path, error=explain(path, error)), "")]
    return [
        (Tensor(op, io, slot, form, path if has_values else None, offset), same_as)
        for form, offset, same_as, has_values in records
    ]


class Round:
    def __init__(self, home: str, selection: Selection) -> None:
        self._home, self._selection = home, selection
        self._ops: dict[_Path, _Op] = {}
        self._copies: list[tuple[Tensor, str]] = []
        self._others: list[Tensor] = []

    def add_folders(self, path: str, ops: _Path, names: Iterable[str]) -> None:
        """`names` are folders in `path`, which is that of `ops`. Links to folders are not followed further down."""
        pending = [(path, ops, name) for name in sorted(names, reverse=True)]
        while pending:
            above, ops, name = pending.pop()
            path = f"{above}{os.sep}{name}"
            try:
                with os.scandir(path) as found:
                    entries = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in found]
            except OSError as error:
                self._others.append(Tensor("/".join((*ops, name)), "output", 0, None, error=explain(path, error)))
                continue
            inside = ops if name in MOMENTS else (*ops, name)
            # `before` is read last, since it has the better copy of an input that the op overwrites.
            pending += [(path, inside, name) for name, is_folder in sorted(entries, reverse=True) if is_folder]
            self.add_files(path, inside, [name for name, is_folder in entries if not is_folder])

    def add_files(self, path: str, ops: _Path, names: Iterable[str]) -> None:
        for name in names:
            op, match, file = self._op(ops), FILE.fullmatch(name), f"{path}{os.sep}{name}"
            if name == _PARAMETERS:
                op.attributes = _attributes(file)
            elif match and not (match[1] == "out" and path.endswith("before")):
                io, slot = f"{match[1]}put", int(match[2])
                runs = file_tensors(file, op.name, io, slot) if self._selection.has_op(op.name) else []
                op.slots[io, slot] = [tensor for tensor, _ in runs]
                self._copies += [(tensor, same_as) for tensor, same_as in runs if same_as]
            elif not name.startswith(".") and not name.endswith((".json", ".txt", ".csv")):
                why = f"{file} is neither an input nor a result of its op."
                label = os.path.relpath(file, self._home)
                self._others.append(as_stray(Tensor(label, "output", 0, None, file, error=why), why))

    def add_statistics(self, path: str) -> None:
        """After the files: a row adds a tensor that has none, or figures for one whose file has no values."""
        known = {ops: {slot for slot, runs in op.slots.items() if runs} for ops, op in self._ops.items()}
        for ops, tensor in read_statistics(path):
            op, slot = self._op(ops), (tensor.io, tensor.slot)
            tensor.op = op.name
            if slot not in known.get(ops, ()):
                op.slots.setdefault(slot, []).append(tensor)
            elif not (first := op.slots[slot][0]).path and not tensor.error:
                first.extra = tensor.extra

    def tensors(self, place: Place) -> Iterator[Tensor]:
        by_ids = {"_".join(map(str, op.ids)): op for op in self._ops.values()} if self._copies else {}
        for tensor, same_as in self._copies:
            self._borrow(tensor, same_as, by_ids)
        inside: dict[_Path, list[str]] = {}
        for ops, op in self._ops.items():
            inside.setdefault(ops[:-1], []).extend(_names(op, "output"))
        for ops, op in self._ops.items():
            yield from _described(op, inside.get(ops, []) if ops else [], place)
        for tensor in self._others:
            tensor.scope, tensor.step, tensor.rank = place
            tensor.when = (_END,)
            yield tensor

    def _op(self, ops: _Path) -> _Op:
        if ops not in self._ops:
            parts = [OP_FOLDER.fullmatch(name) for name in ops]
            ids = tuple(int(part[1]) if part else _END - 1 for part in parts)
            self._ops[ops] = _Op("/".join(ops) or "op", parts[-1][2] if parts and parts[-1] else "", ids)
        return self._ops[ops]

    def _borrow(self, tensor: Tensor, same_as: str, by_ids: dict[str, _Op]) -> None:
        """A tensor that a layer's ops share is saved once. The other files name that one: `5_0_intensor1.bin`."""
        ids, _, name = same_as.rpartition("_")
        if not (tensor.form and ids and (match := FILE.fullmatch(name))):
            return
        io, slot = f"{match[1]}put", int(match[2])
        runs = by_ids[ids].slots.get((io, slot)) if ids in by_ids else None
        source = runs[0] if runs else self._unread(ids, io, slot)
        if source is None or source.error:
            tensor.error = source.error if source else f"{self._home} lacks {same_as}, which has this tensor's values."
        elif source.path and source.form and source.form.byte_count >= tensor.form.byte_count:
            tensor.path, tensor.offset = source.path, source.offset
            tensor.extra = {"upstream": [tensor_name(source.op, io, slot)], "edges": Edges.GRAPH} if runs else None

    def _unread(self, ids: str, io: str, slot: int) -> Tensor | None:
        """A tensor outside the folder or the ops that the user chose."""
        path = self._home
        with suppress(OSError, StopIteration):
            for number in ids.split("_"):
                path = os.path.join(path, next(name for name in os.listdir(path) if name.startswith(f"{number}_")))
            file = os.path.join(path, MOMENTS[io == "output"], f"{io.removesuffix('put')}tensor{slot}.bin")
            return file_tensors(file, "", io, slot)[0][0]
        return None


def _names(op: _Op, io: str) -> list[str]:
    return [tensor_name(op.name, *slot) for slot, runs in op.slots.items() if slot[0] == io and runs]


def _described(op: _Op, inside: list[str], place: Place) -> Iterator[Tensor]:
    for (io, _), runs in op.slots.items():
        for run, tensor in enumerate(runs):
            tensor.scope, tensor.step, tensor.rank = place
            tensor.op_type, tensor.run = op.op_type, run
            tensor.when = (*op.ids, _END if io == "output" else -1, run)
            extra: dict[str, Any] = {"op_attributes": op.attributes} if op.attributes else {}
            if inside and io == "output":
                extra["upstream"] = [*_names(op, "input"), *inside]
            tensor.extra = {**extra, **tensor.extra} if tensor.extra else extra
            has_content = tensor.path or tensor.error or "decimals" in tensor.extra
            yield tensor if has_content else passed_over(op.name, _NO_VALUES, *place)


def _attributes(path: str) -> str:
    try:
        return _flat_json(read_bytes(path, _MAX_PARAMETER_BYTES))
    except ValueError, RecursionError:  # they only add to the evidence
        return ""


@lru_cache(maxsize=1024)
def _flat_json(text: bytes) -> str:
    parameters = json.loads(text)
    return json.dumps(parameters, sort_keys=True) if parameters and isinstance(parameters, dict) else ""
