"""Whether rows of scores keep their top classes."""

import numpy as np
import pandas as pd

from msacc_nb.tables import Cause, Clue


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


def describe_change(samples: pd.DataFrame) -> Clue | None:
    """The clearest change of top class in `rank_agreement`'s table."""
    before, after, margin = (samples[name].to_numpy() for name in ("golden_class", "actual_class", "margin"))
    changed = before != after
    if not changed.any():
        return None
    row = int(np.argmax(np.where(changed, margin, -np.inf)))
    classes = {"golden": int(before[row]), "actual": int(after[row]) if after[row] >= 0 else "NaN"}
    counts = {"sample": row, "changed": int(changed.sum()), "samples": len(changed)}
    return Cause.TOP_CLASS_CHANGED.given(**classes, margin=float(margin[row]), **counts)
