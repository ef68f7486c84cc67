"""The comparison table's columns, in the order in which people read them."""

import pandas as pd

from msacc_nb.core.metrics import FACTS, FLAGS, METRICS

# pandas shows only the first and last few columns of a wide table, so the answer comes first.
_FIRST = ("tensor", "op_type", "verdict", "status", "rel_l2_error", "cosine", "max_abs_error", "dtype", "shape")
_IDENTITY = ("op", "io", "slot", "run", "order", "scope", "step", "rank", "layout")
_PAIRING = (
    "golden_tensor",
    "golden_dtype",
    "golden_shape",
    "upstream",
    "edges",
    "upstream_error",
    "basis",
    "rtol",
    "atol",
)
_LOADING = ("path", "offset", "storage", "golden_path", "golden_offset", "golden_layout", "golden_storage")

COMPARISON_COLUMNS = tuple(
    dict.fromkeys((*_FIRST, *_IDENTITY, *_PAIRING, *METRICS, *FACTS, *FLAGS, *_LOADING, "reason"))
)
"""Every comparison table has these. Sources and diagnosis add more."""


def in_column_order(table: pd.DataFrame) -> pd.DataFrame:
    known = [name for name in COMPARISON_COLUMNS if name in table]
    others = [name for name in table if name not in COMPARISON_COLUMNS]
    return table[[*known[:-1], *others, *known[-1:]]].copy()
