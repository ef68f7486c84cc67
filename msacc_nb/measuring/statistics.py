"""Compare the rows that have statistics or a checksum in place of values, by what those prove about the error."""

import zlib
from contextlib import closing
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from msacc_nb.containers.payload import Stored, open_payload
from msacc_nb.core import Form, LayoutError, Limits, align, dtype_of, float_limits, is_plain, masks
from msacc_nb.core.metrics import summarise
from msacc_nb.errors import DumpError, explain, joined
from msacc_nb.measuring.jobs import Job
from msacc_nb.measuring.schedule import measure
from msacc_nb.tables import Basis, Cause, Status, causes_of_error, numbers, stored_of, texts, with_columns

_RECORDED = ("min", "max", "mean", "l2_norm", "nan_count", "inf_count")
_CRC_DIGITS = 8
_ZERO_IF_IDENTICAL = ("rel_l2_error", "max_abs_error", "mean_abs_error", "rmse", "mismatch_ratio", "estimated_error")
_REASONS = {
    "statistics": "compared by statistics only, so the errors are lower bounds. Dump the tensors to measure them",
    "unclear": "compared by statistics only, which cannot tell whether NaN or inf is in the same places. "
    "Dump the tensors to see",
    "same": "compared by checksum only: the checksums are equal",
    "different": "compared by checksum: the checksums differ, and the errors are lower bounds from statistics, "
    "if there are any. Dump the tensors to measure them",
    "nothing": "the two dumps recorded no comparable statistic, and no checksum of the same kind and dtype",
}
_PRINTED = 5e-6
"""The relative rounding of a number that is printed to six digits."""
_SUMMED = 2.0**-23
"""The relative rounding of one float32 addition, in which frameworks sum."""
_ERRORS = ("rel_l2_error", "max_abs_error", "rmse", "estimated_error", "differing")
_INTEGER = Limits(np.inf, 0.0, 0.0)


class Figures(NamedTuple):
    """One side's statistics, an element for each tensor. NaN is a figure that was not recorded."""

    dtypes: list[str]
    elements: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    norm: np.ndarray
    nans: np.ndarray
    infinities: np.ndarray
    step: np.ndarray
    """The last decimal, where figures were printed to a fixed number of them; else 0."""


def compare_statistics(table: pd.DataFrame) -> pd.DataFrame:
    """Fill `basis` and the metrics of the compared rows that the kernel did not measure."""
    rows = np.flatnonzero((table["status"] == Status.COMPARED) & (table["basis"] == ""))
    if not len(rows):
        return table
    part = table.take(rows)
    actual, golden = _Side(part, ""), _Side(part, "golden_")
    misfits = [_misfit(mine.form, theirs.form) for mine, theirs in zip(actual.stored, golden.stored, strict=True)]
    faults = [str(error or "") for error in misfits]
    actual.measure_values(golden, faults)
    golden.measure_values(actual, faults)
    actual.dequantise(part)
    is_argument = (actual.value != "") & (golden.value != "") & ~(actual.has_values | golden.has_values)
    is_argument &= actual.is_python & golden.is_python
    columns = bound_errors(actual.figures(golden), golden.figures(actual), is_exact=is_argument)
    outcome = np.where(np.isnan(columns["max_abs_error"]), "nothing", "statistics").astype(object)
    outcome[(outcome == "nothing") & (columns["golden_nan"] + columns["golden_inf"] > 0)] = "unclear"
    _apply_checksums(actual, golden, columns, outcome)
    basis = np.where(
        is_argument, Basis.ARGUMENT, np.where(np.isin(outcome, ("same", "different")), Basis.CHECKSUM, Basis.STATISTICS)
    )

    failed = np.array(list(map(bool, faults)))
    status = np.where(failed, Status.ERROR, np.where(outcome == "nothing", Status.UNMATCHED, Status.COMPARED))
    notes = [fault or _REASONS[word] for fault, word in zip(faults, outcome, strict=True)]
    for row in np.flatnonzero(is_argument & ~failed):
        mine, theirs = actual.value[row], golden.value[row]
        notes[row] = "" if mine == theirs else str(Cause.SETTING_DIFFERS.given(name="it", actual=mine, golden=theirs))
    reasons = [joined(*pair) for pair in zip(notes, texts(part["reason"]), strict=True)]
    kept = status == Status.COMPARED
    filled = {name: _filled(table, name, rows[kept], values[kept]) for name, values in columns.items()}
    filled["basis"] = _filled(table, "basis", rows[kept], basis[kept].astype(object))
    filled["status"] = _filled(table, "status", rows, status.astype(object))
    filled["causes"] = _filled(table, "causes", rows, np.array(list(map(causes_of_error, misfits)), object))
    filled["reason"] = _filled(table, "reason", rows, np.array(reasons, object))
    return with_columns(table, filled)


