"""msaccucmp's result file, in every variant: early, current, space-separated, PyTorch and msprobe's offline model."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.core.dtypes import dtype_name
from msacc_nb.errors import joined
from msacc_nb.readers.common.sheet import Sheet
from msacc_nb.readers.msaccucmp.metrics import read_metrics
from msacc_nb.readers.msaccucmp.words import NO_ACTUAL, NO_GOLDEN, NO_OP
from msacc_nb.tables.columns import frame, optional_integers
from msacc_nb.tables.names import split_tensor_name, tensor_name
from msacc_nb.tables.storage import as_shape
from msacc_nb.tables.vocabulary import Basis, Status

LOOKS_FOR = "msaccucmp's result (Index, NPUDump, TensorIndex, CosineSimilarity, ...)"

_MISSING = re.compile(f"{NO_ACTUAL}|no the my output dump file|fusion operator list is empty")
_UNMATCHED = re.compile(f"{NO_GOLDEN}|in the fusion rule file|inner node for multi|No data match")


def is_header(keys: Collection[str]) -> bool:
    names_ops = "npudump" in keys or "leftop" in keys
    if "tensorindex" in keys:
        return names_ops and "npudumppath" not in keys  # with both, it is the mapping table
    return names_ops and "npudumppath" in keys


def read(sheet: Sheet) -> pd.DataFrame:
    ops, origins = (_present(sheet, *names) for names in (("NPUDump", "LeftOp"), ("GroundTruth", "RightOp")))
    names = _present(sheet, "TensorIndex") if "TensorIndex" in sheet else _dataset_names(sheet, ops)
    shapes = list(map(as_shape, sheet.cells("Shape")))
    is_tensor = np.array([name is not None for name in names], bool)
    reasons = _reasons(sheet, is_tensor)
    metrics, measured, notes = read_metrics(sheet, is_tensor, shapes, reasons)
    columns: dict[str, Any] = {
        **_identities(names, ops, origins),
        "op_type": [text or "" for text in _present(sheet, "OpType")],
        "dtype": _dtypes(sheet, 0),
        "golden_dtype": _dtypes(sheet, 1),
        "shape": shapes,
        "origins": [text.split(",") if text and text != NO_OP else [] for text in origins],
        "status": list(map(_status, measured.tolist(), reasons, ops, origins)),
        "reason": [joined(*parts) for parts in zip(reasons, notes, strict=True)],
        "basis": np.where(measured, Basis.RESULT, "").tolist(),
        "overflow": [cell.upper() == "YES" for cell in sheet.cells("OverFlow")],
        "result_index": optional_integers([int(n) if 0 <= n < 2**53 else None for n in sheet.numbers("Index")]),
        **metrics,
    }
    # A spreadsheet may have sorted the rows by a metric. Index restores execution order.
    table = frame(columns)
    table["member"] = table.groupby(["result_index", "op"], sort=False, dropna=False).ngroup()
    table = table.sort_values(["result_index", "member", "io", "slot"], ignore_index=True).drop(columns="member")
    return _with_links(_with_runs(table))


def _present(sheet: Sheet, *titles: str) -> list[str | None]:
    """The first of these columns that the file has, with None where it has no value."""
    cells = sheet.texts(next((title for title in titles if title in sheet), None))
    return [None if cell.lower() in ("", "nan") else cell for cell in cells]


def _dtypes(sheet: Sheet, side: int) -> list[str | None]:
    """Two columns have this title, and pandas numbers the second. The actual's is the one beside its op."""
    positions = [position for position, key in enumerate(sheet.keys) if key in ("datatype", "datatype1")]
    positions.sort(key=lambda position: abs(position - (sheet.position("NPUDump") or 0)))
    column = positions[side] if side < len(positions) else None
    return [None if cell.lower() in ("", "nan") else dtype_name(cell) for cell in sheet.cells(column)]


