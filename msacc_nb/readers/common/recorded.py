"""What a framework records about a tensor beside its values, or in their place: statistics, form and source line."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from msacc_nb.core import DTYPES, Form, dtype_of, is_plain, layout_name
from msacc_nb.readers.common.sheet import BLANKS, Sheet


def statistics_columns(low: float | None, high: float | None, mean: float | None, norm: float | None) -> dict[str, Any]:
    """None is a figure that was not recorded. A table shows that as NaN, so a real NaN goes into `nan_count`.

    Both counts mean "at least".

    >>> columns = statistics_columns(0.0, math.inf, None, math.nan)
    >>> columns["nan_count"], columns["inf_count"]
    (1.0, 1.0)
    """
    columns: dict[str, Any] = {"min": low, "max": high, "mean": mean, "l2_norm": norm}
    if low is not None or high is not None:
        # A mean or a norm can overflow, or meet inf - inf, where no element is infinite or NaN.
        columns["nan_count"] = float(low != low or high != high or norm != norm)
        columns["inf_count"] = float(low in (math.inf, -math.inf) or high in (math.inf, -math.inf))
    return columns


def statistic(sheet: Sheet, cell: str) -> float | None:
    """A figure as a CSV cell spells it, or None if it was not recorded. Raise ValueError for other text.

    >>> sheet = Sheet("s.csv", [["Max"], ["0,25"]])
    >>> [statistic(sheet, cell) for cell in ("1e-05", "TRUE", "-inf", "N/A", "1,250")]
    [1e-05, 1.0, -inf, None, 1.25]
    """
    word = cell.strip().lower()
    if word in BLANKS or word == "unsupported":
        return None
    return sheet.number({"true": "1", "false": "0", "-nan(ind)": "nan"}.get(word, cell))


@lru_cache(maxsize=4096)
def as_declared(form: Form, dtype: str) -> Form:
    """An npy header's form with the tensor's true dtype: NumPy has no bfloat16 or int4, so writers widen them."""
    if dtype == form.dtype or dtype not in DTYPES:
        return form
    true, stored = dtype_of(dtype), dtype_of(form.dtype)
    if true.bits < stored.bits:
        return form._replace(dtype=dtype, stored_dtype=form.dtype)
    holds_codes = true.bits == stored.bits and true.kind == "float" and stored.kind == "int"
    return form._replace(dtype=dtype) if holds_codes else form


def users_line(frames: Iterable[tuple[str, str, str]]) -> str:
    """The first (file, line, code) outside installed packages, as the `source` column holds it.

    >>> users_line([("/env/site-packages/nn.py", "9", "f()"), ("net.py", "22", "  x = self.bn(x)")])
    'net.py:22: x = self.bn(x)'
    """
    for file, line, code in frames:
        if "site-packages" not in file and "dist-packages" not in file:
            return f"{file}:{line}: {code.strip()}"
    return ""


@lru_cache(maxsize=4096)
def in_layout(form: Form, spelling: str) -> Form:
    """A blocked tensor's file gives only its stored shape."""
    layout = layout_name(spelling)
    if is_plain(layout):
        return form._replace(layout=layout)
    return form._replace(layout=layout, shape=None, stored_shape=form.shape)
