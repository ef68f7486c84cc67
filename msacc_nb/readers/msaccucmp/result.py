"""msaccucmp's result file, in every variant: early, current, space-separated, PyTorch and msprobe's offline model."""

import re
from collections import Counter
from collections.abc import Collection
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.core import Shape, dtype_name
from msacc_nb.errors import joined
from msacc_nb.readers.common.sheet import Sheet
from msacc_nb.readers.common.text import column_key
from msacc_nb.readers.msaccucmp.words import ALGORITHMS, ALL_ZERO, MOMENTS, NO_ACTUAL, NO_GOLDEN, NO_OP
from msacc_nb.tables import Basis, Status, as_shape, frame, optional_integers, split_tensor_name, tensor_name
from msacc_nb.tables.formulas import unguarded

LOOKS_FOR = "msaccucmp's result (Index, NPUDump, TensorIndex, CosineSimilarity, ...)"

_MISSING = re.compile(f"{NO_ACTUAL}|no the my output dump file|fusion operator list is empty")
_UNMATCHED = re.compile(f"{NO_GOLDEN}|in the fusion rule file|inner node for multi|No data match")
_COPYING = ("Data", "Const", "Cast", "TransData")
# The type that msaccucmp shows, the type that it may stand for, and the error that a first op of that type has.
_WIDENED = (("float32", "bfloat16", 0.001, 0.004), ("float64", "float8_e4m3fn", 0.015, 0.08))
_MOMENTS = re.compile(r"\(([^;]+);([^;]+)\)\s*[,;]\s*\(([^;]+);([^;]+)\)")
_DECLINED = re.compile(f"{ALL_ZERO}|The data contains 0|does not support Boolean|Failed to execute")
_COSINE_ROUNDING = 5e-6  # summed in float32, then printed to six decimals
_NOT_METRICS = frozenset(map(column_key, ("CompareFailReason", "OverFlow", "Shape", *ALGORITHMS)))

Columns = dict[str, np.ndarray]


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
        "status": list(map(_status, measured.tolist(), reasons, ops, origins, strict=True)),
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
            if status == Status.COMPARED:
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


def read_metrics(
    sheet: Sheet, is_tensor: np.ndarray, shapes: list[Shape | None], reasons: list[str]
) -> tuple[dict[str, object], np.ndarray, list[str]]:
    """The columns; whether each row was compared at all; and a note for each row that was corrected or is cut."""
    columns = {name: _numbers(sheet, title, is_tensor) for title, name in ALGORITHMS.items() if name}
    columns |= _moments(sheet)
    custom = _custom_metrics(sheet, is_tensor)
    elements = np.array([np.nan if shape is None else float(min(prod(shape), 2**63)) for shape in shapes])
    said_nan = np.zeros(len(sheet), bool)
    for title in ALGORITHMS:
        said_nan |= np.array(["nan" in cell for cell in sheet.cells(title)], bool)
    last = max((sheet.position(title) or 0 for title in ALGORITHMS), default=0)
    is_cut = is_tensor & np.array([len(row) <= last for row in sheet.rows], bool)
    has_number = ~np.isnan(np.array([*columns.values(), *custom.values()])).all(axis=0)
    # A file in lower case has lost the difference between nan and NaN. Only a reason then tells a failure.
    spells_both = any("NaN" in row for row in sheet.rows)
    says_why = np.array(list(map(bool, reasons)), bool)
    measured = is_tensor & ~is_cut & (has_number | (said_nan & (spells_both | ~says_why)))
    is_empty = measured & (elements == 0)
    broken = measured & ~is_empty & _holds_nonfinite(sheet, columns, said_nan & spells_both, reasons)

    notes = np.full(len(sheet), "", object)
    notes[is_tensor & ~measured & ~says_why] = "msaccucmp did not compare this tensor, and gives no reason"
    notes[is_cut] = f"{sheet.path} is cut short in this row. Copy it again"
    _correct(columns, measured & ~broken & ~is_empty, elements, reasons, notes)
    for name, values in columns.items():
        values[~measured | broken] = np.nan
        values[is_empty] = name == "cosine"
    columns["max_abs_error"][broken] = np.inf
    notes[broken] = "one side holds NaN or inf, and the file does not say which, or how many"
    columns["nonfinite_mismatches"] = np.where(measured, broken, np.nan)
    columns["elements"] = np.where(measured, elements, np.nan)
    return {**columns, **custom}, measured, notes.tolist()


