"""The metric cells of msaccucmp's result as our columns, put right where the row shows that it went wrong."""

import re
from math import prod

import numpy as np

from msacc_nb.core.form import Shape
from msacc_nb.readers.common.sheet import Sheet
from msacc_nb.readers.common.text import column_key
from msacc_nb.readers.msaccucmp.words import ALGORITHMS, ALL_ZERO, MOMENTS
from msacc_nb.tables.formulas import unguarded

_MOMENTS = re.compile(r"\(([^;]+);([^;]+)\)\s*[,;]\s*\(([^;]+);([^;]+)\)")
_DECLINED = re.compile(f"{ALL_ZERO}|The data contains 0|does not support Boolean|Failed to execute")
_COSINE_ROUNDING = 5e-6  # summed in float32, then printed to six decimals
_NOT_METRICS = frozenset(map(column_key, ("CompareFailReason", "OverFlow", "Shape", *ALGORITHMS)))

Columns = dict[str, np.ndarray]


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
