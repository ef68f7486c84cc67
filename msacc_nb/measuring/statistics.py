"""Compare the rows for which a dump has statistics or a checksum in place of values."""

import zlib
from contextlib import closing
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.containers.payload import Stored, open_payload
from msacc_nb.core.alignment import align
from msacc_nb.core.dtypes import dtype_of
from msacc_nb.core.form import Form
from msacc_nb.core.layouts import is_plain
from msacc_nb.core.metrics import summarise
from msacc_nb.core.placement import LayoutError
from msacc_nb.errors import DumpError, explain, joined
from msacc_nb.measuring.bounds import Figures, bound_errors
from msacc_nb.measuring.jobs import Job
from msacc_nb.measuring.schedule import measure
from msacc_nb.tables.causes import Cause, causes_of_error
from msacc_nb.tables.columns import numbers, texts
from msacc_nb.tables.storage import stored_of
from msacc_nb.tables.vocabulary import Basis, Status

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
    return pd.concat([table.drop(columns=[name for name in filled if name in table]), pd.DataFrame(filled)], axis=1)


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


def _apply_checksums(actual: "_Side", golden: "_Side", columns: dict[str, np.ndarray], outcome: np.ndarray) -> None:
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

    def measure_values(self, other: "_Side", faults: list[str]) -> None:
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
        if "quant_scale" in part:
            scale, offset = part[["quant_scale", "quant_offset"]].to_numpy(float, na_value=np.nan).T[:, :, None]
            rows = ~np.isnan(scale[:, 0])
            self.numbers[rows, :3] = ((self.numbers[:, :3] - offset) * scale)[rows]
            self.numbers[rows, 3] = np.nan

    def figures(self, other: "_Side") -> Figures:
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
