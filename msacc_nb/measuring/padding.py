"""Padded positions cannot reach a model's result, so rows that have them are measured again without them."""

from concurrent.futures import Executor
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.core import Shape
from msacc_nb.core.metrics import FACTS, LANE_FACTS, METRICS, summarise
from msacc_nb.errors import DumpError, joined
from msacc_nb.measuring.loading import job_of, load_pair
from msacc_nb.measuring.schedule import measure
from msacc_nb.tables import Status, as_shape, group_codes, has, is_among, numbers, texts, with_columns, words
from msacc_nb.tables.op_catalog import is_weight_label

WHOLE_TENSOR = tuple(name for name in (*METRICS, *FACTS) if name not in ("signal_error", *LANE_FACTS))
"""The columns that describe all of a tensor, even one with padding."""

_KEYS = ("attention_mask", "decoder_attention_mask", "encoder_attention_mask")


def counted_positions(table: pd.DataFrame, mask: Any) -> dict[int, np.ndarray]:
    """For each row with padding, booleans that broadcast to its shape. Without `mask`, the latest that fits serves."""
    is_compared = has(table, Status.COMPARED)
    is_mask = (is_among(table, "label", *_KEYS) | is_among(table, "op", *_KEYS)) & is_compared
    if mask is None and not is_mask.any():
        return {}
    given = None if mask is None else _as_mask(mask)
    places, labels = group_codes(table, "scope", "step", "rank").tolist(), words(table, "label")
    known: dict[int, dict[Shape, np.ndarray]] = {}
    counted: dict[int, np.ndarray] = {}
    fits = False
    for row, shape in zip(np.flatnonzero(is_compared).tolist(), table["shape"][is_compared].map(as_shape), strict=True):
        masks = known.setdefault(places[row], {} if given is None else {given.shape: given})
        if is_mask[row] and len(shape or ()) == 2:
            if given is None and (found := _read_mask(table.iloc[row])) is not None:
                masks[found.shape] = found
        elif shape and not is_weight_label(labels[row]):
            for candidate in reversed(masks.values()):
                if (kept := _spread_over(candidate, shape)) is not None:
                    fits = True
                    counted |= {} if kept.all() else {row: kept}
                    break
    if given is not None and not fits and "golden_view" not in table:  # the views of packed tokens have no padding
        raise DumpError(f"mask= has the shape {list(given.shape)}, which no tensor starts with. Pass (batch, tokens).")
    return counted


def _as_mask(mask: Any) -> np.ndarray:
    array = np.atleast_2d(mask.tolist() if hasattr(mask, "tolist") else mask)
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not (np.isin(array, (0, 1)).all() and array.any()):
        raise DumpError("mask= takes an array of (batch, tokens), with 1 where a position counts and 0 for padding.")
    return array.astype(bool)


def _read_mask(row: pd.Series) -> np.ndarray | None:
    """A position is padding only if both runs say so."""
    try:
        return np.logical_or(*map(_as_mask, load_pair(row)))
    except DumpError:
        return None


def _spread_over(mask: np.ndarray, shape: Shape) -> np.ndarray | None:
    """
    >>> shapes = [(2, 5, 64), (2, 8, 5, 16), (10, 64), (5, 2, 64)]
    >>> [_spread_over(np.ones((2, 5), bool), shape).shape for shape in shapes]
    [(2, 5, 1), (2, 1, 5, 1), (10, 1), (5, 2, 1)]
    """
    if len(shape) == 4 and (shape[0], shape[2]) == mask.shape:
        return mask[:, None, :, None]
    if shape[:2] == mask.shape:
        return mask.reshape(mask.shape + (1,) * (len(shape) - 2))
    if len(shape) == 2 and shape[0] == prod(mask.shape):
        return mask.reshape(-1, 1)
    return mask.T[..., None] if len(shape) == 3 and shape[:2] == mask.T.shape else None


def without_padding(table: pd.DataFrame, counted: dict[int, np.ndarray], executor: Executor | None) -> pd.DataFrame:
    """The table with these rows' figures taken over the positions that count, and `padded`, how many do not."""
    rows = list(counted)
    cells = table.iloc[rows].to_dict("records")
    jobs = [
        job_of(row)._replace(rtol=row["rtol"], atol=row["atol"], counted=kept)
        for row, kept in zip(cells, counted.values(), strict=True)
    ]
    records, errors = measure(jobs, executor)
    if errors:
        raise DumpError(next(iter(errors.values())))
    figures = summarise(records, np.full(len(rows), np.inf))
    figures["padded"] = np.rint(figures["elements"] * [1 - kept.mean() for kept in counted.values()])
    figures["mismatch_ratio"] *= figures["elements"] / (figures["elements"] - figures["padded"])
    for name in ("elements", "actual_nan", "golden_nan"):
        figures[name] = figures[name] - figures["padded"]
    figures["signal_error"][figures["nonfinite_mismatches"] > 0] = np.inf
    columns: dict[str, Any] = {name: numbers(table, name).copy() for name in (*METRICS, *FACTS, "padded")}
    for name, column in columns.items():
        column[rows] = figures[name]
    columns["reason"] = texts(table["reason"])
    for row, count in zip(rows, figures["padded"], strict=True):
        columns["reason"][row] = joined(
            columns["reason"][row], f"{count:,.0f} elements at padded positions are not judged"
        )
    return with_columns(table, columns)