def _filled(table: pd.DataFrame, name: str, rows: np.ndarray, values: np.ndarray) -> Any:
    column = table[name].to_numpy(values.dtype, copy=True) if name in table else np.full(len(table), np.nan)
    column[rows] = values
    return column.tolist() if values.dtype == object else column


def _misfit(actual: Form, golden: Form) -> LayoutError | None:
    """Only the shapes matter: statistics read alike in any dtype."""
    try:
        align(actual._replace(dtype="int8", stored_dtype=""), golden._replace(dtype="int8", stored_dtype=""))
    except LayoutError as error:
        return error.with_traceback(None)
    return None


def _apply_checksums(actual: _Side, golden: _Side, columns: dict[str, np.ndarray], outcome: np.ndarray) -> None:
    comparable = np.array(
        [
            bool(mine) and len(mine) == len(theirs) and _same_bytes_expected(first.form, second.form)
            for mine, theirs, first, second in zip(
                actual.checksum, golden.checksum, actual.stored, golden.stored, strict=True
            )
        ]
    )
    # An XOR checksum is easily equal by chance, so statistics that differ overrule it.
    same = comparable & (actual.checksum == golden.checksum) & ~(columns["differing"] > 0)
    different = comparable & (actual.checksum != golden.checksum)
    outcome[same], outcome[different] = "same", "different"
    columns["differing"][different] = 1
    columns["mismatch_ratio"] = np.full(len(outcome), np.nan)
    columns["mean_abs_error"] = np.full(len(outcome), np.nan)
    columns["cosine"][same] = 1
    for name in (*_ZERO_IF_IDENTICAL, "differing", "nonfinite_mismatches"):
        columns[name][same] = 0


def _same_bytes_expected(first: Form, second: Form) -> bool:
    same_order = first.layout == second.layout or {first.layout, second.layout} <= {"ND", "NCHW"}
    return first.dtype == second.dtype and same_order


