"""The CSV and xlsx files of `msprobe compare`, in its tensor, statistics and md5 modes, and its 2023 layout."""

import ast
import json
import os
import re
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.core import Form, Limits, check_shape, dtype_name, float_limits, masks
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.recorded import statistic, statistics_columns
from msacc_nb.readers.common.sheet import Sheet
from msacc_nb.readers.msprobe.edges import link
from msacc_nb.readers.msprobe.names import (
    Leaf,
    add_columns,
    leaf_tensor,
    parse_call,
    parse_leaf,
    scalar_columns,
    source_of,
)
from msacc_nb.tables import Basis, Status, Tensor, form_columns, frame, tensor_name, tensor_table, texts

LOOKS_FOR = "msprobe's result (NPU Name, Bench Name)"

_ABSENT = ("", "n/a", "#n/a")
_PYTHON_TYPES: dict[str, Any] = {"<class 'int'>": int, "<class 'float'>": float, "<class 'bool'>": bool}
_GRAPH_MODE = re.compile(r"(?:[^.]+\.(?=[^.]+(?:\.[0-9]+){3}))?([^.]+)(?:\.[0-9]+)+\.(input|output)\.([0-9]+)(?:\..*)?")
_RECORDED = ("min", "max", "mean", "l2_norm", "nan_count", "inf_count", "checksum", "value")
_FIGURES = {"min": "min", "max": "max", "mean": "mean", "nan": "nan_count", "inf": "inf_count"}
_EXACT = Limits(np.inf, 0.0, 0.0)
_SAME_MASK = 0.99999  # the cosine of two tensors that are dominated by masks in the same places

Described = tuple[Form | None, dict[str, Any]]


def is_header(keys: set[str]) -> bool:
    return {"npuname", "benchname"} <= keys


def read(sheet: Sheet) -> pd.DataFrame:
    """Rows that msprobe measured no values for are left with no `basis`, for `compare_statistics`."""
    if not len(sheet):
        raise DumpError(f"{sheet.path} has a header and no rows. Run msprobe compare again.")
    names, golden_names = sheet.texts("NPU Name"), sheet.texts("Bench Name")
    actual, golden = _side(sheet, "NPU"), _side(sheet, "Bench")
    tensors = _tensors(
        sheet, [theirs if _is_absent(mine) else mine for mine, theirs in zip(names, golden_names, strict=True)], actual
    )
    table = tensor_table(tensors).drop(columns=["file_safe", "error", "note"])
    states = list(map(_state, names, golden_names, actual, golden, strict=True))
    columns = {
        "golden_tensor": [None if _is_absent(name) else _tensor_name(_leaf(name)) for name in golden_names],
        **form_columns([form for form, _ in golden], "golden_"),
        **{f"golden_{name}": [figures.get(name) for _, figures in golden] for name in _RECORDED},
        "status": [status for status, _ in states],
        "reason": [reason for _, reason in states],
        "msprobe_result": sheet.texts("Result" if "Result" in sheet else "Accuracy Reached or Not"),
        "msprobe_message": list(map(_message, sheet.texts("Err_message"))),
    }
    table = pd.concat([table, frame(columns)], axis=1)
    return table.assign(**_measurements(sheet, table))


def _is_absent(cell: str) -> bool:
    return cell.lower() in _ABSENT


def _leaf(name: str) -> Leaf:
    """A result of a MindSpore graph-mode dump names files or statistics rows, not calls."""
    match = _GRAPH_MODE.fullmatch(os.path.basename(name))
    return parse_leaf(name) or (Leaf(*match.groups()) if match else Leaf(name, "output", "0"))


def _tensor_name(leaf: Leaf) -> str:
    tensor = leaf_tensor(parse_call(leaf.call), leaf, 0)
    return tensor_name(tensor.op, tensor.io, tensor.slot)


def _side(sheet: Sheet, side: str) -> list[Described]:
    dtypes = sheet.texts(f"{side} Dtype" if f"{side} Dtype" in sheet else f"{side} Tensor Dtype")
    figures = zip(*(sheet.texts(f"{side} {name}") for name in ("min", "max", "mean", "l2norm")), strict=True)
    described = []
    cells = zip(dtypes, sheet.texts(f"{side} Tensor Shape"), figures, sheet.texts(f"{side} MD5"), strict=True)
    for row, (dtype, shape, numbers, checksum) in enumerate(cells, 1):
        try:
            form, columns = _described(sheet, dtype, shape, numbers)
        except (ValueError, OverflowError) as error:
            raise DumpError(
                f"{sheet.path}: the {side} cells of data row {row} are damaged ({error}). "
                "Correct them, or use the file as it was first written."
            ) from None
        described.append((form, columns if _is_absent(checksum) else columns | {"checksum": _checksum(checksum)}))
    return described


def _checksum(cell: str) -> str:
    """A spreadsheet drops the leading zeros of one that has only digits."""
    return cell.lower().zfill(8)


def _described(sheet: Sheet, dtype: str, shape: str, cells: tuple[str, ...]) -> Described:
    if _is_absent(dtype) or (dtype.startswith("<") and dtype not in _PYTHON_TYPES) or not shape.startswith(("[", "(")):
        return None, {}
    low, high, mean, norm = (statistic(sheet, cell) for cell in cells)
    if dtype in _PYTHON_TYPES:
        form, columns = scalar_columns(_PYTHON_TYPES[dtype](high or 0))
        return form, {} if high is None else columns
    lengths = tuple(map(int, re.findall("[0-9]+", shape)))
    check_shape(lengths)
    return Form(dtype_name(dtype), lengths), statistics_columns(low, high, mean, 0.0 if 0 in lengths else norm)