def _dataset_names(sheet: Sheet, ops: list[str | None]) -> list[str | None]:
    """The PyTorch variant has a dataset's path where the others have a tensor's name."""
    slots: Counter[tuple[str, str | None, str]] = Counter()
    names = []
    for index, op, path in zip(sheet.cells("Index"), ops, _present(sheet, "NPUDumpPath"), strict=True):
        io = "input" if "input" in (path or "").split("/") else "output"
        names.append(tensor_name(op, io, slots[index, op, io]) if op and path else None)
        slots[index, op, io] += 1
    return names


def _reasons(sheet: Sheet, is_tensor: np.ndarray) -> list[str]:
    reasons = sheet.texts("CompareFailReason")
    for row in np.flatnonzero(~is_tensor):
        # With no graph, the row of a failed op can be a cell short or long, which moves its reason.
        reasons[row] = reasons[row] if reasons[row].lower() not in ("", "nan") else _last_sentence(sheet.rows[row])
    return reasons


def _last_sentence(cells: Collection[str]) -> str:
    return next((cell for cell in list(cells)[:5:-1] if " " in cell), "")


def _identities(names: list[str | None], ops: list[str | None], origins: list[str | None]) -> dict[str, list[Any]]:
    """A failed op has no tensor's name, so its row stands for its first output."""
    parts = []
    for number, (name, op, origin) in enumerate(zip(names, ops, origins, strict=True)):
        members = (op if op != NO_OP else origin) or f"row {number + 1}"
        parts.append(split_tensor_name(name) if name else (members.split(",")[0], "output", 0))
    return {title: [part[i] for part in parts] for i, title in enumerate(("op", "io", "slot"))}


def _status(measured: bool, reason: str, op: str | None, origin: str | None) -> str:
    if measured:
        return Status.COMPARED
    if _MISSING.search(reason) or op == NO_OP:
        return (
            Status.UNMATCHED if origin == NO_OP else Status.MISSING
        )  # the compiler's own constants have no golden to miss
    return Status.UNMATCHED if _UNMATCHED.search(reason) or (origin == NO_OP and not reason) else Status.ERROR


def _with_runs(table: pd.DataFrame) -> pd.DataFrame:
    """Give each row a `tensor` of its own, numbering an op that is listed again as a later run."""
    seen: Counter[tuple[str, str, int]] = Counter()
    ops, runs, tensors = [], [], []
    for name, io, slot in zip(*(table[title].tolist() for title in ("op", "io", "slot")), strict=True):
        op = re.sub(r"(?<=.)#[0-9]{1,9}$", "", name)
        run = max(seen[op, io, slot], int(name[len(op) + 1 :] or 0))
        seen[op, io, slot] = run + 1
        ops.append(op)
        runs.append(run)
        tensors.append(tensor_name(op, io, slot, run))
    return table.assign(tensor=tensors, op=ops, run=runs)


def _with_links(table: pd.DataFrame) -> pd.DataFrame:
    """The file has no edges, but an input that has the very metrics of an earlier output is that output."""
    figures = table[["cosine", "max_abs_error", "sum_rel_error", "rel_l2_error", "rmse", "actual_mean", "actual_std"]]
    producers: dict[bytes, tuple[str, str | None]] = {}
    upstream: list[list[str] | None] = []
    goldens: list[str | None] = []
    cells = (table[title].tolist() for title in ("tensor", "io", "slot", "origins", "status"))
    for values, tensor, io, slot, origins, status in zip(figures.to_numpy(float), *cells, strict=True):
        if io == "output":
            # A fused op's output is that of its last origin.
            goldens.append(tensor_name(origins[-1], io, slot) if origins and status != Status.UNMATCHED else None)
            upstream.append(None)
            if status == "compared":
                producers[values.tobytes()] = tensor, goldens[-1]
        else:
            producer, golden = (
                producers.get(values.tobytes(), (None, None)) if status == Status.COMPARED else (None, None)
            )
            goldens.append(golden)
            upstream.append([producer] if producer else None)
    return pd.concat([table, frame({"upstream": upstream, "golden_tensor": goldens})], axis=1)