class _Side:
    """What is known about one side of each row."""

    def __init__(self, part: pd.DataFrame, prefix: str) -> None:
        cells = part.reindex(columns=[prefix + name for name in (*_RECORDED, "checksum", "value")])
        self.stored = stored_of(part, prefix)
        self.has_values = np.array([bool(stored.path) for stored in self.stored])
        self.numbers = cells.iloc[:, : len(_RECORDED)].to_numpy(float, na_value=np.nan, copy=True)
        self.checksum, self.value = (np.array(texts(cells[prefix + name]), object) for name in ("checksum", "value"))
        self._step = np.nan_to_num(10.0 ** -numbers(part, prefix + "decimals"))
        self.is_python = np.isnan(self.numbers[:, _RECORDED.index("l2_norm")])
        """Of a row with a `value`: it is a Python number, in full digits, and no printed 0-d tensor."""

    def measure_values(self, other: _Side, faults: list[str]) -> None:
        """Where this side has values, work out what the other side recorded. A file that fails goes into `faults`."""
        rows = [
            row
            for row in np.flatnonzero(self.has_values).tolist()
            if not faults[row] and dtype_of(self.stored[row].form.dtype).kind != "complex"
        ]
        if not rows:
            return
        records, errors = measure([Job(self.stored[row], self.stored[row]) for row in rows])
        found = summarise(records, np.full(len(rows), np.inf))
        kept = found["elements"] - found["actual_nan"] - found["actual_inf"]
        norm = np.sqrt(kept) * np.hypot(found["actual_mean"], found["actual_std"])
        # The kernel's extremes leave infinities out, and so cannot show a mask of -inf as a recorded one does.
        low = np.where((self.numbers[rows, 0] == -np.inf) & (found["actual_inf"] > 0), -np.inf, found["actual_min"])
        figures = (low, found["actual_max"], found["actual_mean"], norm)
        self.numbers[rows] = np.column_stack([*figures, found["actual_nan"], found["actual_inf"]])
        for number, row in enumerate(rows):
            try:
                faults[row] = errors.get(number, "")
                self.checksum[row] = _crc32(self.stored[row]) if len(other.checksum[row]) == _CRC_DIGITS else ""
            except (DumpError, OSError) as error:
                faults[row] = explain(self.stored[row].path, error)

    def dequantise(self, part: pd.DataFrame) -> None:
        scale, offset = numbers(part, "quant_scale"), numbers(part, "quant_offset")
        rows = ~np.isnan(scale)
        self.numbers[rows, :3] = (self.numbers[rows, :3] - offset[rows, None]) * scale[rows, None]
        self.numbers[rows, 3] = np.nan

    def figures(self, other: _Side) -> Figures:
        forms = [stored.form for stored in self.stored]
        padded = [
            _is_padded(mine) or _is_padded(theirs) for mine, theirs in zip(self.stored, other.stored, strict=True)
        ]
        elements = np.array([float(prod(form.disk_shape if form.shape is None else form.shape)) for form in forms])
        low, high, mean, norm, nans, infinities = self.numbers.T
        # Padding is zeros, which leave the norm alone, and the extremes too unless all values have one sign.
        low, high = np.where(padded, np.minimum(low, 0), low), np.where(padded, np.maximum(high, 0), high)
        mean = np.where(padded, np.nan, mean)
        return Figures([form.dtype for form in forms], elements, low, high, mean, norm, nans, infinities, self._step)


def _is_padded(stored: Stored) -> bool:
    return not stored.path and not is_plain(stored.form.layout)


def _crc32(stored: Stored) -> str:
    """As msprobe's md5 mode computes it, or "" if the file's bytes are not in that order."""
    form = stored.form
    if form.strides is not None or form.big_endian or not is_plain(form.layout):
        return ""
    crc, buffer = 0, np.empty(min(form.byte_count, 1 << 20), np.uint8)
    with closing(open_payload(stored)) as payload:
        for start in range(0, form.byte_count, 1 << 20):
            block = buffer[: form.byte_count - start]
            payload.read_into(start, block)
            crc = zlib.crc32(block.data, crc)
    return f"{crc:08x}"


def bound_errors(actual: Figures, golden: Figures, *, is_exact: np.ndarray) -> dict[str, np.ndarray]:
    """Comparison columns in which each error is a lower bound, or NaN if the figures prove nothing either way.

    No element can differ by less than the extremes or the means do, and by the triangle inequality the error's
    norm is at least the difference of the norms. `is_exact` marks figures that were never rounded.
    """
    limits = [_limits(side.dtypes) for side in (actual, golden)]
    # A Python number does not say which dtype's minimum it is.
    floor = np.where(is_exact, masks.FLOAT16, -np.minimum(limits[0][0], limits[1][0]))
    masked = masks.are_at_floor(actual.low, golden.low, floor)
    with np.errstate(all="ignore"):
        columns = _finite_bounds(actual, golden, limits, masked, np.where(is_exact, 0.0, 1.0))
    _apply_nonfinite(actual, golden, columns, masked)
    is_equal = masks.are_at_floor(actual.high, golden.high, floor)
    is_equal |= is_exact & (columns["nonfinite_mismatches"] == 0) & ~np.isfinite(actual.high)
    for name in _ERRORS:
        columns[name][is_equal] = 0
    columns["cosine"] = np.where(is_exact, np.sign(actual.high) * np.sign(golden.high), np.nan)
    columns["cosine"][is_exact & (columns["differing"] == 0)] = 1
    for prefix, side in (("actual", actual), ("golden", golden)):
        figures = {"min": side.low, "max": side.high, "mean": side.mean, "nan": side.nans, "inf": side.infinities}
        columns |= {f"{prefix}_{name}": values for name, values in figures.items()}
    return columns