def _tensors(sheet: Sheet, names: list[str], described: list[Described]) -> list[Tensor]:
    stem = os.path.basename(sheet.path)
    step, rank = (
        int(found[1]) if (found := re.search(f"_{word}([0-9]{{1,9}})_", stem)) else None for word in ("step", "rank")
    )
    sources: dict[str, str] = {}
    tensors = []
    for row, (name, (form, figures), stack) in enumerate(
        zip(names, described, sheet.texts("NPU_Stack_Info"), strict=True)
    ):
        leaf = _leaf(name or f"row {row + 1}")
        call = parse_call(leaf.call)
        if stack.startswith("["):
            with suppress(ValueError, SyntaxError, MemoryError, RecursionError):  # a spreadsheet cuts long cells
                sources[call.forward] = source_of(list(map(str, ast.literal_eval(stack))))
        tensor = leaf_tensor(call, leaf, row)
        tensor.form, tensor.step, tensor.rank = form, step, rank
        add_columns(tensor, {**dict.fromkeys(_RECORDED), **figures, "source": sources.get(call.forward, "")})
        tensors.append(tensor)
    link([tensor for tensor in tensors if tensor.form], {})
    return tensors


def _state(name: str, golden_name: str, actual: Described, golden: Described) -> tuple[str, str]:
    if _is_absent(name):
        return Status.MISSING, "msprobe found no tensor for this golden"
    if _is_absent(golden_name):
        return Status.UNMATCHED, "msprobe found no golden for it"
    if actual[0] is None or golden[0] is None:
        return Status.UNMATCHED, "it is None or another object that has no values"
    return Status.COMPARED, ""


def _message(cell: str) -> str:
    with suppress(ValueError, TypeError, RecursionError):
        return " ".join(json.loads(cell))
    return cell


def _measurements(sheet: Sheet, table: pd.DataFrame) -> dict[str, Any]:
    """The tensor mode's metrics. MaxRelativeErr means something else in the statistics mode, which has no MaxAbsErr."""
    cosine, distance, largest, relative = (
        sheet.numbers(name, strict=False) for name in ("Cosine", "EucDist", "MaxAbsErr", "MaxRelativeErr")
    )
    sides = {
        f"{side}_{ours}": table[prefix + theirs].to_numpy(float, na_value=np.nan)
        for side, prefix in (("actual", ""), ("golden", "golden_"))
        for ours, theirs in _FIGURES.items()
    }
    norm = table["golden_l2_norm"].to_numpy(float, na_value=np.nan)
    measured = ((table["status"] == Status.COMPARED) & table["value"].isna()).to_numpy() & ~np.isnan(largest)
    # msprobe zeroes infinities without checking their sign, so the statistics decide where they disagree.
    for mine, theirs in ((sides[f"actual_{name}"], sides[f"golden_{name}"]) for name in ("min", "max")):
        measured &= (mine == theirs) | ~(np.isinf(mine) | np.isinf(theirs))
    limits = [[float_limits(dtype) or _EXACT for dtype in texts(table[name])] for name in ("dtype", "golden_dtype")]
    lowest = np.array([[-limit.largest for limit in side] for side in limits]).max(axis=0)
    # A mask constant against its cast swamps msprobe's metrics, so the statistics decide there too.
    is_masked = masks.are_at_floor(sides["actual_min"], sides["golden_min"], lowest)
    measured &= ~(is_masked & (largest > 0) & ~(cosine < _SAME_MASK))
    elements = np.array([float(prod(shape)) if shape is not None else np.nan for shape in table["shape"]])
    with np.errstate(all="ignore"):
        is_bound = measured & (largest > 0) & (elements > 1) & ~(np.isfinite(norm) & (distance >= 0))
        distance = np.where(np.isnan(distance), largest, distance)
        reach = np.sqrt(elements) * np.fmax(abs(sides["golden_min"]), abs(sides["golden_max"]))
        error = np.where(distance == 0, 0, distance / np.where(np.isfinite(norm), norm, reach))
        error = np.where(is_bound, np.fmax(error, np.sqrt(1 - np.minimum(abs(cosine) + 5e-7, 1) ** 2)), error)
        metrics = {"cosine": cosine, "rel_l2_error": error, "max_abs_error": largest, "max_rel_error": relative}
        metrics |= {"rmse": distance / np.sqrt(np.maximum(elements, 1)), "elements": elements}
        rounding = np.sum([[limit.epsilon for limit in side] for side in limits], axis=0) / 2
        metrics |= _spreads(table["l2_norm"].to_numpy(float, na_value=np.nan), norm, rounding, elements, sides)
    bound = "the file lacks EucDist or the golden's norm, so rel_l2_error and rmse are lower bounds"
    return {
        **{name: np.where(measured, values, np.nan) for name, values in metrics.items()},
        **sides,
        "nonfinite_mismatches": np.where(measured, 0, np.nan),
        "basis": np.where(measured, Basis.VALUES, "").tolist(),
        "reason": np.where(is_bound, bound, texts(table["reason"])).tolist(),
    }


def _spreads(
    norm: np.ndarray, golden_norm: np.ndarray, rounding: np.ndarray, elements: np.ndarray, sides: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """With the cosine they show a wrong factor. The norms were rounded to their dtypes, which must not pass for one."""
    nearest = np.clip(golden_norm, norm * (1 - rounding), norm * (1 + rounding))
    is_known = np.isfinite(norm + golden_norm)
    return {
        f"{side}_std": np.where(
            is_known, np.sqrt(np.maximum(size**2 / elements - sides[f"{side}_mean"] ** 2, 0)), np.nan
        )
        for side, size in (("actual", nearest), ("golden", golden_norm))
    }
