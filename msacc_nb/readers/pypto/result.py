"""PyPTO's brief verification CSV, in the names of 0.1, 0.2 and later versions."""

import os
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.errors import DumpError, joined
from msacc_nb.readers.common.sheet import Sheet
from msacc_nb.readers.pypto.folders import BRIEF, FIRST_GRAPH, index_in
from msacc_nb.readers.pypto.metadata import is_metadata_header
from msacc_nb.readers.pypto.passes import RESULT_TYPE, Check, check_rows, is_brief_header, read_brief, read_checks
from msacc_nb.tables import Status, Verdict, form_columns, frame, tensor_name

LOOKS_FOR = "PyPTO's verification (passName, verifyResult)"

_PARTIAL = "PyPTO's errors cover only the elements outside its tolerance; compare_passes() measures them all"
_STATES = {
    "pass": (Status.COMPARED, _PARTIAL),
    "fail": (Status.COMPARED, _PARTIAL),
    "exception": (Status.ERROR, "PyPTO could not interpret the graph after this pass. See the log beside this file."),
    "skip": (Status.UNMATCHED, "PyPTO found nothing to compare it with"),
}


def is_header(keys: set[str]) -> bool:
    return is_brief_header(keys) or is_metadata_header(keys)


def read(sheet: Sheet) -> pd.DataFrame:
    if not is_brief_header(set(sheet.keys)):
        brief = index_in(os.path.dirname(os.path.expanduser(sheet.path)), BRIEF)
        if brief is None:
            raise DumpError(f"{sheet.path} lists tensors and holds no results. Pass {BRIEF[0]}, or use read_dump().")
        sheet = read_brief(brief)
    sheet = check_rows(sheet)
    checks = read_checks(sheet)
    if not checks:
        raise DumpError(f"{sheet.path} has a header and no rows. Repeat the verification.")
    names = [tensor_name(check.op, "output", check.slot, check.run) for check in checks]
    figures = _old_figures(sheet, checks) if "verifyResult" in sheet else _new_figures(sheet)
    return frame(
        {
            "tensor": names,
            "op_type": [RESULT_TYPE] * len(checks),
            "scope": [check.pass_name for check in checks],
            "golden_tensor": [
                tensor_name("golden" if check.pass_name == FIRST_GRAPH else FIRST_GRAPH, "output", check.slot)
                for check in checks
            ],
            **form_columns([check.form for check in checks]),
            **form_columns([check.golden_form() for check in checks], "golden_"),
            "path": [check.path for check in checks],
            "golden_path": [check.golden_path for check in checks],
            "status": [_STATES[check.result][0] for check in checks],
            "reason": [joined(check.gap, _STATES[check.result][1]) for check in checks],
            "pypto_result": [check.result for check in checks],
            "basis": ["values" if check.result in ("pass", "fail") else "" for check in checks],
            "edges": ["none"] * len(checks),
            **figures,
            **_judgements(checks, figures),
        }
    )


def _old_figures(sheet: Sheet, checks: list[Check]) -> dict[str, np.ndarray]:
    names = {
        "max_abs_error": "maxAbsDiff",
        "max_rel_error": "maxRelDiff",
        "mean_abs_error": "averageAbsDiff",
        "mean_rel_error": "averageRelDiff",
        "rtol": "rtol",
        "atol": "atol",
    }
    figures = {ours: sheet.numbers(theirs) for ours, theirs in names.items()}
    elements = np.array([prod(check.form.disk_shape) if check.form else np.nan for check in checks], float)
    ratio = sheet.numbers("errorCount") / np.maximum(elements, 1)  # errorRatio has only six decimals
    return figures | {
        "elements": elements,
        "mismatch_ratio": np.where(np.isnan(ratio), sheet.numbers("errorRatio"), ratio),
    }


