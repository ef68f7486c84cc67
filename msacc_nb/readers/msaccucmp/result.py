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
_COPYING = ("Data", "Const", "Cast", "TransData")
# The type that msaccucmp shows, the type that it may stand for, and the error that a first op of that type has.
_WIDENED = (("float32", "bfloat16", 0.001, 0.004), ("float64", "float8_e4m3fn", 0.015, 0.08))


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


def with_likely_dtypes(table: pd.DataFrame) -> pd.DataFrame:
    """msaccucmp names the type that it decoded into. A narrower one shows in rounding from the first op on."""
    for shown, narrow, least, most in _WIDENED:
        if _is_rounded(table[table["rel_l2_error"].notna()], shown, least, most):
            rows = (table["dtype"] == shown) & (table["status"] == Status.COMPARED)
            note = f"taken for {narrow}, which msaccucmp shows as {shown}. If it was {shown}, pass guess_dtypes=False"
            table.loc[rows, "reason"] = [joined(text, note) for text in table["reason"][rows]]
            table.loc[rows, "dtype"] = narrow
    return table


def _is_rounded(measured: pd.DataFrame, shown: str, least: float, most: float) -> bool:
    """A fault in the first op also puts error into every row, so any sign of one rules the narrow type out."""
    computed = measured[(measured["io"] == "output") & ~measured["op_type"].isin(_COPYING)]
    # In a float16 or int8 model, the wide ops inherit an error of this size, and round nothing themselves.
    if computed["dtype"].isin(("float16", "int8")).mean() > 0.25:
        return False
    rows = measured[measured["dtype"] == shown]
    is_computed = rows.index.isin(computed.index)
    errors = rows["rel_l2_error"][is_computed]
    if len(errors) < 8 or not least <= errors.iloc[0] <= most or errors.median() < least:
        return False
    first, earlier = rows.iloc[is_computed.argmax()], rows["rel_l2_error"].iloc[: is_computed.argmax()]
    starts_exact = len(earlier) > 0 and earlier.max() < least / 10
    is_scaled = first["mean_rel_error"] > 0.8 * first["max_rel_error"]  # rounding errors spread from 0 up
    # Rounding spares no branch, but a fault reaches only the ops that follow from it.
    is_local = ((errors < least / 100) & (rows["sum_rel_error"][is_computed] > 0)).mean() > 0.1
    return not (starts_exact or is_scaled or is_local or first["dtype"] == first["golden_dtype"] == "float64")