def _numbers(sheet: Sheet, title: str, is_tensor: np.ndarray) -> np.ndarray:
    values = sheet.numbers(title, strict=False)
    for row in np.flatnonzero(is_tensor & np.isnan(values)).tolist():
        try:
            sheet.number(sheet.cells(title)[row])
        except ValueError:
            raise sheet.bad_cell(title, sheet.cells(title)[row], "a number") from None
    return values


def _moments(sheet: Sheet) -> Columns:
    values = np.full((len(MOMENTS), len(sheet)), np.nan)
    for row, cell in enumerate(sheet.cells("StandardDeviation")):
        if match := _MOMENTS.fullmatch(cell):
            try:
                values[:, row] = [sheet.number(text, may_group=False) for text in match.groups()]
            except ValueError:
                raise sheet.bad_cell("StandardDeviation", cell, "(mean;std),(mean;std)") from None
    return dict(zip(MOMENTS, values, strict=True))


def _custom_metrics(sheet: Sheet, is_tensor: np.ndarray) -> Columns:
    """The numbers that plug-ins gave, which stand between the shape and the reason."""
    first = sheet.position("Shape") or sheet.position("TensorIndex") or len(sheet.header)
    custom = {}
    for position in range(first + 1, sheet.position("CompareFailReason") or 0):
        values = np.where(is_tensor, sheet.numbers(position, strict=False), np.nan)
        title = unguarded(sheet.header[position])
        if sheet.keys[position] not in _NOT_METRICS and not np.isnan(values).all():
            custom[f"alg_{title}"] = values
    return custom


def _holds_nonfinite(sheet: Sheet, columns: Columns, said_nan: np.ndarray, reasons: list[str]) -> np.ndarray:
    """pandas blurs nan into NaN, so a gap in a compared row counts too, unless its reason explains it."""
    declined = np.array([bool(_DECLINED.search(reason)) for reason in reasons], bool)
    found = said_nan & ~declined
    # Old versions gave inf or NaN for KL and the relative errors of healthy tensors.
    for title in ("CosineSimilarity", "MaxAbsoluteError", "MeanAbsoluteError", "RelativeEuclideanDistance"):
        if title in sheet:
            values = columns[ALGORITHMS[title]]
            is_absolute = title.endswith("AbsoluteError")
            is_boolean = np.array(["Boolean" in reason or "Failed to execute" in reason for reason in reasons], bool)
            found |= np.isnan(values) & ~(is_boolean if is_absolute else declined) | np.isinf(values) & is_absolute
    has_sound_error = np.isfinite(columns["max_abs_error"]) | np.isfinite(columns["mean_abs_error"])
    return found & ~has_sound_error


def _correct(columns: Columns, rows: np.ndarray, elements: np.ndarray, reasons: list[str], notes: np.ndarray) -> None:
    """Mend, in place, the cases in which msaccucmp's figures would let a broken tensor pass."""
    cosine, error, largest = columns["cosine"], columns["rel_l2_error"], columns["max_abs_error"]
    is_scalar = rows & ((elements == 1) | np.array(["tensor is scalar" in reason for reason in reasons], bool))
    signs = np.sign(columns["actual_mean"] * columns["golden_mean"])
    cosine[is_scalar] = np.where(signs != 0, signs, np.nan)[is_scalar]
    cosine[is_scalar & ((largest == 0) | ((error > 0) & (error < 1)))] = 1

    one_is_zero = rows & np.isnan(cosine) & np.array([ALL_ZERO in reason for reason in reasons], bool)
    cosine[one_is_zero] = 0
    golden_size = np.hypot(columns["golden_mean"], columns["golden_std"])
    zero_golden = rows & (error == 0) & (one_is_zero | ((golden_size == 0) & (columns["rmse"] > 0)))
    error[zero_golden], cosine[zero_golden] = np.inf, 0
    notes[zero_golden] = "the golden is all zero and the tensor is not"

    # Squares beyond float32's range give cosine 0 for equal tensors.
    equal = rows & (largest == 0) & ~(error > 0) & ~one_is_zero & ~(cosine < 0)
    cosine[equal], error[equal] = 1, 0

    with np.errstate(all="ignore"):
        least = np.sqrt(1 - np.clip(cosine + _COSINE_ROUNDING, 0, 1) ** 2)
        estimate = np.fmax(least, np.where(golden_size > 0, columns["rmse"] / golden_size, np.nan))
    lacking = rows & (np.isnan(error) | ((error == 0) & (least > 0.1))) & ~np.isnan(estimate)
    error[lacking] = estimate[lacking]
    notes[lacking] = "rel_l2_error was estimated from the other metrics, and may be higher"
