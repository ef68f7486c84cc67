"""The elements of one tensor that differ most, with their coordinates."""

import numpy as np
import pandas as pd

from msacc_nb.analysis.loading import iter_pair, pair_shape
from msacc_nb.tables.storage import Row
from msacc_nb.tables.tensors import frame


def worst_elements(row: Row | pd.DataFrame, n: int = 20, by: str = "absolute") -> pd.DataFrame:
    """The `n` elements with the largest error: `index`, `coordinates`, `actual`, `golden`, `abs_error`, `rel_error`."""
    shape = pair_shape(row)
    best = np.empty((0, 5))
    for box, a, g in iter_pair(row):
        with np.errstate(all="ignore"):
            a, g = a.ravel().astype(float), g.ravel().astype(float)
            e = np.where(
                (a == g) | (np.isnan(a) & np.isnan(g)), 0, np.nan_to_num(abs(a - g), nan=np.inf, posinf=np.inf)
            )
            r = np.where(e > 0, np.nan_to_num(e / abs(g), nan=np.inf, posinf=np.inf), 0)
        top = np.argsort(-(e if by == "absolute" else r), kind="stable")[:n]
        where = np.unravel_index(top, box.shape or (1,))
        flat = np.ravel_multi_index([w + s for w, s in zip(where, box.start or (0,), strict=True)], shape or (1,))
        best = np.concatenate([best, np.column_stack([flat, a[top], g[top], e[top], r[top]])])
        best = best[np.lexsort((best[:, 0], -best[:, 3 if by == "absolute" else 4]))[:n]]
    index = best[:, 0].astype(np.int64)
    return frame(
        {
            "index": index,
            "coordinates": [tuple(map(int, np.unravel_index(i, shape))) for i in index],
            "actual": best[:, 1],
            "golden": best[:, 2],
            "abs_error": best[:, 3],
            "rel_error": best[:, 4],
        }
    )
