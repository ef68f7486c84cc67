"""The narrow types that msaccucmp's result shows as float32 or float64."""

import pandas as pd

from msacc_nb.errors import joined
from msacc_nb.tables.vocabulary import Status

_COPYING = ("Data", "Const", "Cast", "TransData")
# The type that msaccucmp shows, the type that it may stand for, and the error that a first op of that type has.
_WIDENED = (("float32", "bfloat16", 0.001, 0.004), ("float64", "float8_e4m3fn", 0.015, 0.08))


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
