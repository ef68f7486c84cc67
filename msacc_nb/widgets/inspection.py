"""What the inspector shows of one row."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.analysis.views.reduction import Reduction, reduce_values
from msacc_nb.analysis.views.slicing import Slicing, channel_axis, slicing_of
from msacc_nb.analysis.views.values import Values
from msacc_nb.measuring.cores import error_by_core
from msacc_nb.plots import cells, spreads
from msacc_nb.tables import against_local


def slicing_text(slicing: Slicing) -> str:
    """The part of a parcel's name that says what is in view.

    >>> slicing_text(slicing_of((2, 3))), slicing_text(slicing_of((5,)))
    ('0,1;0:2,0:3', ',0;0:5')
    """
    down = "" if slicing.down is None else slicing.down
    return f"{down},{slicing.across};" + ",".join(f"{start}:{stop}" for start, stop in slicing.ranges)


def _parsed(text: str, values: Values) -> Slicing:
    """In place of the ranges, `@` and an element's coordinates ask for a close-up."""
    if not text:
        return slicing_of(values.shape, layout=values.row.get("layout"))
    spanned, ranges = text.split(";")
    axes = [int(axis) if axis else None for axis in spanned.split(",")]
    if ranges.startswith("@"):
        return slicing_of(values.shape, axes).around([int(index) for index in ranges[1:].split(",")], values.shape)
    return slicing_of(values.shape, axes, [[int(end) for end in span.split(":")] for span in ranges.split(",")])


def tensor_view(row: pd.Series, slicing: str = "", *, is_local: bool = False) -> dict[str, Any]:
    """With `is_local`, against what the reference computes from the actual's upstream values."""
    values = Values(against_local(row) if is_local else row)
    view = reduce_values(values, _parsed(slicing, values))
    worst = np.unravel_index(view.index.ravel()[np.argmax(view.error)], values.shape)
    sides = [side for side in (view.actual, view.golden) if side is not None]
    return {
        "shape": values.shape,
        "slicing": view.slicing._asdict(),
        "closeUp": None if view.is_exact else slicing_text(view.slicing.around(list(map(int, worst)), values.shape)),
        "caption": _caption(view, values),
        "warning": _warning(view, values),
        "sampled": view.sample.shape[1] if view.sample.shape[1] < prod(view.slicing.shape) else None,
        "hasGolden": values.has_golden,
        "local": row["tensor"] if is_local else None,
        "hasLocal": bool(pd.notna(row.get("local_error"))),
        "hasCores": values.has_golden and not is_local and _core_count(row) > 1,
        "index": view.index.astype(np.uint32) if prod(values.shape) < 2**32 else view.index,
        "digits": [side.astype(str).tolist() for side in sides] if values.is_wide_integer else None,
        "worst": _worst(view, values),
        "heatmaps": cells.heatmaps(view, "replayed" if is_local else "golden"),
        "axes": [spreads.along_axis(view, axis) for axis in range(len(values.shape))],
        "tellingAxis": spreads.telling_axis(view, channel_axis(values.shape, row.get("layout"))),
        "histograms": spreads.histograms(view),
        "againstGolden": spreads.against_golden(view),
    }


def _core_count(row: pd.Series) -> int:
    return 0 if pd.isna(row.get("blockdim")) else int(row["blockdim"])


def _caption(view: Reduction, values: Values) -> str:
    spans = [str(start) if stop == start + 1 else f"{start}:{stop}" for start, stop in view.slicing.ranges]
    part = "" if view.slicing.shape == values.shape else f" of [{', '.join(spans)}]"
    if view.is_exact:
        return f"Exact values{part}: a cell for each element."
    each, which = -(-prod(view.slicing.shape) // view.error.size), "worst" if values.has_golden else "largest"
    return f"Reduced view{part}: each cell shows the {which} of about {each:,} elements."


def _warning(view: Reduction, values: Values) -> str:
    if view.first_broken is None:
        return ""
    words = {"finite": "finite where the golden is not"}
    counts = ", ".join(f"{count:,} {words.get(name, name)}" for name, count in view.broken.items() if count)
    return f"{counts}; the first is at {list(map(int, np.unravel_index(view.first_broken, values.shape)))}."


def _worst(view: Reduction, values: Values) -> list[dict[str, Any]]:
    """As text, since JavaScript would round an int64."""
    if view.worst is None:
        return []
    show, show_golden = ((lambda value: str(int(value))) if is_integer else _exact for is_integer in values.is_integer)
    if pd.notna(values.row.get("quant_scale")):
        show = "{:.7g}".format  # scaling adds meaningless digits
    lines = zip(view.worst.coordinates(values.shape), *(column.tolist() for column in view.worst[1:]), strict=True)
    return [
        {"at": at, "cells": [show(actual), show_golden(golden), f"{error:.4g}", f"{relative:.3g}".replace("nan", "")]}
        for at, actual, golden, error, relative in lines
    ]


def _exact(value: complex) -> str:
    """The fewest digits that identify the value.

    >>> _exact(2**53 + 1), _exact(float(np.float32(0.1))), _exact(0.1 + 1e-12)
    ('9007199254740993', '0.1', '0.10000000000100001')
    """
    with np.errstate(over="ignore"):
        is_single = isinstance(value, float) and float(np.float32(value)) == value
    return str(np.float32(value.real) if is_single else value).replace("nan", "NaN")


def cores_view(row: pd.Series) -> dict[str, Any]:
    return {"figure": spreads.over_cores(error_by_core(row))}