def _limits(dtypes: list[str]) -> np.ndarray:
    limits = [float_limits(dtype) or _INTEGER for dtype in dtypes]
    return np.array([(limit.largest, limit.smallest, limit.epsilon) for limit in limits]).T


def _finite_bounds(
    actual: Figures, golden: Figures, limits: list[np.ndarray], masked: np.ndarray, rounded: np.ndarray
) -> dict[str, np.ndarray]:
    elements = np.minimum(actual.elements, golden.elements)
    root = np.sqrt(np.maximum(elements, 1))
    a, g = (_usable(side, masked) for side in (actual, golden))
    reach = np.fmax(abs(g[0]), abs(g[1]))
    golden_norm = np.where(np.isnan(g[3]), root * reach, g[3])  # else the most that it can be
    slacks = [rounded * _slack(side, limit, root) for side, limit in zip((a, g), limits, strict=True)]
    gaps = np.maximum(abs(a - g) - (actual.step + golden.step) / 2 * (1 + _PRINTED), 0)
    low, high, mean, norm = np.maximum(gaps - sum(slacks), 0)
    largest = np.fmax.reduce([low, high, mean, norm / root])
    distance = np.fmax.reduce([low, high, mean * root, norm])
    greatest_norm = golden_norm * (1 + rounded * _PRINTED) + np.where(g[3] > 0, slacks[1][3], 0)
    shifts = np.maximum(gaps - rounded * _PRINTED * (abs(a) + abs(g)), 0)
    return {
        "elements": elements,
        "rel_l2_error": _ratio(distance, greatest_norm),
        "max_abs_error": largest,
        "rmse": distance / root,
        "estimated_error": np.fmax.reduce(_ratio(shifts, np.array([reach, reach, golden_norm / root, golden_norm]))),
        "differing": np.where(np.isnan(largest), np.nan, largest > 0),
    }


def _usable(side: Figures, masked: np.ndarray) -> np.ndarray:
    """(low, high, mean, norm), without those that are not finite or that a mask constant dominates."""
    figures = np.array([side.low, side.high, side.mean, side.norm])
    figures[~np.isfinite(figures) | (masked & np.array([[True], [False], [True], [True]]))] = np.nan
    return figures


def _slack(figures: np.ndarray, limits: np.ndarray, root: np.ndarray) -> np.ndarray:
    """How far each recorded figure can lie from the true one. A mean or norm is summed, then cast to the dtype."""
    _, smallest, epsilon = limits
    slack = _PRINTED * abs(figures)
    slack[2:] += (epsilon / 2 + _SUMMED * root) * abs(figures[2:]) + smallest
    slack[2] += 4 * _SUMMED * np.nan_to_num(np.fmax(abs(figures[0]), abs(figures[1])))  # terms cancel in a mean
    return slack


def _ratio(error: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.where(error == 0, 0, error / scale)


def _apply_nonfinite(actual: Figures, golden: Figures, columns: dict[str, np.ndarray], masked: np.ndarray) -> None:
    # A mask of -inf on one side can be the type's minimum on the other.
    nans = [side.nans > 0 for side in (actual, golden)]
    infinite = [(side.infinities > 0) & ~(masked & (side.high < np.inf)) for side in (actual, golden)]
    odd = [has_nan | has_inf for has_nan, has_inf in zip(nans, infinite, strict=True)]
    checked = [~np.isnan(side.nans) for side in (actual, golden)]
    opposite = np.isinf(actual.high) & np.isinf(golden.low) & (actual.low > -np.inf) & (golden.high < np.inf)
    opposite |= np.isinf(actual.low) & np.isinf(golden.high) & (golden.low > -np.inf) & (actual.high < np.inf)
    broken = (odd[0] != odd[1]) | ((nans[0] != nans[1]) & checked[0] & checked[1]) | opposite
    unclear = odd[0] & odd[1] & ~broken & ~(columns["differing"] > 0)
    for name in _ERRORS:
        columns[name][unclear] = np.nan
    columns["max_abs_error"][broken] = columns["estimated_error"][broken] = np.inf
    columns["differing"][broken] = 1
    columns["nonfinite_mismatches"] = broken.astype(float)
    columns["overflow"] = broken & infinite[0] & ~infinite[1]