def _new_figures(sheet: Sheet) -> dict[str, np.ndarray]:
    rtol, atol = _split(sheet, "AB>rtol/atol")
    _, errors, _ = _split(sheet, "AB>fail_cnt/warn_cnt/tol_cnt")
    elements, _, _ = _split(sheet, "AB>total_cnt/zero_cnt/infnan_cnt")
    ratio = errors / np.maximum(elements, 1)
    absolute, relative = sheet.numbers("AB>mae"), sheet.numbers("AB>mre")
    # Some versions fill these two the wrong way round. The mean of the eight worst errors is right in all of them.
    with np.errstate(all="ignore"):
        expected = sheet.numbers("AB>mae_top8") * ratio
        is_right = abs(np.log(absolute / expected)) < abs(np.log(relative / expected))
    figures = {
        "mean_abs_error": np.where(is_right, absolute, relative),
        "mean_rel_error": np.where(is_right, relative, absolute),
        "max_abs_error": np.where(errors == 0, 0, np.nan),
        "nonfinite_mismatches": abs(sheet.numbers("A>infnan") - sheet.numbers("B>infnan")),
    }
    for side, letter in (("actual", "B"), ("golden", "A")):
        statistics = {"min": "min", "max": "max", "mean": "avg"}
        figures |= {f"{side}_{ours}": sheet.numbers(f"{letter}>{theirs}") for ours, theirs in statistics.items()}
    return figures | {"rtol": rtol, "atol": atol, "elements": elements, "mismatch_ratio": ratio}


def _split(sheet: Sheet, column: str) -> np.ndarray:
    """The numbers of a column whose cells, like its name, have parts between slashes."""
    parts = np.full((column.count("/") + 1, len(sheet)), np.nan)
    for row, cell in enumerate(sheet.cells(column)):
        try:
            parts[:, row] = np.reshape(list(map(sheet.number, cell.split("/"))), len(parts)) if cell else np.nan
        except ValueError:
            raise sheet.bad_cell(column, cell, f"{len(parts)} numbers between slashes") from None
    return parts


def _judgements(checks: list[Check], figures: dict[str, np.ndarray]) -> dict[str, Any]:
    """Each pass is checked against the first graph, so an output's first failure after a success is the cause."""
    with np.errstate(all="ignore"):
        sizes = np.clip(np.nan_to_num(figures.get("max_rel_error", 0) / figures["rtol"]), 1, 1e6)
    nonfinite = figures.get("nonfinite_mismatches", np.zeros(len(checks))) > 0
    verdicts, evidence, sources = [], [], []
    last_good: dict[tuple[Any, ...], str] = {}
    first_bad: dict[tuple[Any, ...], str] = {}
    for row, check in enumerate(checks):
        output = (check.context, check.slot, check.run, check.pass_name == FIRST_GRAPH)
        verdict, words = Verdict.OK if check.result == "pass" and not nonfinite[row] else Verdict.UNKNOWN, ""
        if verdict == Verdict.OK:
            last_good[output] = check.pass_name
            first_bad.pop(output, None)
        elif check.result in ("pass", "fail") and output in first_bad:
            verdict, words = Verdict.AFFECTED, f"inherits its error from {first_bad[output]}"
        elif check.result in ("pass", "fail"):
            first_bad[output] = check.pass_name
            verdict, words = Verdict.SUSPECT, _evidence(check, figures, row, last_good.get(output, FIRST_GRAPH))
        verdicts.append(verdict)
        evidence.append(words)
        sources.append(first_bad[output] if verdict == Verdict.AFFECTED else "")
    is_suspect, is_affected, is_unknown = (
        np.array(verdicts, object) == word for word in (Verdict.SUSPECT, Verdict.AFFECTED, Verdict.UNKNOWN)
    )
    excess = np.where(is_unknown, np.nan, sizes * is_suspect)
    return {
        "verdict": verdicts,
        "kind": np.where(is_suspect, "unknown", "").tolist(),
        "evidence": evidence,
        "pattern_evidence": np.where(is_suspect, evidence, "").tolist(),
        "error_source": sources,
        "score": excess,
        "excess": excess,
        "inherited_excess": sizes * is_affected,
        **dict.fromkeys(("upstream_error", "noise"), np.full(len(checks), np.nan)),
    }


def _evidence(check: Check, figures: dict[str, np.ndarray], row: int, last_good: str) -> str:
    ratio, elements, largest = (figures[name][row] for name in ("mismatch_ratio", "elements", "max_abs_error"))
    size = "the output fails"
    if ratio * elements > 0:
        size = f"{ratio * elements:,.0f} of {elements:,.0f} elements are out of tolerance"
        size += f", by up to {largest:.6g}" if largest > 0 else ""
    if check.pass_name == FIRST_GRAPH:
        return f"{size} before any pass has run, so the program or its golden is wrong"
    return f"{size}; it last agreed after {last_good}, so the cause is this pass or an unchecked one between"
