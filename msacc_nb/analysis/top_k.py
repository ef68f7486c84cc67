"""`top_k`: whether a model's output still gives the same answer."""

from collections.abc import Iterator
from math import prod

import numpy as np
import pandas as pd

from msacc_nb.analysis.loading import load_pair
from msacc_nb.analysis.lookup import compared_shape, contiguous_windows, output_rows
from msacc_nb.errors import DumpError
from msacc_nb.tables.storage import Row
from msacc_nb.tables.tensors import KEY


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
                "evidence": describe_change(samples) or kept,
            }
        )
    return pd.DataFrame(results).astype({"step": "Int64", "rank": "Int64"})


def rank_agreement(actual: np.ndarray, golden: np.ndarray, *, k: int) -> pd.DataFrame:
    """A row for each row of scores: both top classes, the golden's `margin` and the share of its top `k` `kept`."""
    is_blank = np.isnan(actual).any(axis=1) & ~np.isnan(golden).any(axis=1)
    actual, golden = (
        np.nan_to_num(side.astype(float), nan=-1e300, posinf=1e300, neginf=-1e300) for side in (actual, golden)
    )
    rows, k = np.arange(len(golden)), min(k, golden.shape[1])
    best, picked = golden.argmax(axis=1), actual.argmax(axis=1)
    best = np.where(golden[rows, picked] == golden[rows, best], picked, best)  # any of the golden's ties is right
    second = np.partition(golden, -min(2, golden.shape[1]), axis=1)[:, -min(2, golden.shape[1])]
    margin = golden[rows, best] - np.where(picked == best, second, golden[rows, picked])
    picks = np.argpartition(actual, -k, axis=1)[:, -k:]
    kept = np.take_along_axis(golden, picks, axis=1) >= np.partition(golden, -k, axis=1)[:, [-k]]
    return pd.DataFrame(
        {
            "golden_class": best,
            "actual_class": np.where(is_blank, -1, picked),
            "margin": margin,
            "kept": np.where(is_blank, 0, kept.mean(axis=1)),
        }
    )


def describe_change(samples: pd.DataFrame) -> str:
    """The clearest change of top class in `rank_agreement`'s table, or ""."""
    before, after, margin = (samples[name].to_numpy() for name in ("golden_class", "actual_class", "margin"))
    changed = before != after
    if not changed.any():
        return ""
    row = int(np.argmax(np.where(changed, margin, -np.inf)))
    new = after[row] if after[row] >= 0 else "NaN"
    where = f" (sample {row}; {changed.sum():,} of {len(changed):,} samples changed)" if len(changed) > 1 else ""
    return f"the top class changed from {before[row]} to {new}, by a margin of {margin[row]:.3g}{where}"


def _blocks(row: Row) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Whole rows of scores, a bounded number at a time. Trailing axes of length 1 are passed over."""
    shape = compared_shape(row)
    axis = max((axis for axis, length in enumerate(shape) if length > 1), default=0)
    for window in contiguous_windows(shape, whole_axes=len(shape) - axis):
        actual, golden = (np.abs(side) if np.iscomplexobj(side) else side for side in load_pair(row, window=window))
        yield actual.reshape(-1, prod(shape[axis:])), golden.reshape(-1, prod(shape[axis:]))
