"""`top_k`: whether a model's output still gives the same answer."""

from collections.abc import Iterator
from math import prod

import numpy as np
import pandas as pd

from msacc_nb.analysis.lookup import output_rows
from msacc_nb.errors import DumpError
from msacc_nb.measuring.loading import load_pair, logical_shape, slab_windows
from msacc_nb.measuring.top_classes import describe_change, rank_agreement
from msacc_nb.tables import KEY, Row


def top_k(table: pd.DataFrame, tensor: str | None = None, *, k: int = 5) -> pd.DataFrame:
    """Check whether the model's outputs keep their top classes, and by what margin. Classes are the last axis.

    Parameters
    ----------
    table
        From `compare`.
    tensor
        An output's name, or its op's. By default, every output that no op consumes.
    k
        How many of the top classes `top_k_agreement` covers.

    Returns
    -------
    A row for each output: its key, `samples`, `top1_agreement`, `top_k_agreement` (the share of the golden's top `k`
    that is kept), `changed`, and `evidence`. `golden_class`, `actual_class` and `margin` describe the clearest change
    or, if there is none, the closest call. `margin` is the golden's lead over the class that won, or came second.

    >>> from msacc_nb import compare
    >>> top_k(compare({"y": [5.0, 5.01, 1.0]}, {"y": [5.01, 5.0, 1.0]}))["evidence"][0]
    'the top class changed from 0 to 1, by a margin of 0.01'
    """
    if not (isinstance(k, int | np.integer) and k >= 1):
        raise DumpError(f"k must be a whole number of 1 or more, not {k!r}.")
    results = []
    for row in output_rows(table, tensor).to_dict("records"):
        samples = pd.concat([rank_agreement(*block, k=k) for block in _blocks(row)], ignore_index=True)
        changed = samples["actual_class"] != samples["golden_class"]
        shown = samples.loc[samples["margin"][changed].idxmax() if changed.any() else samples["margin"].idxmin()]
        kept = f"the top class is kept, with a least margin of {shown['margin']:.3g}"
        results.append(
            {
                **{name: row[name] for name in KEY},
                "samples": len(samples),
                "top1_agreement": 1 - changed.mean(),
                "top_k_agreement": samples["kept"].mean(),
                "changed": changed.sum(),
                **{name: int(shown[name]) for name in ("golden_class", "actual_class")},
                "margin": shown["margin"],
                "evidence": str(describe_change(samples) or kept),
            }
        )
    return pd.DataFrame(results).astype({"step": "Int64", "rank": "Int64"})


def _blocks(row: Row) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Whole rows of scores, a bounded number at a time. Trailing axes of length 1 are passed over."""
    shape = logical_shape(row)
    axis = max((axis for axis, length in enumerate(shape) if length > 1), default=0)
    for window in slab_windows(shape, whole_axes=len(shape) - axis):
        actual, golden = (np.abs(side) if np.iscomplexobj(side) else side for side in load_pair(row, window=window))
        yield actual.reshape(-1, prod(shape[axis:])), golden.reshape(-1, prod(shape[axis:]))
